// Package kv is the vocabulary that every layer of the engine shares: entries,
// key ranges, iterators, errors and the hooks that a program can supply.
package kv

import (
	"fmt"
	"hash/maphash"
	"time"
)

// Limits on what one write may hold.
const (
	MaxKey   = 64 << 10
	MaxValue = 64 << 20
	MaxBatch = 256 << 20
)

// CheckKey returns an error if no row can have this key.
func CheckKey(key []byte) error {
	if len(key) == 0 || len(key) > MaxKey {
		return badKey(len(key))
	}
	return nil
}

func badKey(size int) error {
	if size == 0 {
		return fmt.Errorf("%w: the key is empty", ErrInvalid)
	}
	return fmt.Errorf("%w: a key of %d bytes is past the limit of %d", ErrInvalid, size, MaxKey)
}

// A Seq numbers a committed batch. Later batches have higher numbers, and no
// number is issued twice. Zero is "before the first write".
type Seq uint64

// Unnumbered stands for the number of a write whose sender never heard it.
const Unnumbered = Seq(1<<63 - 1)

// A Time is a count of milliseconds since the Unix epoch. Zero means "none".
type Time int64

// maxTime is the last millisecond of the year 9999, which is as far as RFC 3339 goes.
const maxTime Time = 253402300799999

// TimeOf converts t, mapping the zero time to zero, and any later than maxTime to that.
func TimeOf(t time.Time) Time {
	if t.IsZero() {
		return 0
	}
	// UnixMilli overflows for times that are further off than this.
	switch seconds := t.Unix(); {
	case seconds >= int64(maxTime/1000):
		return maxTime
	case seconds < 0:
		return 1
	}
	return Time(max(t.UnixMilli(), 1))
}

// Std is the inverse of [TimeOf].
func (t Time) Std() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.UnixMilli(int64(t))
}

// Passed reports whether an expiry time t has been reached at now.
func (t Time) Passed(now Time) bool { return t != 0 && t <= now }

// A Kind says how to read an entry's value. The numbers are stored.
//
// A new kind needs a new format version, and must be known to: package batch, if a program
// can write it; sst's blocks, which store it; fold, which stacks entries; the gets and scans
// of package read; and job.survivor in package compaction, which decides what is kept.
type Kind uint8

// The kinds of entry.
const (
	Value     Kind = iota // replaces whatever lies beneath
	Tombstone             // hides whatever lies beneath
	Operand               // one merge operand, applied to what lies beneath
	Chain                 // several operands and perhaps their base; see package fold
)

// An Entry is all that one memtable or table knows of one key.
type Entry struct {
	Key, Value []byte
	Seq        Seq
	Written    Time
	Expires    Time // for a Chain, the earliest within it
	Kind       Kind
	// Separated says that the row's value lies in a value object. Value is then only a
	// reference to it, and Home is the open table from which the entry came.
	Separated bool
	Home      Table
}

// A Table is an open table. Package table follows the references in its entries.
type Table interface{ Name() string }

// An Iterator yields entries in one direction, fixed when it is made, each key
// at most once. It is used by one goroutine at a time.
type Iterator interface {
	// Seek makes Next return the first entry at or after key or, in reverse, the
	// last entry before key. An empty key means the start of the iteration. Seek
	// may go backwards, and keeps no reference to key. It never waits for the
	// store but may start a fetch, so seeking many iterators and then reading
	// each costs one round trip.
	Seek(key []byte)
	// Next returns nil at the end or after an error. The entry and its bytes are
	// valid until the next call on the iterator.
	Next() *Entry
	Err() error
	// Close stops any fetch. The iterator must not be used again.
	Close()
}

// A Hash identifies a key to the memtables and the row cache of this process.
// It is never stored.
type Hash uint64

var seed = maphash.MakeSeed()

// HashOf hashes a key.
func HashOf(key []byte) Hash { return Hash(maphash.Bytes(seed, key)) }
