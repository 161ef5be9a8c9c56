package quota

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// A lease that is refused takes memory back from those that have been idle for
	// longIdle or, if it holds less than needy, for shortIdle.
	shortIdle, longIdle = time.Second, 30 * time.Second
	needy               = 1 << 20
	// sweepEvery spaces out the searches for idle leases.
	sweepEvery = 100 * time.Millisecond
)

// A Pool lends memory for reading ahead, and never makes anyone wait.
//
// A lease may hold up to twice what the pool has free. So one lease gets two thirds
// of the pool, many get equal parts, and some is left for a newcomer.
type Pool struct {
	// Buffers covers what is read ahead from local files. It is not taken back from
	// an idle cursor, since a scan that gets none is hardly slower.
	Buffers Counter

	limit     int64
	floor     int64 // what a lease may hold even when the pool is empty
	revocable bool

	mu     sync.Mutex
	used   int64
	leases map[*Lease]struct{}
	swept  time.Time
}

// Limit returns the size of the pool.
func (p *Pool) Limit() int64 { return p.limit }

// Free returns how much of the pool is not lent.
func (p *Pool) Free() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.limit - p.used
}

// A Lease is what one reader of a table holds of a pool. Its owner uses the lease,
// and the memory, only between Pin and Unpin.
type Lease struct {
	pool   *Pool
	revoke func()
	held   int64 // under pool.mu

	mu       sync.Mutex
	pinned   bool
	unpinned time.Time
}

// Lease returns an empty lease, which is pinned. While it is not, another goroutine
// may call revoke, which should Return what it can and must not block.
func (p *Pool) Lease(revoke func()) *Lease {
	l := &Lease{pool: p, revoke: revoke, pinned: true}
	if !p.revocable {
		return l
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.leases == nil {
		p.leases = map[*Lease]struct{}{}
	}
	p.leases[l] = struct{}{}
	return l
}

// Pin keeps the lease from being revoked.
func (l *Lease) Pin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pinned = true
}

// Unpin starts a spell of idleness.
func (l *Lease) Unpin() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pinned, l.unpinned = false, time.Now()
}

// Take reserves n more bytes, and reports whether it could.
func (l *Lease) Take(n int) bool {
	if l.take(int64(n)) {
		return true
	}
	others, patience := l.sweep()
	for _, other := range others {
		other.revokeIfIdle(patience)
	}
	return len(others) > 0 && l.take(int64(n))
}

func (l *Lease) take(n int64) bool {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if held := l.held + n; held > p.floor && held > 2*(p.limit-p.used-n) {
		return false
	}
	l.held += n
	p.used += n
	return true
}

// sweep returns the leases to look at, if it is time, and how long they may have been idle.
func (l *Lease) sweep() (leases []*Lease, patience time.Duration) {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.revocable || time.Since(p.swept) < sweepEvery {
		return nil, 0
	}
	p.swept, patience = time.Now(), longIdle
	if l.held < needy {
		patience = shortIdle
	}
	return slices.Collect(maps.Keys(p.leases)), patience
}

func (l *Lease) revokeIfIdle(patience time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.pinned && time.Since(l.unpinned) >= patience {
		l.revoke()
	}
}

// Return gives back bytes from Take.
func (l *Lease) Return(n int) {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	l.held -= int64(n)
	p.used -= int64(n)
}

// Close ends a lease that is pinned and holds nothing.
func (l *Lease) Close() {
	p := l.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.leases, l)
}
