package rowcache

import (
	"sync"

	"github.com/slatekv/slatekv/internal/base/percore"
)

// A shard that is read far more often than it changes is shared: its hits are served under
// the lock of the reader's own stripe, and write nothing that another core reads. Whoever
// would change its rows first ends the sharing, by passing through every stripe's lock. That
// costs a cache miss for each core, so sharing starts only after a streak of hits.
//
// While a shard is shared, the holder of its lock may still count reads. So counts, in the
// index and in the sketch, are loaded and stored atomically.

const (
	// minStreak is the least number of reads that start the sharing.
	minStreak = 16
	// maxUncounted is how many reads a stripe may serve before it tells the shard.
	maxUncounted = 1024
)

// A stripe holds one core's reads of a shared shard, until the shard counts them. It fills
// whole cache lines.
type stripe struct {
	mu sync.Mutex
	// Reads of keys whose counts are already at the maximum need only be totalled.
	hits, touches int32
	n, _          int32
	others        [29]struct{ slot, size int32 }
}

// enter returns the caller's stripe, locked, or nil unless the shard is shared.
func (s *shard) enter() *stripe {
	if !s.shared.Load() {
		return nil
	}
	r := percore.Mine(s.stripes)
	if !r.mu.TryLock() {
		return nil
	}
	if !s.shared.Load() {
		r.mu.Unlock()
		return nil
	}
	return r
}

// leave unlocks a stripe, and has the shard count its reads if it is full.
func (s *shard) leave(r *stripe) {
	full := int(r.n) == len(r.others) || r.hits+r.touches >= maxUncounted
	r.mu.Unlock()
	if full {
		s.mu.Lock()
		s.collect(r)
		s.mu.Unlock()
	}
}

// hit notes a read of the row in slot i.
func (r *stripe) hit(s *shard, i, size int) {
	if s.index.get(i).count() == maxCount || int(r.n) == len(r.others) {
		r.hits++
		return
	}
	r.others[r.n].slot, r.others[r.n].size = int32(i), int32(size)
	r.n++
}

// collect counts a stripe's reads. Their slots are still right, since no row moves until
// every stripe has been collected.
func (s *shard) collect(r *stripe) {
	r.mu.Lock()
	hits, touches, n, others := r.hits, r.touches, r.n, r.others
	r.hits, r.touches, r.n = 0, 0, 0
	r.mu.Unlock()
	for _, each := range others[:n] {
		s.promote(int(each.slot), int(each.size))
	}
	s.countHits(int64(hits + n))
	s.tick(int64(touches) * hitTicks)
}

// served notes a read that took the shard's lock, and would not have had to if it were shared.
func (s *shard) served() {
	s.streak++
	if s.streak < max(minStreak, s.cores) || s.shared.Load() {
		return
	}
	if s.stripes == nil {
		s.stripes = make([]stripe, s.cores)
	}
	s.shared.Store(true)
}

// unshare must come before any change to the rows, to the size of the index or of the
// sketch, and before reading a count that such a change keeps.
func (s *shard) unshare() {
	s.streak = 0
	if s.shared.Load() {
		s.shared.Store(false)
		s.collectAll()
	}
}

func (s *shard) collectAll() {
	for i := range s.stripes {
		s.collect(&s.stripes[i])
	}
}
