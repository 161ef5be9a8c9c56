package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/meter"
	"github.com/slatekv/slatekv/objstore"
)

// A Monitor counts the work that this process does on a database, and is told of the
// failures that no call returns.
type Monitor struct {
	Logger *slog.Logger
	// Short is notified when the store is found to be short of space.
	Short      kv.Signal
	shortUntil atomic.Int64 // in Unix nanoseconds
	secret     bool         // the database is encrypted, so no key may be logged

	// The program's calls.
	Gets, GetManys, Scans, Writes, Commits meter.CallMeter
	Conflicts                              meter.Counter

	Flushes, FlushedBytes       atomic.Int64
	Compactions, CompactedBytes atomic.Int64
	Collected, CollectedBytes   atomic.Int64
	Failures                    atomic.Int64
	lastFailure                 atomic.Pointer[failure]
	// FilterFailure is the latest error of the compaction filter.
	FilterFailure atomic.Pointer[error]
}

type failure struct {
	text string
	err  error
}

// Failure describes the last failure that was reported, and gives its error.
func (m *Monitor) Failure() (text string, err error) {
	last := cmp.Or(m.lastFailure.Load(), new(failure))
	return last.text, last.err
}

// Report makes known a failure that no call will return. It names the key of the row
// that failed, unless keys are secret.
func (m *Monitor) Report(what string, err error) {
	if errors.Is(err, objstore.ErrFull) {
		m.NoteShort()
	}
	cause := err
	if row, ok := errors.AsType[*kv.KeyError](err); ok && !m.secret {
		cause = fmt.Errorf("key %.200q: %w", row.Key, err)
	}
	m.Failures.Add(1)
	m.lastFailure.Store(&failure{fmt.Sprintf("cannot %s: %v", what, cause), err})
	m.Logger.Warn("cannot "+what, "error", cause)
}

// NoteShort says that the store is short of space. For a while, compaction and GC then
// free what they can at once.
func (m *Monitor) NoteShort() {
	m.shortUntil.Store(time.Now().Add(10 * time.Second).UnixNano())
	m.Short.Notify()
}

// Shortages returns a number that changes whenever NoteShort is called at a later time.
func (m *Monitor) Shortages() int64 { return m.shortUntil.Load() }

// IsShort reports whether NoteShort was called a moment ago.
func (m *Monitor) IsShort() bool { return time.Now().UnixNano() < m.shortUntil.Load() }

// Persist repeats try for as long as the store is unavailable, so that
// background work outlasts an outage.
func (m *Monitor) Persist(ctx context.Context, what string, try func() error) error {
	for {
		err := try()
		if !errors.Is(err, kv.ErrUnavailable) || ctx.Err() != nil {
			return err
		}
		m.Report(what, err)
		if err := kv.Sleep(ctx, time.Second, nil); err != nil {
			return err
		}
	}
}
