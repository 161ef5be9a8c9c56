package write

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// ErrUnchecked is the refusal of a batch with merges that might take a row past the limit
// of a value. A transaction that reads those rows first can commit it.
var ErrUnchecked = errors.New("the batch may make a row too large")

const (
	// maxChain bounds the unexpired parts of a row, as they are stored.
	maxChain = 80 << 20
	// longChain is the size of all its parts from which merges are checked against that. A check
	// reads them all, so this leaves room for the expired ones that compaction has yet to drop.
	longChain = 128 << 20
)

// A Request says how to commit a batch.
type Request struct {
	// Show lets reads see the batch at once, before it is durable.
	Show bool
	// Unchecked says that the batch has merges whose results nobody has measured.
	Unchecked bool
	// Check, if not nil, runs under the commit lock and may refuse the batch.
	Check func() error

	origin batch.Origin
	place  *place         // in the line, if the batch has one
	waited *time.Duration // if not nil, gains the time spent waiting for claims
	chore  func()         // left by the commit, for after the lock
	staged *build.Staged  // nil unless the batch has large values
}

// Commit applies ops as one batch, and returns its number without waiting for it to be
// durable. It waits for any update that has claimed a key of the batch.
func (w *Writer) Commit(ctx context.Context, ops batch.Ops, r Request) (kv.Seq, error) {
	seq, err := w.reserveAndCommit(ctx, ops, r)
	if err != nil {
		return w.recommit(ctx, err, ops, r)
	}
	return seq, nil
}

func (w *Writer) reserveAndCommit(ctx context.Context, ops batch.Ops, r Request) (kv.Seq, error) {
	reserved, err := w.reserve(ctx, len(ops), ops.OnlyDeletes)
	if err != nil {
		return 0, err
	}
	return w.commit(ctx, ops, reserved, r)
}

// recommit commits a batch that a claim has held back, and returns any other refusal.
func (w *Writer) recommit(ctx context.Context, refusal error, ops batch.Ops, r Request) (kv.Seq, error) {
	return w.outwait(ctx, refusal, ops, r, func(r Request) (kv.Seq, error) { return w.reserveAndCommit(ctx, ops, r) })
}

// CommitOne is like Commit for one operation, which has been checked. It copies the
// operation only once there is memory for it.
func (w *Writer) CommitOne(ctx context.Context, op *batch.Op, r Request) (kv.Seq, error) {
	reserved, err := w.reserve(ctx, len(op.Key)+len(op.Value), op.Deletes)
	if err != nil {
		return 0, err
	}
	ops := batch.Borrow()
	defer batch.Return(ops)
	*ops = ops.Append(op)
	seq, err := w.commit(ctx, *ops, reserved, r)
	if err != nil {
		return w.recommit(ctx, err, *ops, r)
	}
	return seq, nil
}

// reserve waits until the disk and the memory have room for a batch.
func (w *Writer) reserve(ctx context.Context, bytes int, onlyDeletes func() bool) (int64, error) {
	if err := w.awaitDisk(ctx, bytes, onlyDeletes); err != nil {
		return 0, err
	}
	return w.admit(ctx, bytes)
}

// commit takes over the reserved memory.
func (w *Writer) commit(ctx context.Context, ops batch.Ops, reserved int64, r Request) (seq kv.Seq, err error) {
	var now kv.Time
	r.staged, err = w.stage(ctx, ops, r)
	if err == nil {
		now, err = w.now(ctx)
	}
	if err == nil {
		seq, err = w.apply(ctx, ops, now, reserved, &r)
	}
	if err != nil {
		w.account.Refund(reserved)
		if r.staged != nil {
			r.staged.Release()
		}
	} else if w.throttle.waiting.Load() > 0 {
		w.progress.Notify() // the first in line may now have a memtable to flush
	}
	return seq, err
}

// apply does all that it can for a batch before it takes the commit lock.
func (w *Writer) apply(ctx context.Context, ops batch.Ops, now kv.Time, reserved int64, r *Request) (kv.Seq, error) {
	prepared := w.Tree.Prepare(ops)
	defer prepared.Release()
	if err := w.lock(ctx); err != nil {
		return 0, err
	}
	cost := int64(len(ops) + perBatch)
	w.written += cost
	yield := w.written%yieldBytes < cost
	seq, err := w.applyAndUnlock(ops, prepared, now, reserved, r)
	if r.chore != nil {
		r.chore()
	}
	// Writers that never block would each keep a processor for Go's 10 ms, and a few dozen
	// of them would hold up every step of every upload. A yield before the commit would
	// make a transaction conflict.
	if yield {
		runtime.Gosched()
	}
	return seq, err
}

