package write

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

var (
	errConflict = fmt.Errorf("%w: another write has changed what the transaction depends on", kv.ErrConflict)
	errEnded    = fmt.Errorf("%w: the transaction has ended", kv.ErrClosed)
)

// TxnOptions configure a transaction.
type TxnOptions struct {
	// SnapshotIsolation checks what it writes, rather than what it reads.
	SnapshotIsolation bool
	NoWait            bool
}

// A Txn is used by one goroutine at a time.
type Txn struct {
	TxnOptions
	writer     *Writer // nil if it runs apart
	hooks      *hook.Registry
	defaultTTL int64
	origin     origin
	from       batch.Origin
	ended      bool

	depends footprint
	traces  []*read.Trace
	exempt  map[string]bool
	// searches counts the work of conflict checks, under the commit lock and outside it.
	searches struct{ locked, unlocked int }

	ops     *batch.Ops
	merges  bool
	hidden  bool               // reads must not see the batch before it is durable, even with NoWait
	written [4]uint64          // a bit for the hash of each written key
	own     *memtable.Memtable // ops[:laid], built only when a read needs it
	laid    int

	place  *place        // set if it runs under a claim
	waited time.Duration // for the claims of others
}

// BeginTxn starts a transaction at the latest commit.
func BeginTxn(ctx context.Context, w *Writer, o TxnOptions) (*Txn, error) {
	if err := w.Tree.Freshness.Await(ctx); err != nil {
		return nil, err
	}
	origin, err := w.begin(ctx)
	if err != nil {
		return nil, err
	}
	origin.Now = w.Conn.Clock.Now()
	return &Txn{TxnOptions: o, writer: w, hooks: w.Hooks, defaultTTL: defaultTTL(w.settings), origin: origin, ops: batch.Borrow()}, nil
}

// Read returns a hold on what the transaction sees of key, and notes the read.
func (t *Txn) Read(key []byte) (read.Snapshot, error) {
	t.NoteRead(key)
	if word, bit := t.bitOf(key); !t.ended && *word&bit == 0 {
		return t.origin.Share(nil)
	}
	return t.Snapshot()
}

// Snapshot returns a hold on all that the transaction sees. It notes no read.
func (t *Txn) Snapshot() (read.Snapshot, error) {
	if t.ended {
		return read.Snapshot{}, errEnded
	}
	if t.laid < len(*t.ops) {
		if t.own == nil {
			t.own = memtable.New(t.hooks.Current().Operator)
		}
		stamp := batch.Stamp{Seq: read.Uncommitted + kv.Seq(t.laid), Time: t.origin.Now, DefaultTTL: t.defaultTTL}
		t.own.Apply(&batch.Committed{Stamp: stamp, Ops: (*t.ops)[t.laid:]})
		t.laid = len(*t.ops)
	}
	return t.origin.Share(t.own)
}

// Trace returns where a scan should record its reads, or nil if they do not count.
func (t *Txn) Trace() *read.Trace {
	if t.SnapshotIsolation {
		return nil
	}
	t.traces = append(t.traces, new(read.Trace))
	return t.traces[len(t.traces)-1]
}

// NoteRead makes a serializable commit depend on key.
func (t *Txn) NoteRead(key []byte) {
	if !t.SnapshotIsolation {
		t.MarkRead(key)
	}
}

// MarkRead makes the commit depend on key.
func (t *Txn) MarkRead(key []byte) { t.depends.add(key) }

// Exempt keeps the transaction's writes to key out of all conflict checks.
func (t *Txn) Exempt(key []byte) {
	if t.exempt == nil {
		t.exempt = map[string]bool{}
	}
	t.exempt[string(key)] = true
}

func (t *Txn) bitOf(key []byte) (word *uint64, bit uint64) {
	h := kv.HashOf(key)
	return &t.written[h>>6%4], 1 << (h % 64)
}

// Write adds an operation.
func (t *Txn) Write(op *batch.Op) error {
	if t.ended {
		return errEnded
	}
	if err := t.ops.Admit(op); err != nil {
		return err
	}
	t.merges = t.merges || op.Verb == batch.Merge
	if op.Verb == batch.DeleteRange {
		t.written = [4]uint64{^uint64(0), ^uint64(0), ^uint64(0), ^uint64(0)}
	} else {
		word, bit := t.bitOf(op.Key)
		*word |= bit
	}
	return nil
}

