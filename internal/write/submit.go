package write

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

// A Submission is a ready batch, and how to commit it.
type Submission struct {
	Ops batch.Ops
	// Conditions are encoded as operations that would change nothing: a put says that its key
	// holds its value, and a delete that its key is absent. The first that is untrue fails the
	// commit with a KeyError that matches ErrConflict.
	Conditions batch.Ops
	Merges     bool // some of Ops are
	Show       bool // as in [Request]
	Origin     batch.Origin
}

// Write commits s. Unless s is to be shown at once, it returns when the batch, or else what
// its conditions read, is durable.
func (w *Writer) Write(ctx context.Context, s *Submission) (kv.Seq, error) {
	seq, read, err := w.Submit(ctx, s)
	if s.Show {
		return seq, err
	}
	return seq, w.conclude(ctx, seq, read, err)
}

// Submit commits s without waiting for it to be durable. If it wrote nothing, its outcome
// may depend on the batches up to read.
func (w *Writer) Submit(ctx context.Context, s *Submission) (seq, read kv.Seq, err error) {
	if len(s.Conditions) == 0 {
		seq, err = w.Commit(ctx, s.Ops, Request{Show: s.Show, Unchecked: s.Merges, origin: s.Origin})
		if !errors.Is(err, ErrUnchecked) {
			return seq, 0, err
		}
		// Each measurement holds a whole row, and those that overlap would only conflict.
		if err := w.measuring.Acquire(ctx, 1); err != nil {
			return 0, 0, err
		}
		defer w.measuring.Release(1)
	}
	seq, err = w.Update(ctx, TxnOptions{NoWait: true}, func(t *Txn) error {
		read = t.origin.Seq
		*t.ops, t.merges, t.hidden, t.from = append(*t.ops, s.Ops...), s.Merges, !s.Show, s.Origin
		return t.require(ctx, s.Conditions)
	})
	return seq, read, err
}
