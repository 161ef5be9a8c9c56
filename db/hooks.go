package db

import (
	"encoding/binary"
	"fmt"

	"github.com/slatekv/slatekv/internal/builtin"
)

// A MergeOperator folds the operands of [DB.Merge] into a row's value. It must be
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

// Int64Add returns the operator that sums values made by [EncodeInt64], wrapping on overflow.
func Int64Add() MergeOperator { return builtin.Int64Add{} }

// Append returns the operator that concatenates.
func Append() MergeOperator { return builtin.Append{} }

// EncodeInt64 returns n in eight big-endian bytes.
func EncodeInt64(n int64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(n)) }

// DecodeInt64 is the inverse of [EncodeInt64].
func DecodeInt64(value []byte) (int64, error) {
	if err := (builtin.Int64Add{}).CheckOperand(value); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return int64(binary.BigEndian.Uint64(value)), nil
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
	// is, and the compaction goes on. The failure is logged, and [DB.Compact] returns it.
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

// FixedPrefix returns the extractor that takes a key's first n bytes.
func FixedPrefix(n int) PrefixExtractor { return builtin.FixedPrefix(n) }

// DelimitedPrefix returns the extractor that takes a key up to and including its
// first delimiter.
func DelimitedPrefix(delimiter byte) PrefixExtractor { return builtin.DelimitedPrefix(delimiter) }
