package sst

import (
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
)

// The types that tables share with the rest of the engine.
type (
	// An Entry is one row of a table: its Key, Value, Kind and Seq, and the times at which
	// it was Written and Expires.
	Entry = kv.Entry
	// A Kind says how to read an entry's value.
	Kind = kv.Kind
	// A Seq numbers a committed batch. Later batches have higher numbers.
	Seq = kv.Seq
	// A Time is a count of milliseconds since the Unix epoch. Zero means "none".
	Time = kv.Time
	// A Range is the keys from Start up to, but not including, End. An empty End is no bound.
	Range = kv.Range
	// A RangeSet is a sorted slice of ranges that do not overlap.
	RangeSet = kv.RangeSet
	// A Keyring holds encryption Keys of 32 bytes, by name. It is the same as db.Keyring.
	Keyring = crypt.Keyring
	// A KeyID names a key in a [Keyring].
	KeyID = crypt.KeyID
	// A PrefixExtractor picks the prefixes that filters hold. It is the same as db.PrefixExtractor.
	PrefixExtractor = kv.PrefixExtractor
)

// The kinds of entry.
const (
	Value     = kv.Value     // replaces any older entry of its key
	Tombstone = kv.Tombstone // hides any older entry of its key
	Operand   = kv.Operand   // is to be merged with the older entries
	Chain     = kv.Chain     // is several entries that could not be merged yet
)

// The errors that this package's own match. They are the same as those of package db.
var (
	ErrCorrupt = kv.ErrCorrupt // the table is damaged
	ErrInvalid = kv.ErrInvalid // a wrong argument or encryption key, or a newer format
)

// Free releases the bytes that [Writer.Finish] returned, which Go's collector may not manage.
func Free(table []byte) { offheap.Free(table) }
