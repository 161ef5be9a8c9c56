// Package write is the write path. It takes over a database, orders batches, logs them,
// flushes them to tables, and slows callers when that falls behind.
//
// A batch passes through these steps:
//
//  1. It waits for room on the disk (disk.go) and in memory (throttle.go).
//  2. It is decoded and hashed, and its keys are looked up in the memtable. Under the commit
//     lock it then gets its number, is linked into the memtable and is appended to the open
//     slot of the WAL (commit.go). So all three agree on the order.
//  3. The WAL uploads the slot. Once that and all earlier slots are stored, the batch is
//     durable: [Writer.startLog] raises the tree's mark, and [Writer.AwaitDurable] returns.
//  4. Its memtable is frozen, written as tables, and published in the manifest (flush.go).
//
// A [Txn] reads a snapshot, and commits by the same steps unless a later batch wrote what it
// depends on. The memtables are the record of who wrote what (history.go). An ingest or
// a restore skips the memtable and the WAL, and joins at step 4.
//
//   - The commit lock is never held across a request, or around the program's code.
//   - Flushes are built in parallel and published in order, and never ahead of the WAL.
//   - A [Takeover] seals the old WAL before it claims the role, so a replaced writer can
//     make nothing more durable.
//   - Trouble with the store is waited out. Any other failure of background work ends the
//     writer, before it stores anything more.
//
// The [Writer] owns its goroutines and its memtables, and Close waits for them. Package
// build, below, is the one way to write tables.
package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/spin"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// Config is what a [Writer] needs. No field has a default.
type Config struct {
	Conn   *store.Conn
	Hooks  *hook.Registry
	Output build.Output
	Tree   *read.Tree
	Pins   *pin.Keeper
	Hub    *replica.Hub
	Budget *budget.Pool

	MemtableSize  int64
	NoWAL         bool
	FlushInterval time.Duration
	PutGap        time.Duration // the least time between WAL PUTs on a store that bills
	PollInterval  time.Duration
	// ReadLease is set for the writer of a node, whose tree outlives the loss of the role.
	ReadLease time.Duration
}

// A Writer is the one process that may write to a database.
//
// A batch gets its number, enters the memtable and enters the WAL under one
// lock, so the three agree on the order. It becomes visible when it is durable,
// or at once if its caller does not wait.
type Writer struct {
	Config
	// Life ends, with the reason as its cause, when the writer or its tree does.
	Life context.Context
	end  context.CancelCauseFunc

	epoch    layout.Epoch
	first    kv.Seq // the first number that this writer could issue
	replayed kv.Seq // the last batch of earlier writers
	settings manifest.Settings
	log      *wal.Log        // nil with the WAL off
	values   *build.ValueLog // likewise
	maxSlots layout.Slot
	names    *build.Namer
	account  *budget.Account

	ctx      context.Context // ends when the background work must stop
	stop     context.CancelFunc
	workers  sync.WaitGroup
	progress kv.Signal // the queue or the manifest has changed
	ending   atomic.Bool

	debt         atomic.Int32  // the runs in the manifest
	queued       atomic.Int32  // len(queue)
	durableSlots atomic.Uint64 // how many slots are durable
	abandoned    atomic.Bool   // the mark that was committed keeps objects that need it no more
	throttle     throttle
	brake        brake
	line         line
	measuring    *semaphore.Weighted // held by a submission whose merges must be measured
	restoring    *semaphore.Weighted // held from the start of a restore until it is published or has failed
	onDisk       bool                // the store can say how much room it has
	diskCredit   atomic.Int64        // the bytes that may be written before it is asked again
	diskReported atomic.Bool         // a full disk has been reported since the last poll
	barred       atomic.Bool         // it is closed or has a gate; set under mu

	_        [64]byte // commits only read what is above
	mu       spin.Mutex
	written  int64              // about how many bytes have been committed
	lastKeys int                // in the memtable before mem
	last     kv.Seq             // the last batch applied
	logged   atomic.Uint64      // the last that is no ingest, for those without the lock
	lastTime kv.Time            // when it committed
	mem      *memtable.Memtable // nil until its first batch
	memSlot  layout.Slot        // the first slot of mem
	memBegan time.Time
	staged   []*build.Staged // the batches in mem that have large values
	wanted   kv.Seq          // with the WAL off, somebody is waiting for this batch
	queue    []*flush        // frozen memtables and ingests, oldest first
	history  history
	watches  watches
	gate     chan struct{} // not nil while an ingest keeps writes out
	closed   bool
}

