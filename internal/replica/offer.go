package replica

import (
	"context"
	"slices"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
)

// Position returns the next slot that the follower needs.
func (f *Follower) Position() layout.Position { return f.state.Resolve(f.at) }

// Offer applies a durable slot that came straight from its writer. It turns to the store
// only for large values, and for anything that it has missed before the slot.
func (f *Follower) Offer(ctx context.Context, stored *wal.Slot) error {
	if stored.Position().Before(f.Position()) || stored.Last() <= f.applied {
		return nil
	}
	f.at = f.Position()
	stream := f.state.Stream(f.at.Epoch)
	// Where a growing slot ends, only the numbers of the batches can tell.
	next := stored.Position() == f.at || f.cursor().Offset > 0 && stored.Position() == layout.Position{Epoch: f.at.Epoch, Slot: f.at.Slot + 1}
	if !next || stream == nil || stored.First != max(f.applied+1, stream.First) {
		return f.Sync(ctx)
	}
	slot, err := f.conn.WAL().Load(ctx, stored)
	if err != nil {
		return f.Sync(ctx) // which can tell damage from GC
	}
	return f.apply(slot, stream)
}

// Advance is like Adopt, unless that would skip slots, and so empty the row cache.
func (f *Follower) Advance(ctx context.Context, state *manifest.State) error {
	if state.Resolve(f.at).Before(state.Replay) && (f.cursor().Offset == 0 || f.applied < wal.LastLogged(state, state.Flushed)) {
		return nil
	}
	return f.Adopt(ctx, state)
}

// Restart prepares to follow again after a writer has had the tree, which may hold batches
// that were lost. The next Sync puts the WAL in their place, all at once.
func (f *Follower) Restart(ctx context.Context, state *manifest.State) error {
	f.Close()
	f.state, f.at, f.rest, f.applied, f.hidden = nil, layout.Position{}, wal.Cursor{}, 0, true
	return f.Adopt(ctx, state)
}

func (f *Follower) reveal() {
	var mems []*memtable.Memtable
	for _, each := range slices.Backward(f.mems) {
		mems = append(mems, each.Mem)
	}
	f.hidden = false
	f.hub.Reach(Mark{f.at, f.applied, f.cursor().Offset > 0})
	f.tree.Replace(f.state, mems)
	f.tree.Durable.Raise(f.applied)
}
