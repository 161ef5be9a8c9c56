package objstore

import (
	"context"
	"errors"
	"math/bits"
	"slices"
	"sync"
	"time"
)

const (
	maxHedgedRead = 1 << 20
	// hedgePercentile of recent requests finish before a hedge would be sent.
	hedgePercentile = 95
	// A hedge costs hedgeCost in credit, and each request earns one, up to maxCredit.
	// That caps the extra requests when the whole store slows down.
	hedgeCost, maxCredit = 12, 120
	// minHedgeDelay keeps hedges away from delays that are the scheduler's doing.
	minHedgeDelay = 5 * time.Millisecond
)

// A hedger learns how long one kind of request takes, by size, and rations hedges.
type hedger struct {
	mu     sync.Mutex
	credit int
	bySize [16]*latencies // up to 4 KiB, then doubling
}

type latencies struct {
	recent [256]time.Duration
	count  int
	slow   time.Duration // zero until enough is known
}

func (h *hedger) class(size int) *latencies {
	i := min(bits.Len(uint(size>>12)), len(h.bySize)-1)
	if h.bySize[i] == nil {
		h.bySize[i] = new(latencies)
	}
	return h.bySize[i]
}

// delay returns how long a request may take before it gets a hedge, or zero for never.
func (h *hedger) delay(size int) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit = min(h.credit+1, maxCredit)
	return h.class(size).slow
}

func (h *hedger) observe(size int, took time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := h.class(size)
	l.recent[l.count%len(l.recent)] = took
	l.count++
	if l.count%16 == 0 {
		all := l.recent
		sorted := all[:min(l.count, len(all))]
		slices.Sort(sorted)
		// The margin spares a store whose every request takes the same time.
		l.slow = max(sorted[(len(sorted)-1)*hedgePercentile/100]+100*time.Microsecond, minHedgeDelay)
	}
}

// spend takes the credit for one hedge, if there is enough and allow agrees.
func (h *hedger) spend(allow func() bool) bool {
	h.mu.Lock()
	enough := h.credit >= hedgeCost
	h.mu.Unlock()
	if !enough || allow != nil && !allow() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit -= hedgeCost
	return true
}

// hedged sends r, and a hedge if that is slow. It returns the better outcome.
func hedged[T any](ctx context.Context, w *watchdog, r request[T]) (v T, err error) {
	if delay := r.hedger.delay(r.size); delay > 0 {
		v, err = race(ctx, w, r, delay)
	} else {
		v, err = r.send(ctx, false)
	}
	if answered(err) {
		r.hedger.observe(r.size, w.age())
	}
	return v, err
}

type outcome[T any] struct {
	v   T
	err error
}

// race waits for both requests, unless the loser is a small read. Cancelling
// that would close its connection, so it is left to finish into its own buffer.
func race[T any](ctx context.Context, w *watchdog, r request[T], delay time.Duration) (T, error) {
	c := w.client
	smallRead := func() bool { return r.op != opPut && w.bodySize() <= smallBody }
	sending, cancel := context.WithCancel(context.WithoutCancel(ctx))
	outcomes := make(chan outcome[T], 2)
	send := func(apart bool) {
		v, err := r.send(sending, apart)
		outcomes <- outcome[T]{v, err}
	}
	go send(smallRead())

	var place permit // the hedge's, held until both have ended
	best := outcome[T]{err: errNoPermit}
	slow := time.NewTimer(delay)
	defer slow.Stop()
	var grace <-chan time.Time
	for running, ended := 1, ctx.Done(); running > 0; {
		select {
		case <-ended:
			ended = nil
			cancel()
		case <-grace:
			cancel()
		case <-slow.C:
			var ok bool
			if place, ok = admitHedge(ctx, w, r); ok {
				running++
				go send(true)
			}
		case o := <-outcomes:
			running--
			if best.err != nil && o.err == nil || !answered(best.err) {
				best = o
			}
			switch {
			case running == 0 || !answered(o.err):
			case errors.Is(o.err, ErrCondition):
				// That may be the other's doing, so it gets a moment to report its success.
				grace = time.After(delay)
			case smallRead():
				c.stragglers.adopt(cancel, func() {
					<-outcomes
					place.leave()
				})
				return best.v, best.err
			default:
				cancel()
			}
		}
	}
	cancel()
	place.leave()
	return best.v, best.err
}

// admitHedge takes a place for a second copy of r, unless that is not worth sending.
func admitHedge[T any](ctx context.Context, w *watchdog, r request[T]) (permit, bool) {
	c := w.client
	if ctx.Err() != nil || c.congested() || w.announced.Load() > maxHedgedRead {
		return permit{}, false
	}
	place, ok := c.lanes[r.op].tryEnter()
	if !ok {
		return permit{}, false
	}
	if !r.hedger.spend(r.allow) {
		place.leave()
		return permit{}, false
	}
	c.meter.hedges.Add(1)
	return place, true
}

// stragglers owns the requests that are still running after their calls have returned.
type stragglers struct {
	mu      sync.Mutex
	closing context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
}

// adopt gives a request firstTimeout to end, which wait waits for.
func (l *stragglers) adopt(cancel context.CancelFunc, wait func()) {
	finish := func() {
		ctx, done := context.WithTimeout(l.closing, firstTimeout)
		defer done()
		context.AfterFunc(ctx, cancel)
		wait()
	}
	l.mu.Lock()
	closed := l.closing.Err() != nil
	if !closed {
		l.running.Go(finish)
	}
	l.mu.Unlock()
	if closed {
		finish()
	}
}

// close cancels the requests and waits for them.
func (l *stragglers) close() {
	l.mu.Lock()
	l.stop()
	l.mu.Unlock()
	l.running.Wait()
}
