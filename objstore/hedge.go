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
	// hedgePercentile of recent requests finish before a twin would be sent.
	hedgePercentile = 95
	// A twin costs twinCost in credit, and each request earns one, up to maxCredit.
	// That caps the extra requests when the whole store slows down.
	twinCost, maxCredit = 12, 120
	// minHedgeDelay keeps twins away from delays that are the scheduler's doing.
	minHedgeDelay = 5 * time.Millisecond
)

// A hedger learns how long one kind of request takes, by size, and rations twins.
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

// delay returns how long a request may take before it gets a twin, or zero for never.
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
	if l.count++; l.count%16 == 0 {
		all := l.recent
		sorted := all[:min(l.count, len(all))]
		slices.Sort(sorted)
		// The margin spares a store whose every request takes the same time.
		l.slow = max(sorted[(len(sorted)-1)*hedgePercentile/100]+100*time.Microsecond, minHedgeDelay)
	}
}

// spend takes the credit for one twin, if there is enough and allow agrees.
func (h *hedger) spend(allow func() bool) bool {
	h.mu.Lock()
	enough := h.credit >= twinCost
	h.mu.Unlock()
	if !enough || allow != nil && !allow() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit -= twinCost
	return true
}

// hedged sends r, and a twin if that is slow. It returns the better outcome once
// both have ended.
func hedged[T any](ctx context.Context, c *Client, r request[T]) (v T, err error) {
	start := time.Now()
	if delay := r.hedger.delay(r.size); delay > 0 {
		v, err = race(ctx, c, r, delay)
	} else {
		v, err = r.send(ctx, false)
	}
	if answered(err) {
		r.hedger.observe(r.size, time.Since(start))
	}
	return v, err
}

func race[T any](ctx context.Context, c *Client, r request[T], delay time.Duration) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var twin struct {
		done sync.WaitGroup
		v    T
		err  error
	}
	// settle stops the other request once one has an answer. A failed condition may
	// be the other's doing, so that one gets a moment to report its success.
	settle := func(err error) {
		if errors.Is(err, ErrCondition) {
			grace := time.AfterFunc(delay, cancel)
			context.AfterFunc(ctx, func() { grace.Stop() })
		} else if answered(err) {
			cancel()
		}
	}
	twin.err = errNoPlace
	twin.done.Add(1)
	timer := time.AfterFunc(delay, func() {
		defer twin.done.Done()
		place, ok := c.lanes[r.op].tryEnter()
		if !ok {
			return
		}
		defer place.leave()
		if ctx.Err() == nil && r.hedger.spend(r.allow) {
			c.meter.hedges.Add(1)
			twin.v, twin.err = r.send(ctx, true)
			settle(twin.err)
		}
	})
	v, err := r.send(ctx, false)
	if timer.Stop() {
		return v, err
	}
	settle(err)
	twin.done.Wait()
	if err != nil && twin.err == nil || !answered(err) && answered(twin.err) {
		return twin.v, twin.err
	}
	return v, err
}
