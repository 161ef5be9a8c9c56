package cache

import (
	"sync"
	"sync/atomic"
)

const (
	// The limits are reconsidered whenever one step of the RAM budget has been
	// offered to the tiers, so together they overshoot it by about that much.
	steps = 128
	// Rows and blocks can each claim this share, so either can show its worth.
	minShare = 0.01
	// A block miss counts against blocks as this many row hits, so that one pass
	// over a large database does not displace the rows.
	blockMissWeight = 1.0 / 8
)

// A split divides the RAM that metadata leaves between rows and blocks. Each may
// use what the other does not. When both want more, each is entitled to its
// share of recent hits, which settles where a byte earns as much in either.
type split struct {
	ram     int64
	pending atomic.Int64 // bytes offered since the last decision

	mu           sync.Mutex
	blockShare   float64
	rows, blocks Tier // at the last decision

	rowHits, blockHits, blockMisses, nearMisses recent
}

// A recent count fades over a few decisions, since hits and misses come in runs.
type recent float64

func (r *recent) add(n int64) { *r = *r*7/8 + recent(n) }

// offered notes that n bytes were offered to a RAM tier.
func (c *Cache) offered(n int64) {
	s := &c.split
	if s.pending.Add(n) < s.ram/steps {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending.Load() < s.ram/steps {
		return
	}
	s.pending.Store(0)
	rows, blocks := Tier(c.rows.Stats()), c.blocks.stats()
	meta := c.meta.giveWay(s.ram - rows.Bytes - blocks.Bytes - 2*s.ram/steps)
	rowLimit, blockLimit := s.decide(rows, blocks, c.blocks.nearMisses.Swap(0), meta)
	c.rows.SetLimit(rowLimit)
	c.blocks.setLimit(blockLimit, blocks.Bytes)
}

// decide moves the shares by at most one step, and returns the limits.
func (s *split) decide(rows, blocks Tier, nearMisses, meta int64) (rowLimit, blockLimit int64) {
	s.rowHits.add(rows.Hits - s.rows.Hits)
	s.blockHits.add(blocks.Hits - s.blocks.Hits)
	s.blockMisses.add(blocks.Misses - s.blocks.Misses)
	s.nearMisses.add(nearMisses)
	s.rows, s.blocks = rows, blocks

	forBlocks, against := float64(s.blockHits), float64(s.rowHits+blockMissWeight*s.blockMisses)
	if s.nearMisses > s.rowHits { // the rows' memory would earn more as blocks
		forBlocks += float64(s.nearMisses)
	}
	if forBlocks+against > 0 {
		s.blockShare += min(max(forBlocks/(forBlocks+against)-s.blockShare, -1.0/steps), 1.0/steps)
	}
	s.blockShare = min(max(s.blockShare, minShare), 1-minShare)

	left := max(s.ram-meta, 0)
	entitled := int64(s.blockShare * float64(left))
	return left - min(blocks.Bytes, entitled), max(left-rows.Bytes, entitled)
}
