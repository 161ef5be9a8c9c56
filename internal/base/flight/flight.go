// Package flight lets concurrent callers share one attempt at the same work.
//
// The caller that arrives first makes the attempt, on its own goroutine and under its
// own context. The others wait, and share its success or its failure. If it gives up
// because its context has ended, one of them makes a new attempt. That is what
// golang.org/x/sync/singleflight lacks: there, one caller's cancellation fails all.
package flight

import (
	"context"
	"errors"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// An Attempt is one caller's try at work that others may wait for.
type Attempt struct {
	done      chan struct{}
	err       error
	abandoned bool
}

// Start returns an attempt, which its caller must finish.
func Start() *Attempt { return &Attempt{done: make(chan struct{})} }

// Finish gives the outcome to those who wait. ctx is the one that the work ran under.
func (a *Attempt) Finish(ctx context.Context, err error) {
	a.err, a.abandoned = err, err != nil && ctx.Err() != nil
	close(a.done)
}

// A Waiter is one call that may wait for several attempts in turn.
type Waiter struct {
	// Retries is how often it starts again when the attempt of another finds the store
	// unavailable. That attempt may have used up its retries before this call began.
	Retries int
}

// Wait returns the outcome of a, or reports that the caller should start again.
func (w *Waiter) Wait(ctx context.Context, a *Attempt) (again bool, err error) {
	select {
	case <-ctx.Done():
		return false, ctx.Err()
	case <-a.done:
	}
	switch {
	case a.abandoned:
		return true, nil
	case w.Retries > 0 && errors.Is(a.err, kv.ErrUnavailable):
		w.Retries--
		return true, nil
	}
	return false, a.err
}

// A Group runs one attempt at a time. The zero Group is ready for use.
type Group struct {
	mu      sync.Mutex
	running *Attempt
}

// Do returns once satisfied reports true, its own call of work has ended, or an attempt
// that it waited for has failed. It calls satisfied with the group locked.
func (g *Group) Do(ctx context.Context, w Waiter, satisfied func() bool, work func(context.Context) error) error {
	for {
		g.mu.Lock()
		if satisfied() {
			g.mu.Unlock()
			return nil
		}
		other := g.running
		if other == nil {
			g.running = Start()
			g.mu.Unlock()
			return g.run(ctx, work)
		}
		g.mu.Unlock()
		if _, err := w.Wait(ctx, other); err != nil {
			return err
		}
	}
}

func (g *Group) run(ctx context.Context, work func(context.Context) error) (err error) {
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.running.Finish(ctx, err)
		g.running = nil
	}()
	return work(ctx)
}
