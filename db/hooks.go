package db

import (
	"encoding/binary"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
)

// A MergeOperator folds the operands of [DB.Merge] into a row's value. It must be
// associative, deterministic and safe for concurrent use, because the engine combines
// any neighbouring parts at any time. Its methods are documented with [kv.MergeOperator]:
//
//	Name() string
//	Merge(dst, key []byte, parts [][]byte) ([]byte, error)
type MergeOperator = kv.MergeOperator

// An OperandChecker is a [MergeOperator] that can refuse an operand before it is written,
// by one more method beside Name and Merge:
//
//	CheckOperand(operand []byte) error
type OperandChecker = kv.OperandChecker

// Int64Add returns the operator that sums values made by [EncodeInt64], wrapping on overflow.
func Int64Add() MergeOperator { return hook.Int64Add{} }

// Append returns the operator that concatenates.
func Append() MergeOperator { return hook.Append{} }

// EncodeInt64 returns n in eight big-endian bytes.
func EncodeInt64(n int64) []byte { return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(n)) }

// DecodeInt64 is the inverse of [EncodeInt64].
func DecodeInt64(value []byte) (int64, error) {
	if err := (hook.Int64Add{}).CheckOperand(value); err != nil {
		return 0, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return int64(binary.BigEndian.Uint64(value)), nil
}

// A CompactionFilter deletes or rewrites rows as compaction passes over them. Its methods
// are documented with [kv.CompactionFilter]:
//
//	Name() string
//	Filter(key, value []byte) (replacement []byte, keep bool, err error)
type CompactionFilter = kv.CompactionFilter

// A PrefixExtractor lets a scan within one prefix skip the tables that lack it. Its methods
// are documented with [kv.PrefixExtractor]:
//
//	Name() string
//	Prefix(key []byte) int
type PrefixExtractor = kv.PrefixExtractor

// FixedPrefix returns the extractor that takes a key's first n bytes.
func FixedPrefix(n int) PrefixExtractor { return hook.FixedPrefix(n) }

// DelimitedPrefix returns the extractor that takes a key up to and including its
// first delimiter.
func DelimitedPrefix(delimiter byte) PrefixExtractor { return hook.DelimitedPrefix(delimiter) }
