package db

import (
	"time"

	"github.com/slatekv/slatekv/internal/commit"
	"github.com/slatekv/slatekv/internal/feed"
	"github.com/slatekv/slatekv/internal/kv"
)

// Errors are sorted by what the caller should do next. Test for them with
// [errors.Is]. A call may also return its context's error, or a store's refusal
// (objstore.ErrDenied).
var (
	// ErrNotFound: there is no such row.
	ErrNotFound = kv.ErrNotFound
	// ErrConflict: somebody else got there first, and nothing was written. Try again.
	ErrConflict = kv.ErrConflict
	// ErrInvalid: the arguments or options are wrong, and nothing was changed.
	ErrInvalid = kv.ErrInvalid
	// ErrNoDatabase is the ErrInvalid for a location that holds no database.
	ErrNoDatabase = kv.ErrNoDatabase
	// ErrClosed: the handle was closed.
	ErrClosed = kv.ErrClosed
	// ErrFenced: another writer has taken over. Close this one.
	ErrFenced = kv.ErrFenced
	// ErrUnavailable: the store cannot be reached. Try again later.
	ErrUnavailable = kv.ErrUnavailable
	// ErrCorrupt: a stored object is damaged or missing. See [CorruptError].
	ErrCorrupt = kv.ErrCorrupt
	// ErrExpired: the snapshot, transaction or position is too old. Start afresh.
	ErrExpired = kv.ErrExpired
	// ErrOutcomeUnknown: the write may or may not become durable. See
	// [OutcomeUnknownError]. The error also matches its cause, such as ErrFenced.
	ErrOutcomeUnknown = kv.ErrOutcomeUnknown
	// ErrLost: the write that was waited for will never be durable. Make it again.
	ErrLost = kv.ErrLost
)

// Each type below has the same fields as the engine's own error, which is what lets
// errors.As fill it in (see kv.As). The conversions keep the two alike.

// A CorruptError is the ErrCorrupt that names an object.
type CorruptError struct {
	Object string // its name below the database's URL, as [Inspect] takes it
	Err    error  // what is wrong with it
}

// Error names the object and the damage.
func (e *CorruptError) Error() string { return (*kv.CorruptError)(e).Error() }

// Unwrap returns ErrCorrupt and the cause.
func (e *CorruptError) Unwrap() []error { return (*kv.CorruptError)(e).Unwrap() }

// An OutcomeUnknownError is the ErrOutcomeUnknown of a write that was cancelled or
// fenced on its way to the store.
type OutcomeUnknownError struct {
	Seq Seq   // WaitDurable with this, on any handle, says what became of the write
	Err error // why the wait ended
}

// Error gives the write's number and the cause.
func (e *OutcomeUnknownError) Error() string { return (*kv.OutcomeUnknownError)(e).Error() }

// Unwrap returns ErrOutcomeUnknown and the cause.
func (e *OutcomeUnknownError) Unwrap() []error { return (*kv.OutcomeUnknownError)(e).Unwrap() }

// A LiveWriterError is the ErrConflict of [Options.RefuseLiveWriter].
type LiveWriterError struct {
	// LeaseEnds is when that writer will count as dead if it has stopped, by the
	// store's clock. A running writer keeps moving it on.
	LeaseEnds time.Time
}

// Error says when the lease ends.
func (e *LiveWriterError) Error() string { return (*commit.LiveWriterError)(e).Error() }

// Unwrap returns ErrConflict.
func (e *LiveWriterError) Unwrap() error { return (*commit.LiveWriterError)(e).Unwrap() }

// A GenerationError is the ErrFenced of an [Options.Generation] that is too low.
type GenerationError struct {
	Highest uint64 // that a writer of the database has had
	Offered uint64 // by the caller
}

// Error gives both numbers.
func (e *GenerationError) Error() string { return (*commit.GenerationError)(e).Error() }

// Unwrap returns ErrFenced.
func (e *GenerationError) Unwrap() error { return (*commit.GenerationError)(e).Unwrap() }

// A BypassError is the ErrExpired of a [Feed] that has reached writes that the WAL never
// held: those of [DB.Ingest], or of a writer with [Options.NoWAL].
type BypassError struct {
	First, Last Seq // a new feed can go on after Last
}

// Error gives the numbers of the writes.
func (e *BypassError) Error() string { return (*feed.BypassError)(e).Error() }

// Unwrap returns ErrExpired.
func (e *BypassError) Unwrap() error { return (*feed.BypassError)(e).Unwrap() }

// A KeyError is a failure that concerns one row, such as operands that cannot be merged.
// Its text leaves the key out, because errors end up in logs, and keys may be secret.
type KeyError struct {
	Key []byte
	Err error
}

// Error gives the cause, and never the key.
func (e *KeyError) Error() string { return (*kv.KeyError)(e).Error() }

// Unwrap returns the cause.
func (e *KeyError) Unwrap() error { return e.Err }
