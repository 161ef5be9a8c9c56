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
	end    Mark
	recent []*wal.Slot
	bytes  int
}

// A Mark says how far the WAL is durable.
type Mark struct {
	At      layout.Position // every slot before this is
	Last    kv.Seq          // no batch that is counted here is later than this
	Partial bool            // so is a part of the slot At, which may still grow
}

// Beyond reports whether m covers more than the slots before p and the batches up to seq.
func (m Mark) Beyond(p layout.Position, seq kv.Seq) bool {
	return p.Before(m.At) || p == m.At && m.Partial && seq < m.Last
}

// Reach records that the WAL is durable up to m.
func (h *Hub) Reach(m Mark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if m.Beyond(h.end.At, h.end.Last) {
		h.end = m
	}
}

// skipTo moves p past the slots that are known to hold no batch after seq.
func (h *Hub) skipTo(p layout.Position, seq kv.Seq) layout.Position {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.end.Last <= seq && p.Before(h.end.At) {
		return h.end.At
	}
	for _, slot := range slices.Backward(h.recent) {
		if slot.First <= seq+1 && p.Before(slot.Position()) {
			return slot.Position()
		}
	}
	return p
}

// Publish offers the next durable slot, or the next records of one.
func (h *Hub) Publish(slot *wal.Slot) {
	h.publish(&slot.Header, slot.Grows, func() *wal.Slot { return slot })
}

// PublishStored is like Publish for a slot in its stored form, which it copies.
func (h *Hub) PublishStored(header *wal.Header, data []byte) {
	h.publish(header, wal.HasRecords(data), func() *wal.Slot {
		slot, _ := wal.Decode(header.Database.Slot(header.Position()), bytes.Clone(data))
		return slot // if nil, feeds read the stored slot and report what is wrong
	})
}

func (h *Hub) publish(header *wal.Header, grows bool, decode func() *wal.Slot) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.end = Mark{header.Position(), header.Last(), grows}
	if !grows {
		h.end.At.Slot++
	}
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

// Find returns what is next for somebody who has read up to p and up to batch seq, if that is
// in memory. It also returns how far the WAL is durable.
func (h *Hub) Find(p layout.Position, seq kv.Seq) (*wal.Slot, Mark) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, slot := range slices.Backward(h.recent) {
		if slot.Position().Before(p) || slot.Last() <= seq {
			break
		}
		if slot.First <= seq+1 || slot.Position() == p && slot.Offset == 0 {
			return slot, h.end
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
