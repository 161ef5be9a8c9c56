package db

import (
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/write"
)

// Errors are sorted by what the caller should do next. Test for them with
// [errors.Is]. A call may also return its context's error, or a store's refusal
// (objstore.ErrDenied).
var (
	// ErrNotFound: there is no such row.
	ErrNotFound = kv.ErrNotFound
	// ErrConflict: somebody else got there first, and nothing was written. Try again,
	// with new conditions if it was one of a batch that did not hold.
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

// A CorruptError is the ErrCorrupt that names an object. Object is its name below the
// database's URL, as [Inspect] takes it, and Err is what is wrong with it.
type CorruptError = kv.CorruptError

// A KeyError is a failure that concerns one row, such as operands that cannot be merged.
// Key is the row's, and Err the cause. Its text leaves the key out, because errors end up
// in logs, and keys may be secret.
type KeyError = kv.KeyError

// An OutcomeUnknownError is the ErrOutcomeUnknown of a write that was cancelled or fenced
// on its way to the store. WaitDurable with its Seq, on any handle, says what became of
// the write. Err is why the wait ended.
type OutcomeUnknownError = kv.OutcomeUnknownError

// A LiveWriterError is the ErrConflict of [Options.RefuseLiveWriter]. LeaseEnds is when
// that writer will count as dead if it has stopped, by the store's clock. A running writer
// keeps moving it on.
type LiveWriterError = write.LiveWriterError

// A GenerationError is the ErrFenced of an [Options.Generation] that is too low. Highest is
// the highest that a writer of the database has had, and Offered is the caller's.
type GenerationError = write.GenerationError

// A BypassError is the ErrExpired of a [Feed] that has reached writes that the WAL never
// held: those of [DB.Ingest] and [DB.Restore], or of a writer with [Options.NoWAL]. They are numbered from
// First to Last, and a new feed can go on after Last.
type BypassError = replica.BypassError
