package read

import (
	"context"
	"math/bits"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/table"
)

const (
	// warmAfter is how many reads must reach the tables before every table's
	// filter and index are fetched. A process that reads a row or two and exits
	// pays only for what it touches.
	warmAfter = 16
	// Each read earns the fetching of this many rows' metadata, about 4 MiB, until
	// there have been warmUntil reads or the cache would hold no more.
	warmRowsPerRead, warmUntil = 1 << 20, 1 << 14
	// metadataPerRow is the usual size of a row's share of a filter and an index.
	metadataPerRow = 4
)

// A warmer loads tables' metadata in the background, one pass at a time.
type warmer struct {
	reads    atomic.Int32
	mostRows int64      // whose metadata the cache can hold
	hot      *hotKeeper // may be nil

	mu             sync.Mutex
	running, again bool
	passes         sync.WaitGroup
}

func (t *Tree) noteTableRead() {
	w := &t.warmer
	if w.reads.Load() >= warmUntil {
		return
	}
	reads := w.reads.Add(1)
	if reads >= warmAfter && bits.OnesCount32(uint32(reads)) == 1 {
		t.warmAgain()
	}
	if reads == warmAfter {
		t.keepHotRows()
	}
}

func (t *Tree) keepHotRows() {
	w := &t.warmer
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.hot != nil && t.Err() == nil {
		w.passes.Go(func() { w.hot.run(t.Life) })
	}
}

func (t *Tree) warmAgain() {
	w := &t.warmer
	if w.reads.Load() < warmAfter || !t.remote {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.again = true
	if w.running || t.Err() != nil {
		return
	}
	w.running = true
	w.passes.Go(func() {
		for w.next() {
			rows := min(int64(w.reads.Load())*warmRowsPerRead, w.mostRows)
			// A failure here is met again, and reported, by the read that needs the table.
			_ = t.eachTable(t.Life, kv.Range{}, rows, (*table.Handle).Load)
		}
	})
}

func (w *warmer) next() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.running, w.again = w.again, false
	return w.running
}

// wait returns when no pass is running. The tree's life has ended, so once the
// lock has been taken none can start.
func (w *warmer) wait() {
	w.mu.Lock()
	w.again = false
	w.mu.Unlock()
	w.passes.Wait()
}

// Preload brings the tables that overlap keys into the disk tier.
func (t *Tree) Preload(ctx context.Context, keys kv.Range) error {
	ctx, cancel := t.Bind(ctx)
	defer cancel()
	err := t.eachTable(ctx, keys, 1<<62, func(handle *table.Handle, ctx context.Context) error {
		if err := handle.Preload(ctx); err != nil {
			return err
		}
		return handle.Load(ctx)
	})
	if err != nil {
		return t.Explain(ctx, err)
	}
	return nil
}

// eachTable applies f to current tables, newest run first, until they have held
// the given number of rows.
func (t *Tree) eachTable(ctx context.Context, keys kv.Range, rows int64, f func(*table.Handle, context.Context) error) error {
	v := t.acquire()
	if v.view == nil {
		return t.Err()
	}
	defer t.release(v)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(16)
	for _, r := range v.runs {
		for handle := range r.Tables(keys) {
			rows -= handle.Rows
			if rows < 0 || ctx.Err() != nil {
				break
			}
			group.Go(func() error { return f(handle, ctx) })
		}
	}
	return group.Wait()
}
