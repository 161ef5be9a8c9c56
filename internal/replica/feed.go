package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A feed that is catching up fetches at most this much at a time.
const (
	fetchSlots = 64
	fetchBytes = 8 << 20
)

// A BypassError reports changes that went straight into tables, through Ingest, Restore
// or a writer with the WAL off. It matches ErrExpired.
type BypassError struct {
	First, Last kv.Seq // a new feed can go on after Last
}

func (e *BypassError) Error() string {
	return fmt.Sprintf("writes %d to %d bypassed the WAL, so no feed can show them; read a snapshot instead", e.First, e.Last)
}

// Unwrap returns ErrExpired.
func (e *BypassError) Unwrap() error { return kv.ErrExpired }

// A Feed is used by one goroutine at a time.
type Feed struct {
	conn  *store.Conn
	tree  *read.Tree
	hub   *Hub
	pins  *pin.Keeper
	unpin func()

	fetched kv.Seq // every batch up to this is in the queue, delivered or lost
	at      layout.Position
	rest    wal.Cursor // follows what has been taken of a growing slot
	queue   []batch.Committed
}

// OpenFeed starts a feed of the batches that follow after, and pins their WAL.
func OpenFeed(ctx context.Context, conn *store.Conn, tree *read.Tree, hub *Hub, pins *pin.Keeper, after kv.Seq) (*Feed, error) {
	f := &Feed{conn: conn, tree: tree, hub: hub, pins: pins, unpin: pins.HoldWAL(after), fetched: after}
	hub.Count(1)
	ctx, cancel := tree.Bind(ctx)
	defer cancel()
	if err := f.seek(ctx, after); err != nil {
		f.Close()
		return nil, cmp.Or(tree.Err(), err)
	}
	return f, nil
}

func (f *Feed) seek(ctx context.Context, after kv.Seq) (err error) {
	// Without its pin a feed may expire, but reading must not depend on writing.
	if err := f.pins.Sync(ctx); err != nil && !errors.Is(err, kv.ErrUnavailable) && f.pins.Stored() {
		return err
	}
	state := f.conn.Manifest.Latest()
	if after > state.Ceiling { // it may come from a writer that this process has not heard of
		if state, err = f.conn.Manifest.Read(ctx); err != nil {
			return err
		}
	}
	if skip := state.Skip(after); after > state.Ceiling || skip != nil && skip.Lost {
		return state.Fate(after)
	}
	f.at, err = locate(state, after)
	f.at = f.hub.skipTo(f.at, after)
	return err
}

// OldestFeedPosition returns the lowest position from which the WAL is still stored.
func OldestFeedPosition(state *manifest.State) kv.Seq {
	oldest := state.Flushed
	for i := len(state.Segments) - 1; i >= 0 && state.Segments[i].Last >= wal.LastLogged(state, oldest); i-- {
		oldest = state.Segments[i].After
	}
	return max(oldest, state.Horizon)
}

// locate returns a position at or before the slot that holds the batch after seq.
func locate(state *manifest.State, seq kv.Seq) (layout.Position, error) {
	for skip := state.Skip(seq + 1); skip != nil && skip.Lost; skip = state.Skip(seq + 1) {
		seq = skip.Last
	}
	if oldest := OldestFeedPosition(state); seq < oldest && state.Skip(seq+1) == nil {
		return layout.Position{}, fmt.Errorf("%w: the WAL after write %d is gone; it is kept from %d on (see Options.Retention)", kv.ErrExpired, seq, oldest)
	}
	for _, s := range state.Segments {
		if s.Last > seq {
			return nearest(state, layout.Position{Epoch: s.Epoch, Slot: s.From}, seq), nil
		}
	}
	return state.Replay, nil
}

// nearest moves p on to the last listed base that holds nothing after seq, since a segment of
// retained WAL can be long.
func nearest(state *manifest.State, p layout.Position, seq kv.Seq) layout.Position {
	for _, b := range state.Bases {
		if b.Seq <= seq && p.Before(b.Replay) {
			p = b.Replay
		}
	}
	return p
}

// Next waits for the next durable batch. The caller may keep its bytes, but not
// change them. After an error it may be called again.
func (f *Feed) Next(ctx context.Context) (*batch.Committed, error) {
	for {
		if err := errors.Join(f.tree.Err(), ctx.Err()); err != nil {
			return nil, err
		}
		// The queue may be ahead of the tree, which must show a batch before a feed does.
		switch raised, shown := f.tree.Durable.Next(), f.tree.Durable.Load(); {
		case len(f.queue) > 0 && f.queue[0].Seq <= shown:
			next := &f.queue[0]
			f.queue = f.queue[1:]
			return next, nil
		case f.fetched < shown:
			if err := f.fill(ctx); err != nil {
				return nil, cmp.Or(f.tree.Err(), err) // a handle that has ended holds no WAL
			}
		default:
			select {
			case <-raised:
			case <-ctx.Done():
			case <-f.tree.Life.Done():
			}
		}
	}
}

