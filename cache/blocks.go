package cache

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"github.com/maypok86/otter/v2"

	"github.com/slatekv/slatekv/internal/base/meter"
)

const (
	blockOverhead = 160 // otter's bookkeeping for one entry
	heapFactor    = 2   // the collector lets the heap grow to twice what is live
	typicalBlock  = heapFactor * (4 << 10)
	maxRecall     = 1 << 20
	// A full tier takes one in this many of the blocks that it has not seen lately,
	// and so notices a loop that is longer than its memory.
	luckyBlock = 64
)

type blockKey struct {
	table [16]byte
	off   int64
}

// A blockTier holds decoded blocks on the Go heap.
type blockTier struct {
	store        atomic.Pointer[blockStore] // made on first use
	limit, bytes atomic.Int64
	hits, misses meter.Counter
	nearMisses   atomic.Int64 // misses that would have been hits if blocks had all the RAM

	mu           sync.Mutex
	closed       bool
	obsolete     map[[16]byte]bool // tables whose blocks await a sweep
	obsoleteSize int64             // at most this many bytes
}

type blockStore struct {
	*otter.Cache[blockKey, []byte]
	askedAbout, offered recall
}

// A recall remembers roughly as many recent blocks as it is long.
type recall []atomic.Uint32

// note remembers a block, and reports whether it was already remembered.
func (r recall) note(key blockKey) bool {
	h := (binary.LittleEndian.Uint64(key.table[:]) + uint64(key.off)) * 0x9e3779b97f4a7c15
	return r[h>>32*uint64(len(r))>>32].Swap(uint32(h>>16)) == uint32(h>>16)
}

func recallFor(bytes int64) int { return int(min(bytes/typicalBlock+1, maxRecall)) }

func blockCharge(block []byte) int64 { return heapFactor * int64(cap(block)+blockOverhead) }

// Block returns the block that was kept for offset off, or nil. It must not be
// changed, and stays valid for as long as the caller holds it.
func (o *Object) Block(off int64) []byte {
	if o.cache == nil || o.local && o.kept.Load() == 0 {
		return nil
	}
	t := &o.cache.blocks
	if s := t.store.Load(); s != nil {
		if block, ok := s.GetIfPresent(blockKey{o.id.Key, off}); ok {
			t.hits.Add(1)
			return block
		}
	}
	t.misses.Add(1)
	return nil
}

// WantsBlock reports whether the block at off is worth allocating for KeepBlock.
// It declines most blocks that are cheap to read again, and all of a local store.
func (o *Object) WantsBlock(off int64) bool {
	if o.cache == nil || o.local {
		return false
	}
	t := &o.cache.blocks
	s, limit := t.store.Load(), t.limit.Load()
	if o.file == nil || s == nil || o.HasRoom(0) {
		return true
	}
	return s.askedAbout[:recallFor(limit)].note(blockKey{o.id.Key, off}) || rand.N(luckyBlock) == 0
}

// WantsValue is like WantsBlock for a large value. One from a local store is cheap to read
// again, so it takes only spare room, and only the second time.
func (o *Object) WantsValue(off int64, size int) bool {
	if o.cache == nil || !o.local {
		return o.HasRoom(size) || o.WantsBlock(off)
	}
	s := o.cache.blocks.open(o.cache.split.ram)
	return s != nil && o.HasRoom(size) && s.askedAbout.note(blockKey{o.id.Key, off})
}

// HasRoom reports whether the RAM tier could keep a block of this size and evict
// nothing.
func (o *Object) HasRoom(size int) bool {
	if o.cache == nil {
		return false
	}
	t := &o.cache.blocks
	return t.store.Load() == nil || t.bytes.Load()+4*max(typicalBlock, heapFactor*int64(size)) <= t.limit.Load()
}

// KeepBlock offers a decoded block, which nobody may change afterwards. It is
// charged by capacity, so it should not be part of a larger buffer.
func (o *Object) KeepBlock(off int64, block []byte) {
	if o.cache == nil || o.closed.Load() {
		return
	}
	t, charge := &o.cache.blocks, blockCharge(block)
	s, key := t.open(o.cache.split.ram), blockKey{o.id.Key, off}
	if s == nil {
		return
	}
	if s.offered.note(key) {
		t.nearMisses.Add(1)
	}
	if charge <= min(t.limit.Load()/2, math.MaxUint32) {
		o.kept.Add(charge)
		t.bytes.Add(charge)
		s.Set(key, block)
	}
	o.cache.offered(charge)
}

// open returns the store, or nil once the tier is closed.
func (t *blockTier) open(ram int64) *blockStore {
	if s := t.store.Load(); s != nil {
		return s
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.store.Load() == nil && !t.closed {
		t.store.Store(&blockStore{
			Cache: otter.Must(&otter.Options[blockKey, []byte]{
				MaximumWeight:    uint64(max(t.limit.Load(), 1)),
				Weigher:          func(_ blockKey, block []byte) uint32 { return uint32(blockCharge(block)) },
				OnAtomicDeletion: func(e otter.DeletionEvent[blockKey, []byte]) { t.bytes.Add(-blockCharge(e.Value)) },
				Executor:         func(task func()) { task() }, // so that otter starts no goroutine
			}),
			askedAbout: make(recall, recallFor(ram)),
			offered:    make(recall, recallFor(ram)),
		})
	}
	return t.store.Load()
}

func (t *blockTier) setLimit(limit int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := t.store.Load(); t.limit.Swap(limit) != limit && s != nil {
		s.SetMaximum(uint64(limit))
	}
}

// forget drops the blocks of a table that has kept size bytes. That takes a pass
// over every block, so it waits until enough of them may be obsolete.
func (t *blockTier) forget(table [16]byte, size int64) {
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

func (t *blockTier) stats() Tier {
	tier := Tier{Hits: t.hits.Load(), Misses: t.misses.Load()}
	if t.store.Load() != nil {
		tier.Bytes = t.bytes.Load()
	}
	return tier
}

func (t *blockTier) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	t.store.Store(nil)
}
