package table

import (
	"context"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Misses counts the requests for blocks that point reads have had to wait for, unless those
// reads asked to leave the cache alone.
type Misses struct {
	count atomic.Int64
	grown kv.Signal
}

func (m *Misses) note(noFill bool) {
	const wakeEvery = 16
	if !noFill && m.count.Add(1)%wakeEvery == 0 {
		m.grown.Notify()
	}
}

// Load returns the count.
func (m *Misses) Load() int64 { return m.count.Load() }

// Await returns soon after the count has reached n.
func (m *Misses) Await(ctx context.Context, n int64) error {
	for grown := m.grown.Next(); m.Load() < n; grown = m.grown.Next() {
		select {
		case <-grown:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return ctx.Err()
}
