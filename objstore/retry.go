package objstore

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

const (
	firstPause, longestPause = 20 * time.Millisecond, time.Second
	// firstTimeout is how long an attempt may be silent. It doubles each time it passes.
	firstTimeout = 3 * time.Second
	// lockedPatience is how many times its patience a call waits for a name that
	// cannot even be read while others can. MinIO locks a name from the first byte of
	// a conditional write, and takes 30 seconds to drop each request of a frozen sender.
	lockedPatience = 8
	// A store that reports no progress does not say how large an object is. Each
	// time a Get of it times out, it is given the time for a larger one.
	firstGuess, largestGuess = 1 << 20, 16 << 20
	// absentName is one that nobody writes.
	absentName = "absent"
)

var (
	errTimeout  = fmt.Errorf("%w: the store did not answer in time", ErrUnavailable)
	errNoPermit = fmt.Errorf("%w: the store answers none of the requests in flight", ErrUnavailable)
)

func retryable(err error) bool { return err != nil && errors.Is(err, ErrUnavailable) }

// A retrier is what one call has learned from its attempts so far.
type retrier struct {
	client *Client
	op     op
	object string // the name that another process could have locked, if any
	body   body

	tries, refusals int
	refusesAll      bool          // the store has refused a read too
	failure         error         // of the last attempt
	left            time.Duration // of the call's patience
	locked          time.Duration // spent waiting for a locked name
	pause, timeout  time.Duration
}

// call sends r until the store answers, patience runs out or ctx ends.
func call[T any](ctx context.Context, c *Client, r request[T]) (T, error) {
	t := retrier{client: c, op: r.op, object: r.object, body: body{size: int64(r.size), urgent: r.urgent},
		left: c.patience, pause: firstPause, timeout: firstTimeout}
	for {
		v, took, err := attempt(ctx, &t, r)
		if answered(err) {
			c.worked.add(r.op)
			return v, c.named(r.op, r.name, err)
		}
		if err := t.prepare(ctx, err, took); err != nil {
			var none T
			return none, c.named(r.op, r.name, err)
		}
		c.meter.retries.Add(1)
	}
}

// allowed returns how long the next attempt may be silent, apart from its body.
func (t *retrier) allowed() time.Duration {
	return min(t.timeout, max(t.left, min(t.client.patience, time.Second)))
}

// prepare deals with an attempt that failed after took. It returns nil when the
// next one is due, or else the error of the call.
func (t *retrier) prepare(ctx context.Context, err error, took time.Duration) error {
	if ctx.Err() != nil && (retryable(err) || errors.Is(err, context.Canceled)) {
		return ctx.Err()
	}
	if errors.Is(err, errYielded) {
		return nil
	}
	t.tries++
	t.failure = err
	// Time spent frozen, or on a body, is not the store's fault.
	took, wait := min(took, t.allowed()), jitter(t.pause)
	switch {
	case refused(err):
		if t.isTransient(ctx) {
			err = asUnavailable(err)
		} else if t.refusals >= refusalTries || t.left <= took+wait {
			return err
		}
	case !retryable(err), errors.Is(err, errNoPermit), errors.Is(err, ErrFull):
		return err
	case errors.Is(err, errTimeout):
		if took = t.diagnose(ctx, took); took == 0 {
			wait = 0
		}
	}
	t.left -= took + wait
	if t.left <= 0 {
		return fmt.Errorf("gave up on attempt %d: %w", t.tries, err)
	}
	if kv.Sleep(ctx, wait, nil) != nil {
		return fmt.Errorf("%w (after: %s)", ctx.Err(), err.Error())
	}
	t.pause = min(2*t.pause, longestPause)
	return nil
}

// diagnose finds out why an attempt was silent for took: the store may be gone,
// the name locked, or the link slow. It returns how much patience that has cost.
func (t *retrier) diagnose(ctx context.Context, took time.Duration) time.Duration {
	c, began := t.client, time.Now()
	t.timeout = min(2*t.timeout, c.patience)
	t.body.late = true
	limit := min(t.left-took, firstTimeout)
	if limit <= 0 || t.object == "" && t.body.size <= smallBody {
		return took
	}
	spent := func() time.Duration { return took + min(time.Since(began), limit) }
	if !answered(c.ping(ctx, absentName, limit)) {
		return spent()
	}
	if t.object != "" && t.locked < lockedPatience*c.patience && !answered(c.ping(ctx, t.object, limit)) {
		t.locked += spent()
		t.timeout = firstTimeout
		return 0
	}
	window := c.window(t.op)
	if window == nil {
		return spent()
	}
	window.expectLess(&t.body)
	if t.op == opGet && !window.reports.Load() && t.locked == 0 && t.body.size < largestGuess {
		t.body.size = max(4*t.body.size, firstGuess)
		return 0
	}
	return spent()
}

// ping reads one byte of name, on a new connection, to see if the store answers within limit.
func (c *Client) ping(ctx context.Context, name string, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := c.readOnce(transfer.Watch(ctx, &transfer.Attempt{Failure: errTimeout}), name, make([]byte, 1), 0)
	if answered(err) {
		c.progress.Add(1)
		c.worked.add(opRead)
	}
	return err
}

// answered reports whether err is the store's reply to a request that it carried out.
func answered(err error) bool {
	return err == nil || errors.Is(err, ErrNotModified) || errors.Is(err, ErrNotExist) ||
		errors.Is(err, ErrCondition) || errors.Is(err, ErrShort)
}

// jitter returns between half of d and d.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
