package write

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// maxQueue is the number of unpublished flushes at which writes wait.
	maxQueue = 8
	// slowLoad is the share of the memory limit at which writes start to slow.
	slowLoad = 0.875
	// The rates, in bytes a second, at the two ends of slowing.
	fastRate, slowRate = 1 << 30, 1 << 20
	// perBatch is what a batch costs beyond its bytes.
	perBatch = 64
	// yieldBytes is how much is written between two yields of the processor.
	yieldBytes = 32 << 10
)

// A throttle spaces writes out in time.
type throttle struct {
	next    atomic.Int64        // when the next batch may pass, in Unix nanoseconds
	waiting atomic.Int32        // the writes that have found no room
	blocked atomic.Bool         // the first of them has looked again, and still found none
	line    *semaphore.Weighted // held by the first of them
	stalls  atomic.Int64
	stalled atomic.Int64
}

// delay books a batch in at a rate, and returns how long it must wait.
func (t *throttle) delay(bytes int, rate float64) time.Duration {
	cost := int64(float64(bytes+perBatch) * float64(time.Second) / rate)
	for now := time.Now().UnixNano(); ; {
		booked := t.next.Load()
		start := min(max(booked, now), now+int64(time.Second/4))
		if t.next.CompareAndSwap(booked, start+cost) {
			return time.Duration(start - now)
		}
	}
}

// stopped reports whether writes must wait for a flush or a compaction to end.
func (w *Writer) stopped() bool {
	return w.queued.Load() >= maxQueue || w.debt.Load() >= manifest.MaxRuns
}

// allowedRate returns the bytes a second to which writes must slow, or zero if they need not.
// The rate falls smoothly as memory fills, so writers find the pace that flushes can hold.
func (w *Writer) allowedRate() float64 {
	braked := float64(w.brake.limit.Load())
	ease := (1 - w.account.Load()) / (1 - slowLoad)
	if ease >= 1 {
		return braked
	}
	ease = max(ease, 0.01) // it is Reserve that stops a write for want of memory
	rate := slowRate + fastRate*ease*ease*ease
	return min(rate, cmp.Or(braked, rate))
}

// admit holds a batch back for as long as flushing and compaction need. It then reserves
// the memory that the batch will take, and returns how much that is.
func (w *Writer) admit(ctx context.Context, bytes int) (reserved int64, err error) {
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	reserved = int64(bytes)
	if w.log != nil {
		reserved *= 2 // one copy in the memtable, and one in the WAL
	}
	var delay time.Duration
	stopped := w.stopped()
	if rate := w.allowedRate(); rate > 0 && !stopped {
		delay = w.throttle.delay(bytes, rate)
	}
	if !stopped && delay < time.Millisecond && !w.throttle.blocked.Load() && w.account.Reserve(reserved) {
		return reserved, nil
	}
	start := time.Now()
	if delay >= time.Millisecond {
		_ = kv.Sleep(ctx, delay, w.ctx.Done()) // waitForRoom reports why, if it was cut short
	}
	err = w.waitForRoom(ctx, reserved)
	w.throttle.stalls.Add(1)
	w.throttle.stalled.Add(int64(time.Since(start)))
	return reserved, err
}

// waitForRoom reserves memory. Writes take their turns in order, so that small ones
// cannot starve a large one. A newcomer joins the line only while that is blocked: if all
// did for as long as it had anyone in it, many writers would never let it empty.
func (w *Writer) waitForRoom(ctx context.Context, bytes int64) error {
	w.throttle.waiting.Add(1)
	defer w.throttle.waiting.Add(-1)
	if err := w.throttle.line.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.throttle.line.Release(1)
	defer w.throttle.blocked.Store(false)
	for ctx.Err() == nil {
		freed, progress := w.account.Freed.Next(), w.progress.Next()
		w.mu.Lock()
		err := w.refusal()
		mayWrite := err == nil && !w.stopped()
		fits := mayWrite && w.account.Reserve(bytes)
		if mayWrite && !fits && len(w.queue) == 0 {
			w.freeze() // nothing else is going to free this writer's memory
		}
		w.mu.Unlock()
		if err != nil || fits {
			return err
		}
		w.throttle.blocked.Store(true)
		select {
		case <-freed:
		case <-progress:
		case <-ctx.Done():
		case <-w.Life.Done():
		}
	}
	return ctx.Err()
}
