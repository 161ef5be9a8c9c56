package db

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/batch"
	"github.com/slatekv/slatekv/internal/builtin"
	"github.com/slatekv/slatekv/internal/crypt"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/view"
)

// The largest sizes, in bytes. A key must not be empty; a value may be.
const (
	MaxKeySize   = kv.MaxKey
	MaxValueSize = kv.MaxValue
	MaxBatchSize = kv.MaxBatch // also of a transaction's writes
)

// A Seq numbers a committed batch. Numbers rise, with gaps, and none is issued
// twice, not even by a later writer.
type Seq = kv.Seq

// A Range is the keys from Start up to, but not including, End. An empty End means
// no upper bound, so Range{} is every key.
type Range = kv.Range

// Prefix returns the range of keys that start with p.
func Prefix(p []byte) Range { return kv.Prefix(p) }

// A Row is a key, its value, and what is known of its last write.
type Row struct {
	Key, Value []byte
	Seq        Seq // zero for a transaction's own write
	Written    time.Time
	Expires    time.Time // zero if it never does
}

func rowOf(e *kv.Entry) Row {
	row := Row{Key: e.Key, Value: e.Value, Written: e.Written.Std(), Expires: e.Expires.Std()}
	if e.Seq < view.Uncommitted {
		row.Seq = e.Seq
	}
	return row
}

// An Estimate is the approximate number of Rows, and of stored Bytes, in a range.
// A row that was overwritten may count twice until compaction catches up.
type Estimate = view.Estimate

// An Expiry says when a row expires. From then on no read returns it. The zero
// Expiry stands for [Options.DefaultTTL].
type Expiry = batch.Expiry

// TTL returns the expiry that comes a positive time after the write.
func TTL(ttl time.Duration) Expiry { return batch.TTL(ttl) }

// At returns the expiry that comes at t, to the millisecond, or never if t is zero.
func At(t time.Time) Expiry { return batch.At(t) }

// Never returns the expiry of a row that stays, whatever the default.
func Never() Expiry { return batch.Never() }

// A MergeOperator folds the operands of [DB.Merge] into a row's value:
//
//	Name() string
//	Merge(dst, key []byte, parts [][]byte) ([]byte, error)
//
// Merge appends to dst the combination of one or more parts, oldest first: the
// value, if there is one, and then operands. It must be associative, deterministic
// and safe for concurrent use, because the engine combines any neighbouring parts
// at any time. It must not keep or change its arguments. After an error the parts
// stay stored, and reads of the key report it.
//
// An operator that also has the method CheckOperand([]byte) error can refuse a
// malformed operand before it is written.
type MergeOperator = kv.MergeOperator

// Int64Add returns the operator that sums values made by [EncodeInt64].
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

// A CompactionFilter deletes or rewrites rows as compaction passes over them:
//
//	Name() string
//	Filter(key, value []byte) (replacement []byte, keep bool, err error)
//
// It may meet a row any number of times, or not until a full compaction. It must be
// safe for concurrent use, and must not keep or change its arguments. Its changes
// appear in no feed, and conflict with no transaction.
type CompactionFilter = kv.CompactionFilter

// A PrefixExtractor lets a scan within one prefix skip the tables that lack it:
//
//	Name() string
//	Prefix(key []byte) int
//
// Prefix returns the length of key's prefix, or 0 if it has none. If it returns
// n > 0, it must do so for every key that starts with key[:n].
type PrefixExtractor = kv.PrefixExtractor

// FixedPrefix returns the extractor that takes a key's first n bytes.
func FixedPrefix(n int) PrefixExtractor { return builtin.FixedPrefix(n) }

// DelimitedPrefix returns the extractor that takes a key up to and including its
// first delimiter.
func DelimitedPrefix(delimiter byte) PrefixExtractor { return builtin.DelimitedPrefix(delimiter) }

// A Keyring holds the master keys of an encrypted database. Its Keys field maps
// names to 32 random bytes each, and Current names the one for new objects.
//
// To rotate, add a key, make it current and reopen. The old key can go after a full
// compaction, once no checkpoint or retained WAL is older than that.
type Keyring = crypt.Keyring

// A KeyID is the name of a master key. It is stored in clear.
type KeyID = crypt.KeyID

// clone copies a row's bytes into one allocation.
func (r Row) clone() Row {
	both := bytes.Join([][]byte{r.Key, r.Value}, nil)
	r.Key, r.Value = both[:len(r.Key):len(r.Key)], both[len(r.Key):]
	return r
}
