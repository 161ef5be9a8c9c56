package wal

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// margin is how many slots past the highest that it finds a census covers, at the
// least. It is far more than a writer ever has uploading.
const margin = layout.SlotsPerPage / 4

// A listing is the slots of one stream that a listing showed, and their sizes.
type listing map[layout.Slot]int64

func (c listing) hasData(slot layout.Slot) bool {
	size, listed := c[slot]
	return listed && !IsSeal(size)
}

func (c listing) firstGap(from layout.Slot) layout.Slot {
	for c.hasData(from) {
		from++
	}
	return from
}

// add notes the object if it is a slot from first on, and returns that slot or first.
func (c listing) add(attrs objstore.Attrs, first layout.Slot) layout.Slot {
	o, ok := layout.Parse(attrs.Name)
	if !ok || o.Position.Slot < first {
		return first
	}
	c[o.Position.Slot] = attrs.Size
	return o.Position.Slot
}

// Covers reports whether a census whose highest slot is top has surely looked at slot.
func (f Folder) Covers(top, slot layout.Slot) bool {
	if f.Store.Traits().ListsWholeFolders {
		return slot <= top+margin
	}
	return slot/layout.SlotsPerPage <= top/layout.SlotsPerPage
}

// list surveys a stream from p on. It goes a page at a time, so that its cost
// does not grow with the WAL that is retained before p.
func (f Folder) list(ctx context.Context, p layout.Position) (listing, error) {
	if f.Store.Traits().ListsWholeFolders {
		return f.listFolder(ctx, p)
	}
	found, top := listing{}, p.Slot
	for page := p; ; {
		for attrs, err := range f.Store.ListAll(ctx, f.Database.SlotPage(page)) {
			if err != nil {
				return nil, err
			}
			top = max(top, found.add(attrs, p.Slot))
		}
		page.Slot += layout.SlotsPerPage - page.Slot%layout.SlotsPerPage
		if top+margin < page.Slot {
			return found, nil
		}
	}
}

// listFolder is list for a store that cannot list part of a stream. Unless the
// whole stream fits in one page, it asks for each slot by name.
func (f Folder) listFolder(ctx context.Context, p layout.Position) (listing, error) {
	page, err := f.Store.List(ctx, f.Database.Stream(p.Epoch), "")
	if err != nil {
		return nil, err
	} else if page.Next != "" {
		return f.lookUp(ctx, p)
	}
	found := listing{}
	for _, attrs := range page.Objects {
		found.add(attrs, p.Slot)
	}
	return found, nil
}

// lookUp reads the start of every slot from p to margin past the highest that it finds.
func (f Folder) lookUp(ctx context.Context, p layout.Position) (listing, error) {
	var mu sync.Mutex
	found, top := listing{}, p.Slot
	for p.Slot <= top+margin {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(maxAhead)
		for last := top + margin; p.Slot <= last; p.Slot++ {
			at := p
			group.Go(func() error {
				size, err := f.leastSize(ctx, at)
				if errors.Is(err, objstore.ErrNotExist) {
					return nil
				}
				mu.Lock()
				defer mu.Unlock()
				found[at.Slot], top = size, max(top, at.Slot)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// leastSize returns enough of a slot's size to tell whether it is a seal.
func (f Folder) leastSize(ctx context.Context, p layout.Position) (int64, error) {
	name := f.Database.Slot(p)
	err := f.Store.ReadAt(ctx, name, make([]byte, sealSize+1), 0)
	if !errors.Is(err, objstore.ErrShort) {
		return sealSize + 1, err
	}
	object, err := f.Store.Get(ctx, name, "")
	return int64(len(object.Data)), err
}
