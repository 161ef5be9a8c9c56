package write

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

// Drain refuses further writes, and makes all earlier ones durable. With flush it
// also leaves no WAL to replay.
func (w *Writer) Drain(ctx context.Context, flush bool) error {
	w.mu.Lock()
	w.closed = true
	w.barred.Store(true)
	if flush || w.log == nil {
		w.freeze()
	}
	last := w.last
	w.mu.Unlock()
	w.progress.Notify()

	if err := w.AwaitOutcome(ctx, last); err != nil || !flush {
		return err
	}
	return unlessFenced(w.await(ctx, &w.progress, func() bool { return w.queued.Load() == 0 }))
}

// Close stops the writer. If it was drained it ends its stream; otherwise that
// stays open, for the next takeover to seal.
func (w *Writer) Close(ctx context.Context, drained bool) error {
	w.halt()
	defer w.Conn.Manifest.Observe(nil)
	defer w.end(kv.ErrClosed)
	if err := w.Err(); err != nil || !drained {
		return unlessFenced(err)
	}
	w.ending.Store(true)
	_, err := w.Conn.Manifest.Commit(ctx, w.epoch, func(state *manifest.State) error {
		state.EndStream(manifest.Ending{Slot: layout.Slot(w.durableSlots.Load()), Last: w.Last()})
		state.Group.ReadLease = 0
		return nil
	})
	return unlessFenced(err)
}

// unlessFenced forgives a takeover once every write is durable: the successor
// has them all.
func unlessFenced(err error) error {
	if errors.Is(err, kv.ErrFenced) {
		return nil
	}
	return err
}

// halt stops the background work and frees what it held.
func (w *Writer) halt() {
	w.mu.Lock()
	w.closed = true
	w.barred.Store(true)
	w.stop()
	w.mu.Unlock()
	w.workers.Wait()

	w.mu.Lock()
	queue, mem := w.queue, w.mem
	w.queue, w.mem = nil, nil
	w.history.close()
	w.mu.Unlock()
	for _, f := range queue {
		w.release(f)
	}
	if mem != nil {
		mem.Unref()
	}
	if w.values != nil {
		w.values.Close()
	}
	w.account.Close()
}
