// Package rowcache keeps the most often read rows of many databases in memory
// that Go's collector never scans.
//
// A [Pool] is split by key hash into shards. Each shard is a log of rows, an
// index that also counts the reads of each row, and a sketch that counts the
// reads of keys that are not cached. Room is made at the old end of the log:
// rarely read rows are dropped and the others are copied to the new end, so rows
// of any size share the memory without fragmenting it.
package rowcache

import (
	"math/bits"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/percore"
)

const (
	shardTarget = 16 << 20 // large enough that part-filled pages waste little
	shardMax    = 1 << 30  // keeps a log well within 31 bits of position
	manyShards  = 64
	// With many cores, shards are made smaller so that misses seldom meet in one.
	shardsPerCore = 4
	shardMin      = 8 << 20
	minPage       = 256
	// sketchBudget is the largest budget that the first sketches grow with, so that a
	// huge one costs little until it fills.
	sketchBudget = 8 << 30
)

// A Pool is the memory that the rows of several databases share.
type Pool struct {
	shards  []shard
	lastID  atomic.Uint64
	offered func(bytes int64)
}

// Stats counts a pool's lookups and all the memory that it holds.
type Stats struct{ Hits, Misses, Bytes int64 }

// New returns an empty pool of at most budget bytes, with shards to suit its usual size.
// As rows are offered to it, the pool reports their size to offered, in batches and with
// no lock held, so that the owner can reconsider the limit.
func New(budget, usual int64, offered func(bytes int64)) *Pool {
	cores := percore.Stripes()
	contended := min(usual/shardMin, shardsPerCore*int64(cores))
	n := floorPow2(max(min(usual/shardTarget, manyShards), contended, 2*(budget/shardMax)+1))
	each := budget / n
	page := floorPow2(min(max(each/32, minPage), offheap.Min))
	p := &Pool{shards: make([]shard, n), offered: offered}
	for i := range p.shards {
		s := &p.shards[i]
		s.number, s.limit, s.cores = i, each, cores
		s.log.shift = uint(bits.TrailingZeros64(uint64(page)))
		s.minSketch = int(floorPow2(min(usual, sketchBudget) / n / 4096))
	}
	return p
}

func floorPow2(n int64) int64 { return 1 << (bits.Len64(uint64(max(n, 1))) - 1) }

// SetLimit evicts rows until the pool fits in limit, which must not exceed its budget.
func (p *Pool) SetLimit(limit int64) {
	for i := range p.shards {
		s := &p.shards[i]
		s.mu.Lock()
		s.limit = limit / int64(len(p.shards))
		s.trim()
		s.mu.Unlock()
	}
}

// Stats returns the totals over all shards.
func (p *Pool) Stats() (total Stats) {
	for i := range p.shards {
		s := &p.shards[i]
		s.mu.Lock()
		s.collectAll()
		total.Hits += s.hits
		total.Misses += s.misses
		total.Bytes += s.size()
		s.mu.Unlock()
	}
	return total
}

// Close frees the pool's memory. From then on every lookup misses.
func (p *Pool) Close() {
	for i := range p.shards {
		s := &p.shards[i]
		s.mu.Lock()
		s.unshare()
		s.closed, s.limit = true, 0
		s.log.release()
		s.index.slots.free()
		s.sketch.words.free()
		s.index, s.sketch, s.owners, s.byCount = index{}, sketch{}, nil, [maxCount + 1]int64{}
		s.dead, s.orphaned = 0, 0
		s.mu.Unlock()
	}
}
