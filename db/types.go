package db

import (
	"bytes"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read"
)

// The largest sizes, in bytes. A key must not be empty; a value may be.
const (
	MaxKeySize   = kv.MaxKey   // 64 KiB
	MaxValueSize = kv.MaxValue // 64 MiB, also of an operand
	MaxBatchSize = kv.MaxBatch // 256 MiB, also of a transaction's writes
)

// A Seq is a uint64 that numbers a committed batch. Numbers rise, with gaps, and none
// is issued twice, not even by a later writer. Zero comes before the first write.
type Seq = kv.Seq

// A Range is a stretch of keys. The zero Range is every key, but to delete them all
// takes [Everything].
type Range struct {
	Start []byte // the first key that it may hold
	End   []byte // the first key beyond it; empty for no upper bound
}

// Prefix returns the range of keys that start with p.
func Prefix(p []byte) Range { return Range(kv.Prefix(p)) }

// Everything returns the range of all keys, in the one form that DeleteRange accepts.
func Everything() Range { return Range{Start: []byte{0}} }

// Contains reports whether key is in r.
func (r Range) Contains(key []byte) bool { return kv.Range(r).Contains(key) }

// Empty reports whether r can hold no key, because its end is not after its start.
func (r Range) Empty() bool { return kv.Range(r).Empty() }

// A Row is a key, its value, and what is known of its last write.
type Row struct {
	Key, Value []byte
	Seq        Seq       // zero for a transaction's own write
	Written    time.Time // to the millisecond
	Expires    time.Time // zero if it never does
	Size       int       // of the value, also in a scan that leaves it out
}

func rowOf(e *kv.Entry) (row Row) {
	row.set(e)
	return row
}

// set works in place, since copying a Row takes a scan as long as decoding one.
func (r *Row) set(e *kv.Entry) {
	r.Key, r.Value, r.Size = e.Key, e.Value, len(e.Value)
	r.Seq, r.Written, r.Expires = e.Seq, e.Written.Std(), e.Expires.Std()
	if e.Seq >= read.Uncommitted {
		r.Seq = 0
	}
}

// own moves a row's bytes into one new allocation.
func (r *Row) own() {
	both := bytes.Join([][]byte{r.Key, r.Value}, nil)
	r.Key, r.Value = both[:len(r.Key):len(r.Key)], both[len(r.Key):]
}

// An Estimate is the approximate content of a range.
type Estimate struct {
	Rows  int64 // one that was overwritten may count twice until compaction catches up
	Bytes int64 // as stored, after compression
}

// An Expiry says when a row expires. From then on no read returns it. The zero
// Expiry stands for [Options.DefaultTTL].
type Expiry struct{ when batch.Expiry }

// TTL returns the expiry that comes a positive time after the write.
func TTL(ttl time.Duration) Expiry { return Expiry{batch.TTL(ttl)} }

// At returns the expiry that comes at t, to the millisecond, or never if t is zero.
func At(t time.Time) Expiry { return Expiry{batch.At(t)} }

// Never returns the expiry of a row that stays, whatever the default.
func Never() Expiry { return Expiry{batch.Never()} }
