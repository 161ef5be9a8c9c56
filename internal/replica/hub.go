package replica

import (
	"bytes"
	"slices"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/wal"
)

// recentBytes bounds the slots that are kept in memory for feeds.
const recentBytes = 16 << 20

// A Hub passes durable slots from a writer or a follower to the feeds in its
// process, so that a feed that keeps up reads nothing from the store. The zero
// value is ready, and keeps nothing while there is no feed.
type Hub struct {
	mu     sync.Mutex
	feeds  int
	end    layout.Position // every slot before this is durable
	last   kv.Seq          // no batch in those slots is later than this
	recent []*wal.Slot
	bytes  int
}

// Reach records that every slot before p is durable, with batches up to last.
func (h *Hub) Reach(p layout.Position, last kv.Seq) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.end.Before(p) {
		h.end, h.last = p, last
	}
}

// skipTo moves p past the slots that are known to hold no batch after seq.
func (h *Hub) skipTo(p layout.Position, seq kv.Seq) layout.Position {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.last <= seq && p.Before(h.end) {
		return h.end
	}
	for _, slot := range slices.Backward(h.recent) {
		if slot.First <= seq+1 && p.Before(slot.Position()) {
			return slot.Position()
		}
	}
	return p
}

// Publish offers the next durable slot.
func (h *Hub) Publish(slot *wal.Slot) { h.publish(&slot.Header, func() *wal.Slot { return slot }) }

// PublishStored is like Publish for a slot in its stored form, which it copies.
func (h *Hub) PublishStored(header *wal.Header, data []byte) {
	h.publish(header, func() *wal.Slot {
		slot, _ := wal.Decode(header.Database.Slot(header.Position()), bytes.Clone(data))
		return slot // if nil, feeds read the stored slot and report what is wrong
	})
}

func (h *Hub) publish(header *wal.Header, decode func() *wal.Slot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end, h.last = layout.Position{Epoch: header.Epoch, Slot: header.Slot + 1}, header.Last()
	if h.feeds == 0 {
		return
	}
	if slot := decode(); slot != nil {
		h.recent, h.bytes = append(h.recent, slot), h.bytes+slot.Size()
	}
	for len(h.recent) > 1024 || h.bytes > recentBytes {
		h.bytes -= h.recent[0].Size()
		h.recent[0], h.recent = nil, h.recent[1:]
	}
}

// Find returns the slot at p if it is in memory, and where the durable slots end.
func (h *Hub) Find(p layout.Position) (*wal.Slot, layout.Position) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for i := len(h.recent) - 1; i >= 0 && !h.recent[i].Position().Before(p); i-- {
		if h.recent[i].Position() == p {
			return h.recent[i], h.end
		}
	}
	return nil, h.end
}

// Count adds to the number of those who want slots kept.
func (h *Hub) Count(feeds int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.feeds += feeds
	if h.feeds == 0 {
		h.recent, h.bytes = nil, 0
	}
}
