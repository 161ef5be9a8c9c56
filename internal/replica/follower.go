// Package replica reads the WAL that a writer has stored.
//
// A [Follower] applies it to a tree. A reader runs one for as long as it is open, under a
// [Poller], and a new writer runs one once, to replay what its predecessor left. A [Feed]
// delivers the same batches to the program. The [Hub] passes slots from the writer or the
// follower to the feeds of its process, so a feed that keeps up makes no request.
//
//   - A follower shows a prefix of the durable batches, and never goes back.
//   - Slots say where their writer began each memtable. A follower begins its own at the
//     same places, so every flush replaces whole memtables.
//   - A missing slot may be unwritten, collected or lost. Only a manifest that is read
//     afterwards can say which, unless a pin has kept GC away.
//   - A feed delivers a batch only once the tree shows it, and never skips one in silence.
//
// A follower belongs to one goroutine at a time. The Poller owns the only lasting goroutine here.
package replica

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// firstAhead is how many slots are asked for at once when nothing is known of
// the stream's pace.
const firstAhead = 8

// nowhere is a position that no follower reaches.
var nowhere = layout.Position{Epoch: math.MaxUint64}

var errGap = errors.New("its batches do not follow those before it")

// A Replayed memtable holds the batches of the slots before Next.
type Replayed struct {
	Mem  *memtable.Memtable
	Next layout.Position
}

// Config is what a [Follower] needs.
type Config struct {
	Conn  *store.Conn
	Hooks *hook.Registry
	// Prepare makes ready to read the rows of a state.
	Prepare func(context.Context, *manifest.State) error
	Tree    *read.Tree
	Hub     *Hub
	// Memory is about the most that the follower's memtables should hold.
	Memory int64
}

// A Follower is used by one goroutine at a time.
type Follower struct {
	conn    *store.Conn
	hooks   *hook.Registry
	prepare func(context.Context, *manifest.State) error
	tree    *read.Tree
	hub     *Hub
	pause   int64 // the bytes after which tailing stops for breath

	state   *manifest.State
	at      layout.Position // the next slot to read
	rest    wal.Cursor      // where reading goes on, if a part of that slot has been applied
	applied kv.Seq
	mems    []Replayed // oldest first; the last may still be filling
	ahead   int
	hidden  bool // the tree is told nothing until the follower has caught up
}

// NewFollower returns a follower that has adopted no state.
func NewFollower(c Config) *Follower {
	return &Follower{conn: c.Conn, hooks: c.Hooks, prepare: c.Prepare, tree: c.Tree, hub: c.Hub, pause: c.Memory / 4, ahead: firstAhead}
}

// Adopt moves on to a later state, skipping any WAL that its tables hold.
func (f *Follower) Adopt(ctx context.Context, state *manifest.State) error {
	if state == f.state {
		return nil
	}
	if err := store.CheckLive(state); err != nil {
		return err
	}
	if err := f.prepare(ctx, state); err != nil {
		return err
	}
	for len(f.mems) > 0 && f.mems[0].Mem.First() <= state.Flushed {
		if f.mems[0].Mem.Last() > state.Flushed {
			return kv.Corrupt(layout.Manifest, errors.New("its tables end in the middle of a memtable"))
		}
		f.mems[0].Mem.Unref()
		f.mems = f.mems[1:]
	}
	if f.at.Before(state.Replay) {
		f.at = state.Replay
	}
	f.at = state.Resolve(f.at)
	if !f.hidden {
		f.hub.Reach(Mark{f.at, max(f.applied, state.Flushed), f.cursor().Offset > 0})
		f.tree.Install(state, state.Flushed <= f.applied)
	}
	f.state, f.applied = state, max(f.applied, state.Flushed)
	return nil
}

// TailEnded applies the slots of the adopted state's ended streams. It reports
// more if it stopped between two memtables only to let memory be freed.
func (f *Follower) TailEnded(ctx context.Context) (more bool, err error) {
	return f.tail(ctx, false, nowhere)
}

func (f *Follower) tail(ctx context.Context, open bool, goal layout.Position) (more bool, err error) {
	var slots int
	var bytes int64
	defer func() { f.ahead = 1 + slots }()
	for {
		f.at = f.state.Resolve(f.at)
		stream := f.state.Stream(f.at.Epoch)
		if stream == nil || stream.Open && !open || !stream.Open && f.at.Slot >= stream.End {
			return false, nil
		}
		end, ahead := wal.End{Slot: wal.NoEnd}, f.ahead
		if !stream.Open {
			end, ahead = wal.KnownEnd(f.state, stream), int(min(stream.End, 1<<10))
		}
		for slot, err := range f.conn.WAL().Read(ctx, f.cursor(), end, ahead) {
			if err != nil {
				return false, err
			}
			f.at = slot.Position()
			if slot.Boundary && bytes > f.pause {
				return true, nil
			}
			if err := f.apply(slot, stream); err != nil {
				return false, err
			}
			slots, bytes = slots+1, bytes+int64(slot.Size())
			if !f.at.Before(goal) {
				return false, nil
			}
		}
		if stream.Open {
			return false, nil
		}
		f.at.Slot = stream.End
	}
}

func (f *Follower) cursor() wal.Cursor { return f.rest.For(f.at) }

