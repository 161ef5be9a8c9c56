package cache

import (
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/caching/rowcache"
)

const (
	typicalBlock = 4 << 10
	maxRecall    = 1 << 20
)

// A blockTier holds decoded blocks and large values. A block is a row of its pool, under
// the table's space and with its offset for a key.
type blockTier struct {
	pool   *rowcache.Pool
	values valueTier

	offered    func() recall // made on first use
	nearMisses atomic.Int64  // misses that would have been hits if this tier had all the RAM
}

func (t *blockTier) init(ram int64, offered func(int64)) {
	t.pool = rowcache.New(ram, ram/8, offered) // it is often small, and each shard wastes a page
	t.values.limit.Store(ram)
	t.offered = sync.OnceValue(func() recall { return make(recall, recallFor(ram)) })
}

// A place names a block or a value.
type place struct {
	table [16]byte
	off   int64
}

// A recall remembers roughly as many recent places as it is long.
type recall []atomic.Uint32

// note remembers a place, and reports whether it was already remembered.
func (r recall) note(p place) bool {
	h := (binary.LittleEndian.Uint64(p.table[:]) + uint64(p.off)) * 0x9e3779b97f4a7c15
	return r[h>>32*uint64(len(r))>>32].Swap(uint32(h>>16)) == uint32(h>>16)
}

func recallFor(bytes int64) int { return int(min(bytes/typicalBlock+1, maxRecall)) }

func (t *blockTier) noteOffer(p place) {
	if t.offered().note(p) {
		t.nearMisses.Add(1)
	}
}

func blockKey(off int64) (key [8]byte, hash kv.Hash) {
	binary.LittleEndian.PutUint64(key[:], uint64(off))
	return key, kv.HashOf(key[:])
}

// AppendBlock appends to dst the block that was kept for offset off, if there is one.
func (o *Object) AppendBlock(dst []byte, off int64) ([]byte, bool) {
	key, hash := blockKey(off)
	row, ok := o.blocks.Load().Get(key[:], hash, 0, dst)
	return row.Value, ok
}

// OfferBlock may keep a copy of a decoded block. One that is cheap to read again makes
// no claim on the memory of rows.
func (o *Object) OfferBlock(off int64, block []byte, cheap bool) {
	if o.cache == nil {
		return
	}
	t := &o.cache.blocks
	if o.blocks.Load() == nil {
		o.blocks.CompareAndSwap(nil, t.pool.Space())
	}
	if o.closed.Load() { // Close may have missed the new space
		return
	}
	if !cheap {
		t.noteOffer(place{o.id.Key, off})
	}
	key, hash := blockKey(off)
	o.blocks.Load().Add(key[:], hash, 0, Row{Value: block})
}

// Local reports whether the table is in a store on this machine.
func (o *Object) Local() bool { return o.local }

// setLimit lets blocks and values each use what the other does not, and at least half.
// Together they now use held bytes.
func (t *blockTier) setLimit(limit, held int64) {
	values := t.values.bytes.Load()
	t.pool.SetLimit(limit - min(values, limit/2))
	t.values.setLimit(max(limit-max(held-values, 0), limit/2))
}

func (t *blockTier) stats() Tier {
	blocks, values := t.pool.Stats(), t.values.stats()
	return Tier{blocks.Hits + values.Hits, blocks.Misses + values.Misses, blocks.Bytes + values.Bytes}
}

func (t *blockTier) close() {
	t.pool.Close()
	t.values.close()
}
