package wal

import (
	"context"
	"errors"
	"iter"
	"math"
	"sync"

	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	// NoEnd stands for the end of a stream that is still open.
	NoEnd = layout.Slot(math.MaxUint64)

	maxAhead      = 64
	maxAheadBytes = 32 << 20
)

// ErrSealed ends the reading of an open stream that has been sealed. Only the
// manifest can say what the seal means.
var ErrSealed = errors.New("the stream is sealed")

type fetch struct {
	done chan struct{}
	slot *Slot
	err  error
}

// Read yields the loaded data slots from c up to end, fetching many at once: ahead at
// first, then more for as long as it finds slots. With NoEnd it stops at the
// first slot that is not there yet. A slot that should be there and is not gives
// [Folder.Missing].
//
// A slot that grows may come in two parts. It is complete once a later slot is yielded.
func (f Folder) Read(ctx context.Context, c Cursor, end End, ahead int) iter.Seq2[*Slot, error] {
	return func(yield func(*Slot, error) bool) {
		var previous *Slot
		for slot, err := range f.fetchAll(ctx, c, end.Slot, ahead) {
			if err == nil && end.Slot == NoEnd && previous != nil && previous.Grows && slot.First != previous.Last()+1 {
				// It may have grown between the two fetches.
				rest, err := f.getRequired(ctx, previous.Next())
				if (err != nil || rest.Batches > 0) && !yield(rest, err) || err != nil {
					return
				}
			}
			if err == nil && slot.Slot+1 == end.Slot {
				slot, err = slot.cut(end)
			}
			if (err != nil || slot.Batches > 0) && !yield(slot, err) || err != nil {
				return
			}
			previous = slot
		}
	}
}

// cut drops the batches of a loaded slot that lie beyond the end, as those after a checkpoint or a
// past moment do.
func (s *Slot) cut(end End) (*Slot, error) {
	if err := end.Check(s); err != nil {
		return nil, err
	}
	if s.First <= end.Last && end.Last < s.Last() {
		s.Batches = uint32(end.Last - s.First + 1)
		s.loaded = s.loaded[:s.Batches]
	}
	return s, nil
}

func (f Folder) fetchAll(ctx context.Context, c Cursor, end layout.Slot, ahead int) iter.Seq2[*Slot, error] {
	cursor := func(slot layout.Slot) Cursor {
		if slot == c.Slot {
			return c
		}
		return Cursor{Position: layout.Position{Epoch: c.Epoch, Slot: slot}}
	}
	return func(yield func(*Slot, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var fetching sync.WaitGroup
		defer fetching.Wait()
		defer cancel()

		var queue []*fetch
		largest := 1
		if f.Store.Traits().Appends {
			largest = fullSlot // the first slots may be small, but most are full
		}
		for n := c.Slot; n < end; n++ {
			for len(queue) < max(min(ahead, maxAhead, maxAheadBytes/largest), 1) && n+layout.Slot(len(queue)) < end {
				next, at := &fetch{done: make(chan struct{})}, cursor(n+layout.Slot(len(queue)))
				fetching.Go(func() {
					defer close(next.done)
					next.slot, next.err = f.getLoaded(ctx, at)
				})
				queue = append(queue, next)
			}
			<-queue[0].done
			slot, err := queue[0].slot, queue[0].err
			queue = queue[1:]
			if err == nil && (slot == nil || slot.Seal) {
				slot, err = f.absent(ctx, cursor(n), slot != nil, end != NoEnd, queue)
			}
			if slot == nil && err == nil || !yield(slot, err) || err != nil {
				return
			}
			largest, ahead = max(largest, slot.Size()), ahead+1
		}
	}
}

// absent decides what it means that p had no data when it was fetched.
func (f Folder) absent(ctx context.Context, p Cursor, sealed, required bool, later []*fetch) (*Slot, error) {
	if sealed && !required {
		return nil, ErrSealed
	}
	for _, each := range later {
		if required {
			break
		}
		<-each.done
		required = each.slot != nil && each.slot.Durable > p.Slot
	}
	if !required {
		return nil, nil
	}
	return f.getRequired(ctx, p) // it may have landed between the two fetches
}

func (f Folder) getRequired(ctx context.Context, c Cursor) (*Slot, error) {
	slot, err := f.getLoaded(ctx, c)
	if err == nil && (slot == nil || slot.Seal) {
		return nil, f.Missing(c.Position)
	}
	return slot, err
}

// Top returns the highest slot that a listing from p on shows, or else p's own.
// The listing may stop short if the replay point has since moved beyond what it
// [Folder.Covers], because GC may have emptied the slots between.
func (f Folder) Top(ctx context.Context, p layout.Position) (layout.Slot, error) {
	slots, err := f.list(ctx, p)
	for slot := range slots {
		p.Slot = max(p.Slot, slot)
	}
	return p.Slot, err
}