// fill moves on towards the next batch, which is known to be durable.
func (f *Feed) fill(ctx context.Context) error {
	release := f.unpin
	f.unpin = f.pins.HoldWAL(f.fetched)
	release()

	state := f.conn.Manifest.Latest()
	if skip := state.Skip(f.fetched + 1); skip != nil && skip.Lost {
		f.fetched = skip.Last
		return nil
	} else if skip != nil {
		return &BypassError{f.fetched + 1, skip.Last}
	}
	f.relocate(state)
	slot, mark := f.hub.Find(f.at, f.fetched)
	if slot != nil {
		loaded, err := f.conn.WAL().Load(ctx, slot)
		if err != nil {
			return f.explain(ctx, err)
		}
		return f.take(loaded)
	}
	end := mark.At
	if mark.Partial {
		end.Slot++
	}
	if stream := state.Stream(f.at.Epoch); stream != nil && !stream.Open {
		end = layout.Position{Epoch: stream.Epoch, Slot: stream.End}
	}
	if end.Epoch != f.at.Epoch || end.Slot <= f.at.Slot {
		return f.gone()
	}
	return f.fetch(ctx, end)
}

// fetch takes slots from the store.
func (f *Feed) fetch(ctx context.Context, end layout.Position) error {
	from, bytes := f.rest.For(f.at), 0
	for slot, err := range f.conn.WAL().Read(ctx, from, wal.End{Slot: min(end.Slot, f.at.Slot+fetchSlots)}, fetchSlots/4) {
		if err == nil {
			err = f.take(slot)
		}
		if err != nil && len(f.queue) == 0 {
			return f.explain(ctx, err)
		} else if err != nil {
			break // it recurs once the batches before it have been delivered
		}
		if len(f.queue) > 0 {
			bytes += slot.Size()
		}
		if bytes > fetchBytes {
			break
		}
	}
	if len(f.queue) == 0 && from.Offset > 0 && f.at == from.Position && f.rest == from {
		f.at.Slot++ // as in take
	}
	return nil
}

// relocate moves past slots that hold nothing for this feed, which GC may take.
func (f *Feed) relocate(state *manifest.State) (moved bool) {
	was := f.at
	if p, err := locate(state, f.fetched); err == nil && f.at.Before(p) {
		f.at = p
	}
	f.at = state.Resolve(f.at)
	return f.at != was
}

func (f *Feed) take(slot *wal.Slot) error {
	if slot.First > f.fetched+1 {
		return f.gone()
	}
	var batches []batch.Committed
	err := slot.Each(f.conn.Keyring, func(b *batch.Committed) {
		if b.Seq > f.fetched {
			batches = append(batches, *b)
		}
	})
	if err != nil {
		return err
	}
	f.queue, f.fetched, f.at = append(f.queue, batches...), max(f.fetched, slot.Last()), slot.Position()
	f.rest = slot.Next()
	// The next batch was durable before the slot was read, so a slot that lacks it is complete.
	if !slot.Grows || len(batches) == 0 {
		f.at.Slot++
	}
	return nil
}

func (f *Feed) gone() error {
	if skip := f.conn.Manifest.Latest().Skip(f.fetched + 1); skip != nil && !skip.Lost {
		return &BypassError{f.fetched + 1, skip.Last}
	}
	return fmt.Errorf("%w: the WAL after write %d is gone (see Options.Retention)", kv.ErrExpired, f.fetched)
}

// explain tells damage from a slot that GC was entitled to delete. GC deletes
// before it edits the manifest, so any flushed slot may have gone.
func (f *Feed) explain(ctx context.Context, err error) error {
	if !errors.Is(err, objstore.ErrNotExist) {
		return err
	}
	state, readErr := f.conn.Manifest.Read(ctx)
	if readErr != nil {
		return readErr
	}
	if f.relocate(state) {
		return nil
	} else if f.at.Before(state.Replay) || state.Status != manifest.Live {
		return fmt.Errorf("%w: there is no %s", f.gone(), state.ID.Slot(f.at))
	}
	return err
}

// Close lets GC have the WAL that the feed was holding.
func (f *Feed) Close() {
	f.unpin()
	f.hub.Count(-1)
}