// stage sends the large values of a batch on their way, and returns nil if it has none.
//
// A caller who will wait anyway waits for them now, before the batch has a number, so that
// no other write waits behind them. Otherwise it is the batch's slot that waits.
func (w *Writer) stage(ctx context.Context, ops batch.Ops, r Request) (*build.Staged, error) {
	if w.values == nil {
		return nil, nil
	}
	staged, err := w.values.Stage(ops)
	if staged != nil && !r.Show {
		bound, cancel := w.Bind(ctx)
		defer cancel()
		err = staged.Wait(bound)
	}
	if err != nil {
		return staged, cmp.Or(w.Err(), err)
	}
	return staged, nil
}

// now returns the time for a write. If the machine may have slept, it waits to hear from
// the store, since a time that is behind would make rows expire early.
func (w *Writer) now(ctx context.Context) (kv.Time, error) {
	now := time.Now()
	if !w.Conn.Clock.Doubtful(now) {
		return w.Conn.Clock.At(now), nil
	}
	err := w.Conn.Monitor.Persist(ctx, "learn the time", func() error { return w.Tree.Freshness.Await(ctx) })
	if err != nil {
		return 0, cmp.Or(ctx.Err(), err)
	}
	return w.Conn.Clock.Now(), nil
}

// applyAndUnlock is all that happens under the commit lock. None of it is the program's
// code. A panic here may have left half a batch in the memtable, so it ends the writer
// before anything more can be shown, logged or flushed.
func (w *Writer) applyAndUnlock(ops batch.Ops, prepared *memtable.Prepared, now kv.Time, reserved int64, r *Request) (seq kv.Seq, err error) {
	var panicked error
	defer w.mu.Unlock()
	defer func() {
		if panicked != nil {
			w.fail("commit a batch", panicked)
			seq, err = 0, w.Err()
		}
	}()
	defer hook.Catch(&panicked)

	if err := w.watches.refuse(ops, r.place); err != nil {
		return 0, err
	}
	if r.Unchecked && w.MayOverflow(len(ops)) {
		return 0, ErrUnchecked
	}
	if r.Check != nil {
		if err := r.Check(); err != nil {
			return 0, err
		}
	}
	w.watches.notify(ops)
	b := batch.Committed{Stamp: w.number(now), Ops: ops, Origin: r.origin}
	cost := -reserved
	if w.mem == nil {
		w.mem, w.memBegan = memtable.New(w.Hooks.Current().Operator), time.Now()
		w.mem.Expect(w.lastKeys)
		w.mem.ApplyPrepared(b.Stamp, prepared)
		w.Tree.Push(w.mem)
		w.history.hold(w.mem)
	} else {
		cost -= w.mem.Size()
		w.mem.ApplyPrepared(b.Stamp, prepared)
	}
	size := w.mem.Size()
	cost += size
	if r.staged != nil {
		cost += w.log.Append(&batch.Committed{Stamp: b.Stamp, Ops: r.staged.Ops, Origin: r.origin}, r.staged)
		r.staged.Seq, r.staged.Ops = b.Seq, nil
		w.staged = append(w.staged, r.staged)
	} else if w.log != nil {
		cost += w.log.Append(&b)
	}
	w.account.Charge(cost)
	w.last = b.Seq
	w.logged.Store(uint64(b.Seq))
	if r.Show {
		w.Tree.Show(b.Seq)
	}
	if w.full(size) {
		w.freeze()
	} else {
		r.chore = w.mem.Chore()
	}
	return b.Seq, nil
}

// MayOverflow reports whether this many bytes of operands could take some row past the
// limit of a value, or of a chain.
func (w *Writer) MayOverflow(operands int) bool {
	limit := int64(kv.MaxValue)
	if _, counts := w.Hooks.Current().Operator.(hook.Int64Add); counts {
		limit = longChain
	}
	return w.Tree.LargestRow()+int64(operands) > limit
}

// number returns the stamp of the next batch. Times never fall as numbers rise. The
// caller holds mu.
func (w *Writer) number(now kv.Time) batch.Stamp {
	w.lastTime = max(w.lastTime, now)
	return w.Stamp(max(w.last+1, w.first), w.lastTime)
}

// Stamp returns what a batch gains by committing as seq at now.
func (w *Writer) Stamp(seq kv.Seq, now kv.Time) batch.Stamp {
	return batch.Stamp{Seq: seq, Time: now, DefaultTTL: defaultTTL(w.settings)}
}

// defaultTTL returns that setting in milliseconds, rounded up.
func defaultTTL(s manifest.Settings) int64 {
	millis := s.DefaultTTL.Milliseconds()
	if s.DefaultTTL%time.Millisecond != 0 {
		millis++
	}
	return millis
}
