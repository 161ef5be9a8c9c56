package write

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A LiveWriterError is the refusal to replace a writer that seems to be running.
// It matches ErrConflict.
type LiveWriterError struct {
	LeaseEnds time.Time // by the store's clock; a running writer keeps moving it on
}

func (e *LiveWriterError) Error() string {
	return "the database has a live writer, whose lease ends at " + e.LeaseEnds.UTC().Format(time.RFC3339)
}

// Unwrap returns ErrConflict.
func (e *LiveWriterError) Unwrap() error { return kv.ErrConflict }

// A GenerationError is the refusal of a writer whose generation is too low.
type GenerationError struct{ Highest, Offered uint64 }

func (e *GenerationError) Error() string {
	return fmt.Sprintf("%v: a writer of generation %d has opened the database, and this one is of generation %d", kv.ErrFenced, e.Highest, e.Offered)
}

// Unwrap returns ErrFenced.
func (e *GenerationError) Unwrap() error { return kv.ErrFenced }

// ErrOutrun is the refusal of a candidate that another has got ahead of.
var ErrOutrun = fmt.Errorf("%w: another writer has taken over first", kv.ErrConflict)

// A Candidate is a node that would replace one particular writer.
type Candidate struct {
	Node      manifest.Node
	Replaces  layout.Epoch // zero if there is no writer
	ReadLease time.Duration
}

var errMoved = errors.New("the manifest has moved on")

// A Takeover says on what terms a process replaces the writer.
type Takeover struct {
	Pin        layout.ID // the newcomer's
	Generation uint64
	RefuseLive bool
	Poll       time.Duration // how often the newcomer will read the manifest
	Candidate  *Candidate    // nil unless it is a node
	// Amend may refuse the takeover, or change the state along with it. It is
	// tried on a copy before the old writer is disturbed.
	Amend func(*manifest.State) error
	// Announce, if set, is called when nothing is left that could refuse the takeover.
	Announce func(context.Context) error

	vacate bool          // the newcomer opens no stream, and so leaves the database without a writer
	lease  time.Duration // the longest read lease that it has found
}

// Run fences any writer, raises the format and opens a new stream. It starts from the latest state
// that s has read, and returns one in which t.Pin holds the writer's role. By then no
// earlier writer answers reads under a lease.
func (t *Takeover) Run(ctx context.Context, conn *store.Conn) (*manifest.State, error) {
	for seen := conn.Manifest.Latest(); ; {
		state, err := t.attempt(ctx, conn, seen)
		if err == nil && (t.vacate || state.Writer.Pin == t.Pin) {
			if old := seen.Writer.Pin; seen.Writer.Epoch != 0 && old != t.Pin && seen.Writer.Node == (manifest.NodeID{}) {
				// A fenced writer reads no more, unless it is a node. If this fails, its pin lapses instead.
				_ = conn.Store.Delete(ctx, []string{state.ID.Pin(old)})
			}
			if t.lease > 0 && !t.vacate && state.Status == manifest.Live {
				err = kv.Sleep(ctx, t.lease+t.lease/10, nil) // the tenth allows for clocks' rates
			}
			return state, err
		}
		if err != nil && !errors.Is(err, errMoved) && !errors.Is(err, objstore.ErrNotExist) {
			return nil, err
		}
		// A hole in the WAL is damage only if no flush and GC could have made it.
		fresh, readErr := conn.Manifest.Read(ctx)
		if readErr != nil {
			return nil, readErr
		}
		if errors.Is(err, objstore.ErrNotExist) && fresh.Replay == seen.Replay && fresh.Writer.Epoch == seen.Writer.Epoch {
			return nil, err
		}
		seen = fresh
	}
}

func (t *Takeover) attempt(ctx context.Context, conn *store.Conn, seen *manifest.State) (*manifest.State, error) {
	if c := t.Candidate; c != nil && seen.Writer.Epoch != c.Replaces && seen.Writer.Node != c.Node.ID {
		return nil, ErrOutrun
	}
	t.lease = max(t.lease, seen.Group.ReadLease)
	if err := t.Vet(seen); err != nil {
		return nil, err
	}
	if err := conn.Attach(ctx, seen); err != nil {
		return nil, err
	}
	if err := t.checkDead(ctx, conn, seen); err != nil {
		return nil, err
	}
	if t.Announce != nil {
		if err := t.Announce(ctx); err != nil {
			return nil, err
		}
	}
	// The old stream may be the newcomer's own, from a takeover that it saw fail.
	old, end := seen.Writer.Epoch, manifest.Ending{Sealed: true}
	if old != 0 {
		found, err := conn.WAL().Seal(ctx, seen.StreamStart(old))
		if err != nil {
			return nil, err
		}
		end.Slot, end.Last = found.Slot, found.Last
	}
	return conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if state.Writer.Pin == t.Pin && state.Writer.Epoch != old {
			return manifest.ErrUnchanged
		}
		// Had the replay point passed the seal, GC might have made the hole it filled.
		if state.Writer.Epoch != old || old != 0 && state.StreamStart(old).Slot > end.Slot {
			return errMoved
		}
		if err := t.amend(state); err != nil {
			return err
		}
		replaced := state.Writer
		t.lease = max(t.lease, state.Group.ReadLease)
		if old != 0 {
			state.EndStream(end)
		}
		state.Upgrade()
		if !t.vacate {
			t.begin(state, replaced)
			state.FollowRetention(conn.Clock.Now())
		}
		return nil
	})
}

// begin gives the newcomer the role.
func (t *Takeover) begin(state *manifest.State, replaced manifest.Role) {
	state.BeginStream(t.Pin)
	state.Writer.Poll = t.Poll
	group := &state.Group
	if c := t.Candidate; c != nil {
		state.Writer.Node, group.ReadLease = c.Node.ID, max(group.ReadLease, c.ReadLease)
		group.Add(c.Node, c.Node.ID)
		group.Node(c.Node.ID).Behind = 0
		if replaced.Epoch != 0 {
			group.Takeovers++
		}
	}
}

// Vet returns why the takeover would be refused on its own terms, if it would.
func (t *Takeover) Vet(state *manifest.State) error { return t.amend(state.Clone()) }

func (t *Takeover) amend(state *manifest.State) error {
	if err := store.CheckLive(state); err != nil && !t.vacate {
		return err
	}
	if t.Generation < state.Generation {
		return &GenerationError{Highest: state.Generation, Offered: t.Generation}
	}
	state.Generation = t.Generation
	return t.Amend(state)
}

func (t *Takeover) checkDead(ctx context.Context, conn *store.Conn, state *manifest.State) error {
	if !t.RefuseLive || state.Writer.Epoch == 0 || state.Writer.Pin == t.Pin {
		return nil
	}
	p, err := pin.Read(ctx, conn.Store, state.ID, state.Writer.Pin)
	if err == nil && p != nil && !p.Lapsed && p.Holder == pin.Writer {
		return &LiveWriterError{p.Ends}
	}
	return err
}
