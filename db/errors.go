package db

import (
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

type (
	// A CorruptError names, in its Object field, the object that is damaged.
	CorruptError = kv.CorruptError
	// An OutcomeUnknownError carries, in its Seq field, the number of a write that
	// was cancelled or fenced on its way to the store. WaitDurable on any handle
	// says what became of it.
	OutcomeUnknownError = kv.OutcomeUnknownError
	// A LiveWriterError is the ErrConflict of [Options.RefuseLiveWriter]. Its
	// LeaseEnds field says when that writer will count as dead if it has stopped.
	LiveWriterError = commit.LiveWriterError
	// A BypassError is the ErrExpired of a [Feed] that has reached writes that the
	// WAL never held. Its First and Last fields are their numbers.
	BypassError = feed.BypassError
)
