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

// Read yields the loaded data slots from p up to end, fetching many at once: ahead at
// first, then more for as long as it finds slots. With NoEnd it stops at the
// first slot that is not there yet. A slot that should be there and is not gives
// [Folder.Missing].
func (f Folder) Read(ctx context.Context, p layout.Position, end layout.Slot, ahead int) iter.Seq2[*Slot, error] {
	return func(yield func(*Slot, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		var fetching sync.WaitGroup
		defer fetching.Wait()
		defer cancel()

		var queue []*fetch
		largest := 1
		for p := p; p.Slot < end; p.Slot++ {
			for len(queue) < max(min(ahead, maxAhead, maxAheadBytes/largest), 1) && p.Slot+layout.Slot(len(queue)) < end {
				next, at := &fetch{done: make(chan struct{})}, layout.Position{Epoch: p.Epoch, Slot: p.Slot + layout.Slot(len(queue))}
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
				slot, err = f.absent(ctx, p, slot != nil, end != NoEnd, queue)
			}
			if slot == nil && err == nil || !yield(slot, err) || err != nil {
				return
			}
			largest, ahead = max(largest, slot.Size()), ahead+1
		}
	}
}

// absent decides what it means that p had no data when it was fetched.
func (f Folder) absent(ctx context.Context, p layout.Position, sealed, required bool, later []*fetch) (*Slot, error) {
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
	slot, err := f.getLoaded(ctx, p) // it may have landed between the two fetches
	if err == nil && (slot == nil || slot.Seal) {
		return nil, f.Missing(p)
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
