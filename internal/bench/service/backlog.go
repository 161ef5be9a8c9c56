package service

import (
	"context"
	"sync"
)

// A span is the requests of a step from one index up to another.
type span struct{ first, end int64 }

// A backlog is the requests that have been accepted, and that no worker has taken.
// It has no limit, so slow workers never hold up accepting.
type backlog struct {
	total int64 // that there will ever be

	mu      sync.Mutex
	waiting span
	grew    chan struct{} // closed, and replaced, each time
}

func newBacklog(total int64) *backlog { return &backlog{total: total, grew: make(chan struct{})} }

// extend adds the requests up to end.
func (b *backlog) extend(end int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	close(b.grew)
	b.waiting.end, b.grew = end, make(chan struct{})
}

// take waits for up to limit requests. Its span is empty once all have been taken.
func (b *backlog) take(ctx context.Context, limit int64) (span, error) {
	for {
		b.mu.Lock()
		taken, grew := span{b.waiting.first, min(b.waiting.first+limit, b.waiting.end)}, b.grew
		b.waiting.first = taken.end
		b.mu.Unlock()
		if taken.first < taken.end || taken.end == b.total {
			return taken, nil
		}
		select {
		case <-grew:
		case <-ctx.Done():
			return span{}, ctx.Err()
		}
	}
}
