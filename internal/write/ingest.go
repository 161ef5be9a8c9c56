package write

import (
	"cmp"
	"context"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

// A Filler passes the puts of an ingest to add, in order.
type Filler func(add func(*batch.Op) error) error

// Ingest builds tables from the puts that fill adds, and publishes them
// as one batch. Other writes go on meanwhile, and wait only for the publishing.
func (w *Writer) Ingest(ctx context.Context, origin batch.Origin, fill Filler) (seq kv.Seq, err error) {
	building, cancel := w.Bind(ctx)
	defer cancel()
	f := &flush{builder: w.newBuilder(building, w.Hooks.Current().Set), built: true}
	f.Origin = origin
	defer func() { // fill is the program's code, and may panic
		if seq == 0 {
			f.builder.Release()
			w.abandoned.Store(true)
		}
	}()
	if seq, err = w.ingest(ctx, f, fill); err != nil || seq == 0 {
		return 0, cmp.Or(w.Err(), err)
	}
	w.progress.Notify()
	return seq, w.AwaitOutcome(ctx, seq)
}

// ingest builds f and queues it. It returns zero if there were no rows.
func (w *Writer) ingest(ctx context.Context, f *flush, fill Filler) (kv.Seq, error) {
	began, err := w.now(ctx)
	if err != nil {
		return 0, err
	}
	var e kv.Entry
	stamp := w.Stamp(0, began)
	err = fill(func(put *batch.Op) error {
		e = kv.Entry{Key: put.Key, Value: put.Value, Written: began, Expires: stamp.Expires(put.Expiry)}
		return f.builder.Add(&e)
	})
	if err != nil {
		return 0, err
	}
	if f.Tables, err = f.builder.Finish(); err != nil || len(f.Tables) == 0 {
		return 0, err
	}
	return w.submit(ctx, f, f.Tables[0].Range().Hull(f.Tables[len(f.Tables)-1].Range()))
}

// submit queues an ingest or a restore. To transactions, that is a write to each of keys.
func (w *Writer) submit(ctx context.Context, f *flush, keys kv.Range) (kv.Seq, error) {
	if _, err := w.admit(ctx, 0); err != nil {
		return 0, err
	}
	ops := batch.Ops(nil).Append(&batch.Op{Verb: batch.DeleteRange, Key: keys.Start, Value: keys.End})
	enqueue := func(r Request) (kv.Seq, error) {
		if err := w.lock(ctx); err != nil {
			return 0, err
		}
		defer w.mu.Unlock()
		if err := w.watches.refuse(ops, r.place); err != nil {
			return 0, err
		}
		return w.enqueueIngest(f, ops), nil
	}
	seq, err := enqueue(Request{})
	if err != nil {
		return w.outwait(ctx, err, ops, Request{}, enqueue)
	}
	return seq, nil
}

// enqueueIngest numbers f and shuts the gate, which opens when f is published.
// No later batch may enter the WAL before that, or a crash could leave a gap.
func (w *Writer) enqueueIngest(f *flush, ops batch.Ops) kv.Seq {
	w.freeze()
	stamp := w.number(w.Conn.Clock.Now())
	seq := stamp.Seq
	f.First, f.Last, f.Replay, f.Unlogged, f.Ingested = seq, seq, w.cut(), true, true
	f.Time = stamp.Time
	for i := range f.Tables {
		f.Tables[i].Seq, f.Tables[i].Written = seq, stamp.Time
	}
	w.push(f)
	w.last, w.gate = seq, make(chan struct{})
	w.barred.Store(true)

	w.watches.notify(ops)
	record := memtable.New(nil)
	defer record.Unref()
	record.Apply(&batch.Committed{Stamp: batch.Stamp{Seq: seq}, Ops: ops})
	w.history.hold(record)
	w.history.turn()
	return seq
}
