package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/internal/wal"
	"github.com/slatekv/slatekv/manifest"
)

// freeze lists entry, unready, at the version of its own commit. It returns that
// version with the open stream ended where its durable slots end. Prepare is part
// of the commit, and may refuse it.
func freeze(ctx context.Context, s *site.Site, entry manifest.Checkpoint, prepare func(*manifest.State) error) (*manifest.State, error) {
	// An attempt is followed by another only once it can no longer land, so the
	// last one to list the entry is the one that did.
	var frozen *manifest.State
	_, err := commit(ctx, s, func(state *manifest.State) error {
		if state.Checkpoint(entry.ID) != nil {
			return manifest.ErrUnchanged
		}
		if err := prepare(state); err != nil {
			return err
		}
		entry.Version, entry.Flushed, entry.Created, entry.Expires = state.Version, state.Flushed, Now(s), expiry(s, Provisional)
		state.Checkpoints = append(state.Checkpoints, entry)
		frozen = state.Clone()
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := s.Attach(ctx, frozen); err != nil {
		return nil, err
	}
	if frozen.OpenStream() != nil {
		end, err := survey(ctx, s, frozen, &entry)
		if err != nil {
			return nil, Explain(ctx, s, &entry, err)
		}
		frozen.EndStream(manifest.Ending{Slot: end.Slot, Last: end.Last, Sealed: true})
	}
	frozen.Checkpoints, frozen.Retired, frozen.Segments = []manifest.Checkpoint{entry}, nil, nil
	return frozen, nil
}

// survey returns how far the open stream of frozen carries on from its tables.
//
// An ingest that was published since is in neither, so the stream is cut before
// it. What follows an ingest entered the WAL after that, and is not owed.
func survey(ctx context.Context, s *site.Site, frozen *manifest.State, entry *manifest.Checkpoint) (wal.End, error) {
	stream := frozen.OpenStream()
	start := frozen.StreamStart(stream.Epoch)
	end, err := s.WAL().Survey(ctx, start)
	if err != nil || end.Slot == start.Slot {
		return end, err
	}
	fresh, err := s.Manifest.Read(ctx)
	if err != nil {
		return end, err
	} else if fresh.Checkpoint(entry.ID) == nil {
		return end, fmt.Errorf("%w: checkpoint %q was deleted or replaced before it was finished", kv.ErrConflict, entry.Name)
	} else if fresh.Horizon > max(frozen.Flushed, stream.First-1) {
		return end, fmt.Errorf("%w: the database moved on too far meanwhile; try again", kv.ErrConflict)
	}
	i := slices.IndexFunc(fresh.Skips, func(skip manifest.Skip) bool { return !skip.Lost && skip.Last > frozen.Flushed })
	if i < 0 || fresh.Skips[i].First > end.Last {
		return end, nil
	}
	return endBefore(ctx, s.WAL(), start, end.Slot, fresh.Skips[i].First)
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
