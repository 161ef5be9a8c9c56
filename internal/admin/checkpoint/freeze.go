package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// freeze lists entry, unready, at the version of its own commit. It returns that
// version with the open stream ended where its durable slots end. Prepare is part
// of the commit, and may refuse it.
func freeze(ctx context.Context, conn *store.Conn, entry manifest.Checkpoint, prepare func(*manifest.State) error) (*manifest.State, error) {
	// An attempt is followed by another only once it can no longer land, so the
	// last one to list the entry is the one that did.
	var frozen *manifest.State
	_, err := commit(ctx, conn, func(state *manifest.State) error {
		if state.Checkpoint(entry.ID) != nil {
			return manifest.ErrUnchanged
		}
		if err := prepare(state); err != nil {
			return err
		}
		entry.Version, entry.Flushed, entry.Created, entry.Expires = state.Version, state.Flushed, Now(conn), expiry(conn, Provisional)
		state.Checkpoints = append(state.Checkpoints, entry)
		frozen = state.Clone()
		return nil
	})
	if err != nil {
		return nil, err
	}
	err = endStream(ctx, conn, frozen, func(fresh *manifest.State, _ wal.End) error {
		if fresh.Checkpoint(entry.ID) == nil {
			return fmt.Errorf("%w: checkpoint %q was deleted or replaced before it was finished", kv.ErrConflict, entry.Name)
		}
		return nil
	})
	if err != nil {
		return nil, Explain(ctx, conn, &entry, err)
	}
	frozen.Checkpoints, frozen.Retired, frozen.Segments = []manifest.Checkpoint{entry}, nil, nil
	frozen.History, frozen.Bases = manifest.History{}, nil
	return frozen, nil
}

// ErrCollected says that GC may have deleted a part of what a [ReadCurrent] needs.
var ErrCollected = fmt.Errorf("%w: the database changes faster than it can be read without a checkpoint; make room in its store, or use credentials that can write", kv.ErrExpired)

// ReadCurrent returns every write that is durable now, as a state whose streams have all
// ended. It writes nothing, so nothing keeps that state's objects from GC.
func ReadCurrent(ctx context.Context, conn *store.Conn) (*manifest.State, error) {
	state, err := conn.LoadUnlocked(ctx)
	if err != nil {
		return nil, err
	}
	frozen := state.Clone()
	err = endStream(ctx, conn, frozen, func(fresh *manifest.State, end wal.End) error {
		// Once the replay point has passed it, the end may be a hole that GC made.
		if (layout.Position{Epoch: state.Writer.Epoch, Slot: end.Slot}).Before(fresh.Replay) {
			return ErrCollected
		}
		return nil
	})
	return frozen, ExplainMissing(ctx, conn, err)
}

// ExplainMissing turns the error for a missing object into [ErrCollected], if the database no
// longer needs that object. Other errors pass through.
func ExplainMissing(ctx context.Context, conn *store.Conn, err error) error {
	missing, named := errors.AsType[*kv.CorruptError](err)
	if !named || !errors.Is(err, objstore.ErrNotExist) {
		return err
	}
	fresh, readErr := conn.Load(ctx)
	if readErr != nil {
		return readErr
	}
	object, _ := layout.Parse(missing.Object)
	if object.Kind == layout.TableObject && !fresh.Listed()[object.Table] || object.Kind == layout.SlotObject && object.Position.Before(fresh.Replay) {
		return ErrCollected
	}
	return err
}

// endStream attaches frozen, and ends its open stream, if it has one, as far on from
// its tables as it is durable. Given a later state, kept refuses an end that GC may
// have made.
//
// An ingest that was published since is in neither, so the stream is cut before
// it. What follows an ingest entered the WAL after that, and is not owed.
func endStream(ctx context.Context, conn *store.Conn, frozen *manifest.State, kept func(fresh *manifest.State, end wal.End) error) error {
	stream := frozen.OpenStream()
	if err := conn.Attach(ctx, frozen); err != nil || stream == nil {
		return err
	}
	start := frozen.StreamStart(stream.Epoch)
	end, err := conn.WAL().Survey(ctx, start)
	if err != nil {
		return err
	}
	fresh, err := conn.Manifest.Read(ctx)
	if err != nil {
		return err
	} else if err := kept(fresh, end); err != nil {
		return err
	} else if fresh.Horizon > max(frozen.Flushed, stream.First-1) {
		return fmt.Errorf("%w: the database moved on too far meanwhile; try again", kv.ErrConflict)
	}
	i := slices.IndexFunc(fresh.Skips, func(skip manifest.Skip) bool { return !skip.Lost && skip.Last > frozen.Flushed })
	if i >= 0 && fresh.Skips[i].First <= end.Last {
		if end, err = endBefore(ctx, conn.WAL(), start, end.Slot, fresh.Skips[i].First); err != nil {
			return err
		}
	}
	frozen.EndStream(manifest.Ending{Slot: end.Slot, Last: end.Last, Sealed: true})
	return nil
}

// endBefore searches the slots from start up to limit for the end of those whose
// batches precede seq.
func endBefore(ctx context.Context, log wal.Folder, start layout.Position, limit layout.Slot, seq kv.Seq) (wal.End, error) {
	end := wal.End{Slot: start.Slot}
	for end.Slot < limit {
		middle := layout.Position{Epoch: start.Epoch, Slot: end.Slot + (limit-end.Slot)/2}
		switch slot, err := log.Get(ctx, middle); {
		case err != nil:
			return end, err
		case slot == nil || slot.Seal:
			return end, log.Missing(middle)
		case slot.Last() < seq:
			end = wal.End{Slot: middle.Slot + 1, Last: slot.Last()}
		default:
			limit = middle.Slot
		}
	}
	return end, nil
}
