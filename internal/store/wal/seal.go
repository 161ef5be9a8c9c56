package wal

import (
	"context"
	"errors"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// Survey finds where the stream's durable slots end at present, looking from p
// on. It writes nothing, and needs no key.
func (f Folder) Survey(ctx context.Context, p layout.Position) (End, error) {
	slots, err := f.list(ctx, p)
	if err != nil {
		return End{}, err
	}
	gap, err := f.checkedGap(ctx, p, slots)
	if err != nil {
		return End{}, err
	}
	return f.endAt(ctx, p, gap, false)
}

// checkedGap returns the first slot without data, having made sure that no later
// slot calls it durable. A listing may miss slots that land while it runs.
func (f Folder) checkedGap(ctx context.Context, p layout.Position, slots listing) (layout.Slot, error) {
	gap := slots.firstGap(p.Slot)
	durable, err := f.vouched(ctx, p.Epoch, gap, slots)
	for ; err == nil && gap < durable; gap = slots.firstGap(gap + 1) {
		at := layout.Position{Epoch: p.Epoch, Slot: gap}
		var slot *Slot
		if slot, err = f.Get(ctx, at); err == nil && (slot == nil || slot.Seal) {
			err = f.Missing(at)
		}
		slots[gap] = 0
	}
	return gap, err
}

// vouched returns how many slots are durable according to the last data slot
// after gap. No earlier slot can vouch for more.
func (f Folder) vouched(ctx context.Context, epoch layout.Epoch, gap layout.Slot, slots listing) (layout.Slot, error) {
	for _, n := range slices.Backward(slices.Sorted(maps.Keys(slots))) {
		if n > gap && slots.hasData(n) {
			slot, err := f.Get(ctx, layout.Position{Epoch: epoch, Slot: n})
			if err != nil {
				return 0, err
			} else if slot != nil {
				return slot.Durable, nil
			}
		}
	}
	return 0, nil
}

// endAt reads the slot before end. With stop, it makes sure that what it reads is final.
func (f Folder) endAt(ctx context.Context, from layout.Position, end layout.Slot, stop bool) (End, error) {
	if end == from.Slot {
		return End{Slot: end}, nil
	}
	at := layout.Position{Epoch: from.Epoch, Slot: end - 1}
	slot, err := f.Get(ctx, at)
	if err != nil {
		return End{}, err
	} else if slot == nil || slot.Seal {
		return End{}, f.Missing(at)
	}
	if stop && slot.Grows {
		if err := f.fence(ctx, at); err != nil {
			return End{}, err
		}
		return f.endAt(ctx, from, end, false)
	}
	return End{end, slot.Last()}, nil
}

// Seal stops a stream for good, and returns its end: the lowest seal from p on.
// The result counts only if the manifest's replay point has not passed it, since
// GC may have made the hole that was sealed.
func (f Folder) Seal(ctx context.Context, p layout.Position) (End, error) {
	slots, err := f.list(ctx, p)
	if err != nil {
		return End{}, err
	}
	gap, err := f.checkedGap(ctx, p, slots)
	if err != nil {
		return End{}, err
	}
	// Reach further each round, to get ahead of a writer that is still running.
	far := gap
	for reach := layout.Slot(4); ; reach = min(4*reach, 256) {
		sealed, err := f.seal(ctx, layout.Position{Epoch: p.Epoch, Slot: far})
		if err != nil {
			return End{}, err
		} else if sealed {
			break
		}
		slots[far] = 0
		far += reach
	}
	end, err := f.sealHoles(ctx, p.Epoch, gap, far, slots)
	if err != nil {
		return End{}, err
	}
	return f.confirm(ctx, p, end)
}

// sealHoles seals the empty slots from gap up to the seal at far, a window at a
// time, and returns the first seal.
func (f Folder) sealHoles(ctx context.Context, epoch layout.Epoch, gap, far layout.Slot, slots listing) (layout.Slot, error) {
	for ; gap < far; gap += maxAhead {
		sealed := make([]bool, min(far-gap, maxAhead))
		group, ctx := errgroup.WithContext(ctx)
		for i := range sealed {
			if at := (layout.Position{Epoch: epoch, Slot: gap + layout.Slot(i)}); !slots.hasData(at.Slot) {
				group.Go(func() (err error) {
					sealed[i], err = f.seal(ctx, at)
					return err
				})
			}
		}
		if err := group.Wait(); err != nil {
			return 0, err
		}
		if i := slices.Index(sealed, true); i >= 0 {
			return gap + layout.Slot(i), nil
		}
	}
	return far, nil
}

// confirm checks once more that the seal at end did not fill a durable slot, and stops the
// slot before it from growing.
func (f Folder) confirm(ctx context.Context, p layout.Position, end layout.Slot) (found End, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		found, err = f.endAt(ctx, p, end, true)
		return err
	})
	group.Go(func() error {
		at := layout.Position{Epoch: p.Epoch, Slot: end}
		slots, err := f.list(ctx, at)
		if err == nil {
			delete(slots, end)
			_, err = f.checkedGap(ctx, at, slots)
		}
		return err
	})
	return found, group.Wait()
}

// seal makes sure that p is taken, and reports whether by a seal.
func (f Folder) seal(ctx context.Context, p layout.Position) (bool, error) {
	data, err := finish(begin(nil, frame.Slot, ""), &Header{Database: f.Database, Epoch: p.Epoch, Slot: p.Slot, Seal: true}, 0, mark{}, nil, "")
	if err != nil {
		return false, err
	}
	_, err = f.Store.Put(ctx, f.Database.Slot(p), data, objstore.Condition{Absent: true})
	if !errors.Is(err, objstore.ErrCondition) {
		return err == nil, err
	}
	slot, err := f.Get(ctx, p)
	if err == nil && slot == nil {
		err = f.Missing(p)
	}
	return err == nil && slot.Seal, err
}
