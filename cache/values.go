package cache

import (
	"bytes"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/slatekv/slatekv/internal/base/meter"
)

const (
	valueOverhead = 160 // otter's bookkeeping for one entry
	heapFactor    = 2   // the collector lets the heap grow to twice what is live
	// A full tier takes one in this many of the values that it has not seen lately,
	// and so notices a loop that is longer than its memory.
	luckyValue = 64
)

// A valueTier holds large values on the Go heap, so that a read can borrow one.
type valueTier struct {
	store        atomic.Pointer[valueStore] // made on first use
	limit, bytes atomic.Int64
	hits, misses meter.Counter

	mu           sync.Mutex
	closed       bool
	obsolete     map[[16]byte]bool // objects whose values await a sweep
	obsoleteSize int64             // at most this many bytes
}

type valueStore struct {
	*otter.Cache[place, []byte]
	askedAbout recall
}

func valueCharge(size int) int64 { return heapFactor * int64(size+valueOverhead) }

// Value returns the value that was kept for offset off, or nil. It must not be
// changed, and stays valid for as long as the caller holds it.
func (o *Object) Value(off int64) []byte {
	if o.kept.Load() == 0 {
		return nil
	}
	t := &o.cache.blocks.values
	if s := t.store.Load(); s != nil {
		if value, ok := s.GetIfPresent(place{o.id.Key, off}); ok {
			t.hits.Add(1)
			return value
		}
	}
	t.misses.Add(1)
	return nil
}

// HasRoom reports whether the RAM tier could keep a value of this size and evict nothing.
func (o *Object) HasRoom(size int) bool {
	if o.cache == nil {
		return false
	}
	t := &o.cache.blocks.values
	return t.store.Load() == nil || t.bytes.Load()+4*valueCharge(size) <= t.limit.Load()
}

// OfferValue may keep a copy of a large value.
func (o *Object) OfferValue(off int64, value []byte) {
	if o.cache == nil || o.closed.Load() {
		return
	}
	t, at := &o.cache.blocks.values, place{o.id.Key, off}
	s := t.open(o.cache.split.ram)
	if s == nil || !o.wantsValue(s, at, len(value)) {
		return
	}
	o.cache.blocks.noteOffer(at)
	if valueCharge(len(value)) <= min(t.limit.Load()/2, math.MaxUint32) {
		value = bytes.Clone(value)
		o.kept.Add(valueCharge(cap(value)))
		t.bytes.Add(valueCharge(cap(value)))
		s.Set(at, value)
	}
	o.cache.offered(valueCharge(len(value)))
}

// wantsValue reports whether a value is worth a copy. One from a local store is cheap to
// read again, so it takes only spare room, and only the second time. One from the disk
// tier must have been read lately.
func (o *Object) wantsValue(s *valueStore, at place, size int) bool {
	if o.local {
		return o.HasRoom(size) && s.askedAbout.note(at)
	}
	limit := o.cache.blocks.values.limit.Load()
	return o.file == nil || o.HasRoom(size) || s.askedAbout[:recallFor(limit)].note(at) || rand.N(luckyValue) == 0
}

// open returns the store, or nil once the tier is closed.
func (t *valueTier) open(ram int64) *valueStore {
	if s := t.store.Load(); s != nil {
		return s
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.store.Load() == nil && !t.closed {
		t.store.Store(&valueStore{
			Cache: otter.Must(&otter.Options[place, []byte]{
				MaximumWeight:    uint64(max(t.limit.Load(), 1)),
				Weigher:          func(_ place, value []byte) uint32 { return uint32(valueCharge(cap(value))) },
				OnAtomicDeletion: func(e otter.DeletionEvent[place, []byte]) { t.bytes.Add(-valueCharge(cap(e.Value))) },
				Executor:         func(task func()) { task() }, // so that otter starts no goroutine
			}),
			askedAbout: make(recall, recallFor(ram)),
		})
	}
	return t.store.Load()
}

func (t *valueTier) setLimit(limit int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.store.Load(); t.limit.Swap(limit) != limit && s != nil {
		s.SetMaximum(uint64(limit))
	}
}

// forget drops the values of an object that has kept size bytes. That takes a pass
// over every value, so it waits until enough of them may be obsolete.
func (t *valueTier) forget(table [16]byte, size int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.store.Load()
	if s == nil || size == 0 {
		return
	}
	if t.obsolete == nil {
		t.obsolete = map[[16]byte]bool{}
	}
	t.obsolete[table] = true
	t.obsoleteSize += size
	if t.obsoleteSize < t.bytes.Load()/16 {
		return
	}
	for key := range s.Keys() {
		if t.obsolete[key.table] {
			s.Invalidate(key)
		}
	}
	t.obsolete, t.obsoleteSize = nil, 0
}

func (t *valueTier) stats() Tier {
	tier := Tier{Hits: t.hits.Load(), Misses: t.misses.Load()}
	if t.store.Load() != nil {
		tier.Bytes = t.bytes.Load()
	}
	return tier
}

func (t *valueTier) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.store.Store(nil)
}