func (f *Follower) apply(slot *wal.Slot, stream *manifest.Stream) error {
	conn := f.conn
	if slot.First != max(f.applied+1, stream.First) {
		return kv.Corrupt(slot.Database.Slot(slot.Position()), errGap)
	}
	// Decode first, so that a bad slot leaves nothing behind.
	batches := make([]batch.Committed, 0, min(int(slot.Batches), slot.Size()))
	if err := slot.Each(conn.Keyring, func(b *batch.Committed) { batches = append(batches, *b) }); err != nil {
		return err
	}
	fresh := slot.Boundary || len(f.mems) == 0
	if fresh {
		f.mems = append(f.mems, Replayed{Mem: memtable.New(f.hooks.Current().Operator)})
	}
	last := &f.mems[len(f.mems)-1]
	for i := range batches {
		last.Mem.Apply(&batches[i])
	}
	if fresh && !f.hidden {
		f.tree.Push(last.Mem)
	}
	f.rest, f.applied = slot.Next(), slot.Last()
	f.at, last.Next = f.rest.Position, layout.Position{Epoch: slot.Epoch, Slot: slot.Slot + 1}
	conn.Clock.Raise(batches[len(batches)-1].Time)
	if !f.hidden {
		f.hub.Publish(slot)
		f.tree.Durable.Raise(f.applied)
	}
	return nil
}

// Sync catches up with every write that was durable when it was called.
//
// It reads the WAL and the manifest. If the manifest points nowhere new, the slot that
// was found missing had not been written yet, rather than collected.
// A follower that is slower than the writer never finds that slot,
// so once it seems to be chasing, it settles for a goal that does not move.
func (f *Follower) Sync(ctx context.Context) error {
	began := time.Now()
	if err := f.catchUp(ctx); err != nil {
		return err
	}
	if f.hidden {
		f.reveal()
	}
	f.tree.Freshness.Confirm(began)
	return nil
}

func (f *Follower) catchUp(ctx context.Context) error {
	for round, goal := 1, nowhere; f.at.Before(goal); round++ {
		more, state, err := f.tailAndRead(ctx, goal)
		if errors.Is(err, wal.ErrSealed) {
			err = nil
		}
		if err != nil && !errors.Is(err, objstore.ErrNotExist) && !errors.Is(err, errGap) {
			return err
		}
		if state == nil {
			var readErr error
			if state, readErr = f.conn.Manifest.Read(ctx); readErr != nil {
				return readErr
			}
		}
		old, at, applied := f.state, f.at, f.applied
		if err := f.Adopt(ctx, state); err != nil {
			return err
		}
		moved := f.at != at || state.Writer.Epoch != old.Writer.Epoch || err != nil && f.applied != applied
		if !moved && !more {
			return err
		}
		if goal == nowhere && (more || round > 1) {
			if goal, err = f.findGoal(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// tailAndRead tails the WAL and, to save a round trip, reads the manifest meanwhile. Such a
// state says nothing of a slot that was collected just after it was read. So it is returned
// only if the WAL held no surprise, and the pin was in force throughout. Otherwise the
// caller must read the manifest afterwards.
func (f *Follower) tailAndRead(ctx context.Context, goal layout.Position) (more bool, state *manifest.State, err error) {
	pinned := f.tree.Pins().Assurance()
	var readErr error
	var reading sync.WaitGroup
	if pinned() {
		reading.Go(func() { state, readErr = f.conn.Manifest.Read(ctx) })
	}
	more, err = f.tail(ctx, true, goal)
	reading.Wait()
	if more || err != nil || !pinned() {
		return more, nil, err
	}
	return false, state, readErr
}

// findGoal returns a position after every write that was durable when the adopted
// state was read, or nowhere if it cannot tell. It moves on to a later state.
func (f *Follower) findGoal(ctx context.Context) (layout.Position, error) {
	if f.state.OpenStream() == nil {
		return nowhere, nil
	}
	conn, from := f.conn, f.state.StreamStart(f.state.Writer.Epoch)
	top, err := conn.WAL().Top(ctx, from)
	if err != nil {
		return nowhere, err
	}
	// A durable slot that the listing did not show was collected, so this state's
	// tables hold it.
	state, err := conn.Manifest.Read(ctx)
	if err == nil {
		err = f.Adopt(ctx, state)
	}
	if err != nil || !conn.WAL().Covers(top, state.StreamStart(from.Epoch).Slot) {
		return nowhere, err
	}
	return layout.Position{Epoch: from.Epoch, Slot: top + 1}, nil
}

// Replay applies the whole WAL of the adopted state, whose streams have ended.
func (f *Follower) Replay(ctx context.Context) error {
	for more := true; more; {
		var err error
		if more, err = f.TailEnded(ctx); err != nil {
			return fmt.Errorf("replay the WAL: %w", err)
		}
	}
	return nil
}

// Take hands over the memtables, which must be whole, and the hold on each.
func (f *Follower) Take() []Replayed {
	mems := slices.Clip(f.mems)
	f.mems = nil
	return mems
}

// Close releases the memtables that were not taken.
func (f *Follower) Close() {
	for _, each := range f.Take() {
		each.Mem.Unref()
	}
}
