package kv

// A MergeOperator folds the operands of DB.Merge into a row's value. It must be
// associative, deterministic and safe for concurrent use, because the engine combines
// any neighbouring parts at any time. It may also be an [OperandChecker].
type MergeOperator interface {
	// Name is remembered by the database, which then refuses any other operator.
	Name() string
	// Merge appends to dst the combination of one or more parts, oldest first: the
	// value, if there is one, and then operands. It must not keep or change key or
	// parts. After an error or a panic the parts stay stored, and reads of the key
	// fail with a [KeyError] until a put or a delete replaces them.
	Merge(dst, key []byte, parts [][]byte) ([]byte, error)
}

// An OperandChecker is a [MergeOperator] that looks at each operand before it is written.
type OperandChecker interface {
	MergeOperator
	// CheckOperand refuses a malformed operand. Its write then fails with ErrInvalid.
	CheckOperand(operand []byte) error
}

// A StoredOperator is a [MergeOperator] whose code is stored with the database,
// so that any process can load it.
type StoredOperator interface {
	Module() []byte
}

// A CompactionFilter deletes or rewrites rows as compaction passes over them. It may
// meet a row any number of times, or not until a full compaction, and must be safe for
// concurrent use. Its changes appear in no feed, and conflict with no transaction.
type CompactionFilter interface {
	// Name is remembered by the database. A standalone compactor without a filter of
	// that name refuses to start.
	Name() string
	// Filter returns the value to store for key, or false to delete the row. It must
	// not keep or change its arguments. After an error or a panic the row stays as it
	// is, and the compaction goes on. The failure is logged, and DB.Compact returns it.
	Filter(key, value []byte) (replacement []byte, keep bool, err error)
}

// A PrefixExtractor lets a scan within one prefix skip the tables that lack it. It must
// be safe for concurrent use.
type PrefixExtractor interface {
	// Name is stored in each table, whose prefixes count only under the same name. It
	// must change whenever the results of Prefix do.
	Name() string
	// Prefix returns the length of key's prefix, or 0 if it has none. If it returns
	// n > 0, it must do so for every key that starts with key[:n].
	Prefix(key []byte) int
}

// PrefixUnknown is the length of a prefix that its extractor failed to find.
const PrefixUnknown = -1
