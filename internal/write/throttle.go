package write

import (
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

// delay books a batch in, and returns how long it must wait. The rate falls
// smoothly as pressure rises, so writers find the pace that upkeep can hold.
func (t *throttle) delay(bytes int, pressure float64) time.Duration {
	ease := 1 - pressure
	cost := int64(float64(bytes+perBatch) * float64(time.Second) / (slowRate + fastRate*ease*ease*ease))
	for now := time.Now().UnixNano(); ; {
		booked := t.next.Load()
		start := min(max(booked, now), now+int64(time.Second/4))
		if t.next.CompareAndSwap(booked, start+cost) {
			return time.Duration(start - now)
		}
	}
}

// pressure is positive when writes must slow, and at least 1 when they must stop.
func (w *Writer) pressure() float64 {
	if w.queued.Load() >= maxQueue {
		return 1
	}
	memory := (w.account.Load() - slowLoad) / (1 - slowLoad)
	runs := float64(w.debt.Load()-manifest.SlowRuns) / (manifest.MaxRuns - manifest.SlowRuns)
	return max(min(memory, 0.99), runs) // it is Reserve that stops a write for want of memory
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
	pressure := w.pressure()
	if pressure > 0 && pressure < 1 {
		delay = w.throttle.delay(bytes, pressure)
	}
	if pressure < 1 && delay < time.Millisecond && !w.throttle.blocked.Load() && w.account.Reserve(reserved) {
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
		mayWrite := err == nil && w.pressure() < 1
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