// Commit applies the writes and ends the transaction. Unless NoWait is set, it
// returns only once all that it read or wrote is durable, whatever the outcome.
func (t *Txn) Commit(ctx context.Context) (kv.Seq, error) {
	if t.ended {
		return 0, errEnded
	}
	seq, err := t.apply(ctx)
	t.End()
	return seq, t.awaitOutcome(ctx, seq, err)
}

// Rollback ends the transaction without its writes.
func (t *Txn) Rollback(ctx context.Context) error {
	if t.ended {
		return nil
	}
	t.End()
	return t.awaitOutcome(ctx, 0, nil)
}

// apply commits without waiting. It returns zero if there was nothing to write.
func (t *Txn) apply(ctx context.Context) (kv.Seq, error) {
	if len(*t.ops) == 0 {
		return 0, t.writer.Err()
	}
	t.gather()
	request := Request{Show: t.NoWait && !t.hidden, Unchecked: t.merges, origin: t.from, place: t.place, waited: &t.waited}
	seq, err := t.commit(ctx, request)
	if !errors.Is(err, ErrUnchecked) {
		return seq, err
	}
	if err := t.measureMerges(ctx); err != nil {
		return 0, err
	}
	request.Unchecked = false
	return t.commit(ctx, request)
}

// gather completes the batch, and what the commit depends on.
func (t *Txn) gather() {
	if t.exempt != nil {
		t.ops.Exempt(func(op *batch.Op) bool { return op.Verb != batch.DeleteRange && t.exempt[string(op.Key)] })
	}
	for _, trace := range t.traces {
		t.depends.ranges = append(t.depends.ranges, trace.Ranges()...)
	}
	if t.SnapshotIsolation {
		t.depends.addWrites(*t.ops)
	}
}

// measureMerges reads every row that the transaction merges into, and refuses to take one
// past the limit of a value. The commit then depends on those rows.
func (t *Txn) measureMerges(ctx context.Context) error {
	snap, err := t.Snapshot()
	if err != nil {
		return err
	}
	defer snap.Release()
	measured := map[string]bool{}
	var op batch.Op
	for ops := *t.ops; ops.Next(&op); {
		if op.Verb != batch.Merge || measured[string(op.Key)] {
			continue
		}
		measured[string(op.Key)] = true
		t.MarkRead(op.Key)
		if err := t.measureChain(ctx, &snap, op.Key); err != nil {
			return err
		}
		size, err := snap.Size(ctx, op.Key)
		if _, unmergeable := errors.AsType[*kv.KeyError](err); err != nil && !unmergeable {
			return err
		}
		if size > kv.MaxValue {
			return kv.ForKey(op.Key, fmt.Errorf("%w: the merge would make a value of %d bytes, which is past the limit of %d", kv.ErrInvalid, size, kv.MaxValue))
		}
	}
	return nil
}

// measureChain refuses a merge into a row that has too many operands with different expiries.
func (t *Txn) measureChain(ctx context.Context, snap *read.Snapshot, key []byte) error {
	if t.writer.Tree.LargestRow()+int64(len(*t.ops)) <= longChain {
		return nil
	}
	size, err := snap.ChainSize(ctx, key)
	if err == nil && size > maxChain {
		err = kv.ForKey(key, fmt.Errorf("%w: the row's operands take %d bytes, which is past the limit of %d, because those with different expiries "+
			"are stored apart; round the expiries so that more are equal, or put or delete the row", kv.ErrInvalid, size, maxChain))
	}
	return err
}

// awaitOutcome concludes the transaction, unless it is not to wait.
func (t *Txn) awaitOutcome(ctx context.Context, seq kv.Seq, outcome error) error {
	if t.NoWait {
		return outcome
	}
	return t.writer.conclude(ctx, seq, t.origin.Seq, outcome)
}

// conclude waits for a batch or, if there is none, for what was read: a caller must not
// act on what a crash could still undo.
func (w *Writer) conclude(ctx context.Context, seq, read kv.Seq, outcome error) error {
	if seq != 0 {
		return w.AwaitOutcome(ctx, seq)
	}
	if err := w.AwaitDurable(ctx, read); err != nil {
		return fmt.Errorf("nothing was written, and what was read may not be durable: %w", err)
	}
	return outcome
}

// End releases the transaction, and may be called more than once.
func (t *Txn) End() {
	if t.ended {
		return
	}
	t.ended = true
	t.origin.end()
	if t.own != nil {
		t.own.Unref()
	}
	batch.Return(t.ops)
	t.ops = nil
}