// Start replays the WAL into the tree and begins to serve writes. The state is
// the one that a [Takeover] returned. If Start fails, so has the writer's life.
func Start(ctx context.Context, c Config, state *manifest.State, f *replica.Follower) (*Writer, error) {
	w := &Writer{
		Config: c, epoch: state.Writer.Epoch, first: state.OpenStream().First, settings: state.Settings,
		names: build.NewNamer(state.ID, state.Writer.Epoch), account: c.Budget.Open(),
	}
	w.Life, w.end = context.WithCancelCause(c.Tree.Life)
	w.ctx, w.stop = context.WithCancel(w.Life)
	w.throttle.line, w.measuring, w.restoring = semaphore.NewWeighted(1), semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	_, w.onDisk = objstore.Room(w.Conn.Store)
	w.history.init(max(c.Budget.Memory(), minHistory))
	if err := w.replay(ctx, state, f); err != nil {
		w.die(err, ctx.Err() != nil)
		w.halt()
		w.Conn.Manifest.Observe(nil)
		return nil, err
	}
	w.mu.Lock()
	w.last = c.Tree.Durable.Load()
	w.replayed, w.history.floor = w.last, w.last
	w.mu.Unlock()
	w.Hub.Reach(replica.Mark{At: layout.Position{Epoch: w.epoch}, Last: w.last})
	if !c.NoWAL {
		w.startLog()
	}
	w.spawn("watch the manifest", w.maintain)
	return w, nil
}

// replay reads the ended streams, flushing as it goes so as to stay within the
// memory limit.
func (w *Writer) replay(ctx context.Context, state *manifest.State, f *replica.Follower) error {
	if err := f.Adopt(ctx, state); err != nil {
		return err
	}
	w.Conn.Manifest.Observe(w.observe)
	w.observe(w.Conn.Manifest.Latest())
	w.spawn("publish a flush", w.publish)
	for more := true; more; {
		var err error
		if more, err = f.TailEnded(ctx); err != nil {
			// Only the manifest can tell damage from a successor's GC.
			_, readErr := w.Conn.Manifest.Read(ctx)
			if dead := w.Err(); dead != nil {
				return dead
			}
			return fmt.Errorf("replay the WAL: %w", cmp.Or(readErr, err))
		}
		w.mu.Lock()
		for _, each := range f.Take() {
			w.account.Charge(each.Mem.Size())
			w.enqueue(each.Mem, each.Next, false)
		}
		w.mu.Unlock()
		// A process that is always cut short must still flush what it found.
		err = w.await(ctx, &w.progress, func() bool { return w.queued.Load() < maxQueue/2 && (!more || w.account.Held() < w.Budget.Memory()/2) })
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) startLog() {
	c := wal.Config{
		Folder: w.Conn.WAL(), Epoch: w.epoch, KeyID: w.settings.KeyID,
		Interval: w.FlushInterval, Gap: w.PutGap, Window: 32, Persist: w.Conn.Monitor.Persist,
		Durable: func(h *wal.Header, data []byte, cost int64) {
			w.Hub.PublishStored(h, data)
			w.durableSlots.Store(uint64(h.Slot) + 1)
			w.account.Refund(cost)
			w.Tree.Durable.Raise(h.Last())
		},
	}
	w.maxSlots = 512
	if c.Store.Traits().Local {
		// A disk is kept busy by a few writes, and those who wait meanwhile share the next.
		c.Gap, c.Window, w.maxSlots = 0, 2, 4096
	}
	if c.Store.Traits().Appends {
		c.Gap, c.Window, c.GrowTo = 0, 1, max(w.MemtableSize/2, 1)
	}
	w.log = wal.NewLog(c)
	w.spawn("write the WAL", w.log.Run)
	w.values = build.NewValueLog(build.ValueLogConfig{
		Output: w.Output, Namer: w.names, Settings: w.settings, Log: w.log,
		Version: func() layout.Version { return w.Conn.Manifest.Latest().Version },
		Dropped: func() { w.abandoned.Store(true) },
	})
	w.spawn("write large values", w.values.Run)
}

// spawn runs background work, whose failure ends the writer.
func (w *Writer) spawn(what string, work func(context.Context) error) {
	w.workers.Go(func() {
		if err := work(w.ctx); err != nil && w.ctx.Err() == nil {
			w.fail(what, err)
		}
	})
}

func (w *Writer) fail(what string, err error) {
	if w.Err() != nil {
		return
	}
	w.Conn.Monitor.Report(what, err)
	if !errors.Is(err, kv.ErrFenced) {
		err = fmt.Errorf("the database stopped, unable to %s: %w", what, err)
	}
	w.die(err, false)
}

// die ends the writer's life. The tree's ends too, unless a node can go on without the writer.
func (w *Writer) die(err error, cancelled bool) {
	if w.ReadLease == 0 || !cancelled && !errors.Is(err, kv.ErrFenced) && !errors.Is(err, kv.ErrUnavailable) {
		w.Tree.Fail(err)
	}
	w.end(err)
}

// Err returns why the writer's life ended, or nil.
func (w *Writer) Err() error {
	if w.Life.Err() == nil {
		return nil
	}
	return context.Cause(w.Life)
}

// Bind returns a context that also ends with the writer's life.
func (w *Writer) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return kv.Bind(ctx, w.Life)
}

