package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

const (
	firstPause, longestPause = 20 * time.Millisecond, time.Second
	// firstTimeout is how long an attempt waits for a reply. It doubles each time it passes.
	firstTimeout = 3 * time.Second
	// slowestRate, in bytes a second, is the slowest transfer that is given time to finish.
	slowestRate = 128 << 10
	// lockedPatience is how many times its patience a call waits for one name
	// while the store answers for others. MinIO locks a name from the first byte of
	// a conditional write, and takes 30 seconds to drop a sender that has frozen.
	lockedPatience = 8
)

var (
	errTimeout = fmt.Errorf("%w: the store did not answer in time", ErrUnavailable)
	errNoPlace = fmt.Errorf("%w: the store answers none of the requests in flight", ErrUnavailable)
)

func retryable(err error) bool { return err != nil && errors.Is(err, ErrUnavailable) }

func transferTime(size int64) time.Duration {
	return time.Duration(size>>10) * (time.Second / (slowestRate >> 10))
}

// call sends r until the store answers, patience runs out or ctx ends.
func call[T any](ctx context.Context, c *Client, r request[T]) (T, error) {
	var none T
	left, pause, timeout := c.patience, firstPause, firstTimeout
	var locked time.Duration
	var failure error
	for tries := 1; ; tries++ {
		began, allowed := time.Now(), min(timeout, max(left, min(c.patience, time.Second)))
		v, err := attempt(ctx, c, r, allowed, failure)
		failure = err
		if err != nil && ctx.Err() != nil && (retryable(err) || errors.Is(err, context.Canceled)) {
			err = ctx.Err()
		}
		if !retryable(err) || errors.Is(err, errNoPlace) || errors.Is(err, ErrFull) {
			return v, c.named(r.op, r.name, err)
		}
		// Time spent queued or frozen is not the store's fault, and a large body
		// gets its first retries however long it takes to send.
		body := transferTime(int64(r.size))
		took, wait := min(time.Since(began), allowed+body), jitter(pause)
		if tries <= 2 {
			took = max(took-body, 0)
		}
		if errors.Is(err, errTimeout) {
			timeout = min(2*timeout, c.patience)
			if limit := min(left-took, firstTimeout); r.op.contended() && limit > 0 && locked < lockedPatience*c.patience {
				asked := time.Now()
				if c.responds(ctx, limit) {
					locked, took, wait, timeout = locked+allowed+body, 0, 0, firstTimeout
				} else {
					took += min(time.Since(asked), limit)
				}
			}
		}
		if left -= took + wait; left <= 0 {
			return none, c.named(r.op, r.name, fmt.Errorf("gave up on attempt %d: %w", tries, err))
		}
		if kv.Sleep(ctx, wait, nil) != nil {
			return none, c.named(r.op, r.name, fmt.Errorf("%w (after: %s)", ctx.Err(), err.Error()))
		}
		pause = min(2*pause, longestPause)
		c.meter.retries.Add(1)
	}
}

// responds reports whether the store answers, within limit, for a name that
// nobody writes.
func (c *Client) responds(ctx context.Context, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_, err := c.getOnce(ctx, "absent", "")
	return answered(err)
}

// attempt sends r once, or twice at once, and allows it timeout plus the time
// for its body. It waits for a place as long as the store answers others.
func attempt[T any](ctx context.Context, c *Client, r request[T], timeout time.Duration, failure error) (v T, err error) {
	if err := ctx.Err(); err != nil {
		return v, err
	}
	if c.traits.Local {
		return r.send(ctx, false)
	}
	answers := c.answers.Load()
	place, ok := c.lanes[r.op].enter(ctx, c.patience+transferTime(int64(r.size)), func() bool {
		before := answers
		answers = c.answers.Load()
		return answers == before
	})
	if !ok {
		return v, cmp.Or(ctx.Err(), errNoPlace)
	}
	defer place.leave()

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	deadline := time.AfterFunc(timeout+transferTime(int64(r.size)), func() { cancel(errTimeout) })
	defer deadline.Stop()
	watch := &transfer.Attempt{Failure: failure}
	ctx = transfer.Watch(ctx, watch)
	if r.op == opGet {
		var large atomic.Bool
		r.allow = func() bool { return !large.Load() }
		watch.Announce = func(size int64) {
			large.Store(size > maxHedgedRead)
			deadline.Reset(timeout + transferTime(size))
		}
	}

	if r.hedger != nil {
		v, err = hedged(ctx, c, r)
	} else {
		v, err = r.send(ctx, false)
	}
	if answered(err) {
		c.answers.Add(1)
	} else if errors.Is(context.Cause(ctx), errTimeout) {
		err = errTimeout
	}
	return v, err
}

// answered reports whether err is the store's reply to a request that it carried out.
func answered(err error) bool {
	return err == nil || errors.Is(err, ErrNotModified) || errors.Is(err, ErrNotExist) ||
		errors.Is(err, ErrCondition) || errors.Is(err, ErrShort)
}

// jitter returns between half of d and d.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
