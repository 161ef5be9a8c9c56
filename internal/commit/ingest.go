package commit

import (
	"context"

	"github.com/slatekv/slatekv/internal/batch"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/memtable"
)

// Ingest builds tables from the sorted entries that fill adds, and publishes them
// as one batch. Other writes go on meanwhile, and wait only for the publishing.
func (w *Writer) Ingest(ctx context.Context, fill func(add func(*kv.Entry) error) error) (kv.Seq, error) {
	building, cancel := w.Tree.Bind(ctx)
	defer cancel()
	f := &flush{builder: w.newBuilder(building), built: true}
	err := fill(f.builder.Add)
	if err == nil {
		f.Tables, err = f.builder.Finish()
	}
	if err == nil && len(f.Tables) > 0 {
		if err = w.admit(ctx, 0); err == nil {
			err = w.lock(ctx)
		}
	}
	if err != nil || len(f.Tables) == 0 {
		f.builder.Release()
		if err != nil {
			w.abandoned.Store(true)
		}
		if dead := w.Tree.Err(); dead != nil {
			err = dead
		}
		return 0, err
	}
	seq := w.enqueueIngest(f)
	w.mu.Unlock()
	w.progress.Notify()
	return seq, w.Settle(ctx, seq)
}

// enqueueIngest numbers f and shuts the gate, which opens when f is published.
// No later batch may enter the WAL before that, or a crash could leave a gap.
func (w *Writer) enqueueIngest(f *flush) kv.Seq {
	w.freeze()
	seq := w.next()
	f.First, f.Last, f.Replay, f.Unlogged, f.Ingested = seq, seq, w.cut(), true, true
	for i := range f.Tables {
		f.Tables[i].Seq = seq
	}
	w.push(f)
	w.last, w.gate = seq, make(chan struct{})

	// To open transactions, an ingest is a write to every key in its range.
	keys := f.Tables[0].Range().Hull(f.Tables[len(f.Tables)-1].Range())
	record := memtable.New(nil)
	defer record.Unref()
	record.Apply(&batch.Committed{
		Stamp: batch.Stamp{Seq: seq},
		Ops:   batch.Ops(nil).Append(&batch.Op{Verb: batch.DeleteRange, Key: keys.Start, Value: keys.End}),
	})
	w.history.hold(record)
	w.history.turn()
	return seq
}
