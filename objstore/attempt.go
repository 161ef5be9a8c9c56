package objstore

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

const (
	// A body that takes over a second at less than congestedRate, in bytes a second,
	// shows that bandwidth is short.
	congestedRate = 1 << 20
	// congestedSilence is how much longer an attempt may be silent while that is so.
	// TCP is far from fair on a full link.
	congestedSilence = 30 * time.Second
)

// errYielded ends an attempt that steps back so that older ones finish sooner.
var errYielded = errors.New("the transfer gave way to older ones")

// attempt waits for a place and sends r once, or twice at once. It returns how
// long that took, without the wait.
func attempt[T any](ctx context.Context, t *retrier, r request[T]) (v T, took time.Duration, err error) {
	c := t.client
	if err := ctx.Err(); err != nil {
		return v, 0, err
	}
	if c.traits.Local {
		began := time.Now()
		v, err = r.send(ctx, false)
		return v, time.Since(began), err
	}
	w := &watchdog{client: c, window: c.window(t.op), size: t.body.size, timeout: t.allowed()}
	stuck := c.stuck()
	if w.window != nil && (t.op == opPut || t.body.size > smallBody || t.body.late) {
		w.flow = w.window.enter(ctx, &t.body, c.patience, stuck)
		if w.flow == nil {
			return v, 0, cmp.Or(ctx.Err(), errNoPermit)
		}
		defer func() { w.window.leave(w.flow, err) }()
	}
	place, ok := c.lanes[t.op].enter(ctx, c.patience, stuck)
	if !ok {
		return v, 0, cmp.Or(ctx.Err(), errNoPermit)
	}
	defer place.leave()

	ctx = w.start(ctx, t.failure)
	defer w.stop()
	if r.hedger != nil {
		v, err = hedged(ctx, w, r)
	} else {
		v, err = r.send(ctx, false)
	}
	switch cause := context.Cause(ctx); {
	case answered(err):
		c.progress.Add(1)
	case errors.Is(cause, errYielded):
		err = errYielded
	case errors.Is(cause, errTimeout):
		err = errTimeout
		fallthrough
	default:
		c.failures.Add(1)
	}
	return v, w.age(), err
}

// stuck returns a function that reports whether, since it was last called,
// attempts have failed and none has got anywhere.
func (c *Client) stuck() func() bool {
	progress, failures := c.progress.Load(), c.failures.Load()
	return func() bool {
		lastProgress, lastFailures := progress, failures
		progress, failures = c.progress.Load(), c.failures.Load()
		return progress == lastProgress && failures != lastFailures
	}
}

// congested reports whether bandwidth has been short in the last few seconds.
func (c *Client) congested() bool { return int64(time.Since(c.created)) < c.congestedUntil.Load() }

// A watchdog follows the progress of one attempt, and ends it when it stops moving.
type watchdog struct {
	client  *Client
	window  *window // nil if the request has no object for a body
	flow    *flow   // nil if the window does not count the body
	size    int64
	timeout time.Duration

	link   transfer.Attempt
	began  time.Time
	timer  *time.Timer
	cancel context.CancelCauseFunc

	announced, moved atomic.Int64 // bytes
	first, last      atomic.Int64 // the ages at the first bytes, and at the last sign of life
}

func (w *watchdog) start(ctx context.Context, failure error) context.Context {
	w.began = time.Now()
	w.link = transfer.Attempt{Announce: w.announce, Moved: w.move, Failure: failure}
	ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(math.MaxInt64, func() {
		if ctx.Err() == nil {
			w.check()
		}
	})
	w.timer.Reset(min(w.timeout, firstTimeout))
	return transfer.Watch(ctx, &w.link)
}

func (w *watchdog) stop() {
	w.cancel(nil)
	w.timer.Stop()
}

func (w *watchdog) age() time.Duration { return time.Since(w.began) }

// bodySize returns the size of the body, as far as it is known.
func (w *watchdog) bodySize() int64 { return max(w.size, w.announced.Load()) }

func (w *watchdog) announce(size int64) {
	w.announced.Store(size)
	w.last.Store(int64(w.age()))
}

func (w *watchdog) move(n int) {
	age, moved := w.age(), w.moved.Add(int64(n))
	w.last.Store(int64(age))
	if w.window != nil && !w.window.reports.Load() {
		w.window.reports.Store(true)
	}
	if moved == int64(n) {
		w.first.Store(int64(age))
	} else if span := age - time.Duration(w.first.Load()); span > time.Second {
		w.client.progress.Add(1)
		if float64(moved) < congestedRate*span.Seconds() {
			w.client.congestedUntil.Store(int64(time.Since(w.client.created) + firstTimeout))
		}
	}
}

// check ends the attempt, or sets the timer to look again.
func (w *watchdog) check() {
	left := w.timeout + w.grace() - (w.age() - time.Duration(w.last.Load()))
	switch {
	case left <= 0:
		w.cancel(errTimeout)
	case w.flow != nil && w.window.lagging(w.flow, w.moved.Load()):
		w.cancel(errYielded)
	default:
		w.timer.Reset(min(left, firstTimeout))
	}
}

// grace returns how long the attempt may be silent because of bodies, its own or others'.
func (w *watchdog) grace() (d time.Duration) {
	if w.window == nil || !w.window.reports.Load() {
		d = timeFor(w.bodySize(), slowestRate)
	}
	if w.flow != nil {
		d = max(d, w.window.drainTime(w.flow, w.moved.Load()))
	}
	if w.client.congested() {
		d += congestedSilence
	}
	return d
}