// observe is told of every state that anything in this process reads or commits.
func (w *Writer) observe(state *manifest.State) {
	if state.Writer.Epoch == w.epoch {
		w.Tree.Install(state, true)
		latest := w.Tree.State()
		w.debt.Store(int32(len(latest.Runs)))
		w.brake.observe(len(latest.Runs), len(latest.Compactions) > 0)
		w.progress.Notify()
	} else if (state.Epoch >= w.epoch || state.Status != manifest.Live) && !w.ending.Load() {
		w.fail("keep the writer's role", fmt.Errorf("%w: another writer has taken over", kv.ErrFenced))
	}
}

// ResetTime puts right a database whose stored time is ahead of the store's. It must come
// before the first write.
func (w *Writer) ResetTime(ctx context.Context) error {
	// Whoever replayed the old WAL would take its times up again.
	if err := w.await(ctx, &w.progress, func() bool { return w.queued.Load() == 0 }); err != nil {
		return err
	}
	_, err := w.Conn.Manifest.Commit(ctx, w.epoch, func(state *manifest.State) error {
		state.ResetTime(w.Conn.Manifest.StoreTime())
		return nil
	})
	w.Conn.Clock.Reset()
	return err
}

// Epoch returns the writer's epoch.
func (w *Writer) Epoch() layout.Epoch { return w.epoch }

// lock takes the commit lock at a time when a batch may be added.
func (w *Writer) lock(ctx context.Context) error {
	for {
		w.mu.Lock()
		gate, err := w.gate, w.refusal()
		if gate == nil && err == nil {
			return nil
		}
		w.mu.Unlock()
		if err != nil {
			return err
		}
		select {
		case <-gate:
		case <-ctx.Done():
			return ctx.Err()
		case <-w.ctx.Done():
		}
	}
}

// refusal says why no more batches are taken. The caller holds mu.
func (w *Writer) refusal() error {
	if err := w.Err(); err != nil || !w.closed {
		return err
	}
	return kv.ErrClosed
}

// await waits until done, which signal announces, or until the writer ends.
func (w *Writer) await(ctx context.Context, signal *kv.Signal, done func() bool) error {
	for {
		changed := signal.Next()
		if done() {
			return nil
		}
		select {
		case <-changed:
			continue
		case <-ctx.Done():
		case <-w.Life.Done():
		}
		if done() {
			return nil
		} else if err := w.Err(); err != nil {
			return err
		}
		return ctx.Err()
	}
}

// AwaitOutcome waits until the caller's own batch is durable, or its outcome unknown.
func (w *Writer) AwaitOutcome(ctx context.Context, seq kv.Seq) error {
	if err := w.AwaitDurable(ctx, seq); err != nil {
		return &kv.OutcomeUnknownError{Seq: seq, Err: err}
	}
	return nil
}

// AwaitDurable waits until a batch that this writer has applied is durable.
func (w *Writer) AwaitDurable(ctx context.Context, seq kv.Seq) error {
	durable := func() bool { return w.Tree.Durable.Load() >= seq }
	if durable() {
		return nil
	}
	if w.log != nil {
		w.log.Send(ctx, seq)
	} else {
		w.Hurry(seq)
	}
	return w.await(ctx, &w.Tree.Durable.Signal, durable)
}

// Hurry says that somebody is waiting for a batch to be durable.
func (w *Writer) Hurry(seq kv.Seq) {
	if w.log != nil {
		w.log.Hurry(seq)
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wanted = max(w.wanted, seq)
	w.freezeIfWanted()
}

// Sync makes every earlier batch durable, and meanwhile confirms the writer's role.
func (w *Writer) Sync(ctx context.Context) error {
	last := w.Last()
	if w.Tree.Durable.Load() >= last {
		return w.Confirm(ctx)
	}
	w.Hurry(last)
	confirmed := w.Confirm(ctx) == nil
	if err := w.AwaitOutcome(ctx, last); err != nil || confirmed {
		return err
	}
	return w.Confirm(ctx) // the batches may have outlasted an outage
}

// WaitDurable is like Settle for a number that any writer may have issued.
func (w *Writer) WaitDurable(ctx context.Context, seq kv.Seq) error {
	if seq < w.first || seq == kv.Unnumbered {
		return w.Tree.State().Fate(seq)
	}
	if seq > w.Tree.Durable.Load() && seq > w.Last() {
		if err := w.Confirm(ctx); err != nil {
			return err
		}
		return fmt.Errorf("%w: no write has the number %d", kv.ErrInvalid, seq)
	}
	return w.AwaitOutcome(ctx, seq)
}

// Last returns the number of the last batch applied.
func (w *Writer) Last() kv.Seq {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.last
}

// Confirm reads the manifest, and fails if this writer has been replaced.
func (w *Writer) Confirm(ctx context.Context) error {
	if err := w.Err(); err != nil {
		return err
	}
	began := time.Now()
	_, err := w.Conn.Manifest.Read(ctx)
	if dead := w.Err(); dead != nil {
		return dead
	} else if w.ending.Load() {
		return kv.ErrClosed // it has given up its role, and no longer watches for a successor
	} else if err == nil {
		w.Tree.Freshness.Confirm(began)
	}
	return err
}
