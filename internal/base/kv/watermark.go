package kv

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// A Signal wakes every goroutine that waits for something to change. Take the
// channel first and look at the thing second, so that no change is missed.
type Signal struct {
	mu sync.Mutex
	ch chan struct{}
}

// Next returns a channel that the next Notify closes.
func (s *Signal) Next() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Notify wakes the waiters.
func (s *Signal) Notify() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Poke wakes the one goroutine that receives from wake, now or when it next does so. The
// channel has room for one value, so pokes that come together count as one.
func Poke(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// A Watermark is a sequence number that only rises, and signals when it does.
type Watermark struct {
	Signal
	seq atomic.Uint64
}

// Load returns the current mark.
func (w *Watermark) Load() Seq { return Seq(w.seq.Load()) }

// Raise lifts the mark to seq, if that is higher.
func (w *Watermark) Raise(seq Seq) {
	for old := w.seq.Load(); uint64(seq) > old; old = w.seq.Load() {
		if w.seq.CompareAndSwap(old, uint64(seq)) {
			w.Notify()
			return
		}
	}
}

// Sleep waits for d, for wake (which may be nil), or for ctx to end.
func Sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// Cleanup returns a context for tidying up after a call whose own may have ended.
func Cleanup(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
}

// Bind returns a context that also ends with life, and for the same cause.
func Bind(ctx, life context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(life, func() { cancel(context.Cause(life)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}
