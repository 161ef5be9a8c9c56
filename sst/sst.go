// Package sst is the table format: an immutable, sorted set of entries with an
// index, filters and range deletes. It works on bytes, and knows no store.
//
// A [Writer] makes a table, and [Parse] reads one that is wholly in memory, as the
// example shows. [Salvage] finds what is left of a damaged one.
//
// The engine reads a table piecemeal. The [Root] divides the keys among partitions, a
// [Partition] holds the filter and index of some blocks, and a [Block] holds the rows.
// Each gives the [Span] of the next, and the caller fetches those bytes. They are laid
// out in docs/format-table.md.
//
// A large value lies outside its table, in a value object that a [ValueWriter] makes.
// The table then holds a [Reference] to it.
//
// # Invariants
//
// A table has at most one entry for each key, and its range deletes hide only the rows
// of older tables. Every piece has a checksum that depends on the table's [Tag] and the
// piece's offset, so bytes from another place are damage too. No input makes a reader
// panic: damage is an error that matches [ErrCorrupt].
//
// # Ownership
//
// A Root and a Partition copy what they need, and any goroutine may use them. A [File]
// and a Block point into the caller's bytes. A Writer and a Block serve one goroutine
// at a time. The caller gives a finished table's bytes to [Free].
//
// The names in this package may change in any release; the format may not.
package sst

import (
	"bytes"
	"math"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// MaxSize is the most bytes that a table may have.
const MaxSize = math.MaxInt32

// A Tag is random for each table. It is the table's salt, checksum seed and
// cache key.
type Tag [16]byte

// Info is what the manifest records of a table.
type Info struct {
	Tag        Tag
	Size       int64
	MetaOffset int64 // filters, indexes, range deletes and footer lie in [MetaOffset, Size)
	RootOffset int64 // the top level lies in [RootOffset, Size)
	Bounds     Range // covers every key and range delete

	Rows         int64 // entries of every kind
	Tombstones   int64
	Operands     int64 // Operand and Chain entries
	RangeDeletes int64
	MaxSeq       Seq

	Expiring             int64 // rows that have an expiry
	MinExpiry, MaxExpiry Time  // over those rows

	KeyID KeyID
}

// Equal reports whether two descriptions agree in every field.
func (in *Info) Equal(o *Info) bool {
	return in.Tag == o.Tag && in.Size == o.Size && in.RootOffset == o.RootOffset && in.KeyID == o.KeyID &&
		bytes.Equal(in.appendTo(nil), o.appendTo(nil))
}

func (in *Info) count(e *kv.Entry) {
	in.Rows++
	in.MaxSeq = max(in.MaxSeq, e.Seq)
	switch e.Kind {
	case kv.Tombstone:
		in.Tombstones++
	case kv.Operand, kv.Chain:
		in.Operands++
	}
	if e.Expires != 0 {
		in.Expiring++
		if in.Expiring == 1 {
			in.MinExpiry, in.MaxExpiry = e.Expires, e.Expires
		}
		in.MinExpiry, in.MaxExpiry = min(in.MinExpiry, e.Expires), max(in.MaxExpiry, e.Expires)
	}
}

// cover sets the bounds from the first and last keys and the range deletes.
func (in *Info) cover(first, last []byte, deleted kv.RangeSet) {
	in.RangeDeletes = int64(len(deleted))
	bounds := kv.Range{Start: first, End: kv.After(last)}
	if len(deleted) > 0 {
		all := deleted[0].Hull(deleted[len(deleted)-1])
		if in.Rows > 0 {
			all = all.Hull(bounds)
		}
		bounds = all
	}
	in.Bounds = bounds.Clone()
}

// numbers lists the integers that the root stores, in their stored order.
func (in *Info) numbers() []*int64 {
	return []*int64{
		&in.MetaOffset, &in.Rows, &in.Tombstones, &in.Operands, &in.RangeDeletes,
		&in.Expiring, (*int64)(&in.MinExpiry), (*int64)(&in.MaxExpiry),
	}
}

// appendTo encodes the fields that the footer does not give.
func (in *Info) appendTo(b []byte) []byte {
	for _, n := range in.numbers() {
		b = appendNumber(b, *n)
	}
	return appendRange(appendNumber(b, in.MaxSeq), in.Bounds)
}

func (in *Info) decode(d *decoder) {
	for _, n := range in.numbers() {
		*n = int64(d.number())
	}
	in.MaxSeq, in.Bounds = kv.Seq(d.number()), d.keyRange()
}

// A Span is the bytes of a table from Offset up to, but not including, End.
type Span struct{ Offset, End int64 }

// Len returns the number of bytes in s.
func (s Span) Len() int { return int(s.End - s.Offset) }

// Covers reports whether every byte of o is in s.
func (s Span) Covers(o Span) bool { return s.Offset <= o.Offset && o.End <= s.End }

// Cut returns the bytes of s, given data that starts at offset base.
func (s Span) Cut(data []byte, base int64) []byte { return data[s.Offset-base : s.End-base] }

// A damage says what is wrong with a table's bytes.
type damage string

func (d damage) Error() string        { return string(d) }
func (d damage) Is(target error) bool { return target == kv.ErrCorrupt }
