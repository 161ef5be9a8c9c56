package kv

// A MergeOperator combines merge operands with each other and with the value
// beneath them. It must be associative, deterministic and safe for concurrent
// use: the engine combines any run of neighbouring parts, at any time.
type MergeOperator interface {
	// Name is stored with the database, which then refuses any other operator.
	Name() string
	// Merge appends to dst the combination of one or more parts, oldest first.
	// It must not keep or change key or parts. After an error the parts stay
	// stored as they were, and reads of the key report the error.
	Merge(dst, key []byte, parts [][]byte) ([]byte, error)
}

// An OperandChecker is a [MergeOperator] that can refuse a malformed operand
// before it is written.
type OperandChecker interface {
	CheckOperand(operand []byte) error
}

// A StoredOperator is a [MergeOperator] whose code is stored with the database,
// so that any process can load it.
type StoredOperator interface {
	Module() []byte
}

// A CompactionFilter drops or rewrites rows as compaction passes over them. It
// must be safe for concurrent use, and may meet a row any number of times.
type CompactionFilter interface {
	// Name is stored with the database; a compactor without the filter refuses.
	Name() string
	// Filter returns the value to store for key, or false to delete the row.
	// It must not keep or change its arguments. After an error the row stays as it is.
	Filter(key, value []byte) (replacement []byte, keep bool, err error)
}

// A PrefixExtractor names the part of a key that prefix filters index.
type PrefixExtractor interface {
	// Name is stored in each table; a filter made under another name is ignored.
	Name() string
	// Prefix returns the length of key's prefix, or 0 if it has none. If it
	// returns n > 0, it must return n for every key that starts with key[:n].
	Prefix(key []byte) int
}

// PrefixUnknown is the length of a prefix that its extractor failed to find.
const PrefixUnknown = -1
