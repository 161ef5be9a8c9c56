package db

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/write"
)

// WriteOptions configure [DB.Write], and the single writes whose names end in With.
type WriteOptions struct {
	// NoWait returns, and shows the write to reads, before it is durable. A crash may
	// then lose it, along with all later writes. See [DB.WaitDurable].
	NoWait bool
}

// Write applies a batch atomically, and returns its number. It leaves the batch as
// it was. An empty batch writes nothing and returns zero.
//
// The batch's conditions are about the database just before it, wherever they stand among
// its operations. If one does not hold, nothing is written, and the error is a [KeyError]
// that matches ErrConflict. Write returns ErrConflict for no other reason.
//
// Cancelling is not rolling back: once the batch has its number, any failure is an
// [OutcomeUnknownError].
func (d *DB) Write(ctx context.Context, b *Batch, o *WriteOptions) (_ Seq, err error) {
	defer d.monitor.Writes.Start().End(&err)
	switch {
	case b == nil:
		return 0, d.Err()
	case b.err != nil:
		return 0, b.err
	case b.Size() == 0:
		return 0, d.Err()
	}
	if b.merges {
		checker, err := d.checker()
		var op batch.Op
		for ops := b.ops; err == nil && checker != nil && ops.Next(&op); {
			err = check(checker, &op)
		}
		if err != nil {
			return 0, err
		}
	}
	s := write.Submission{Ops: b.ops, Conditions: b.conditions, Merges: b.merges, Show: value(o).NoWait}
	if d.node != nil {
		return d.node.Write(ctx, &s)
	}
	return d.writer.Write(ctx, &s)
}

// checker returns what checks operands, if anything does, or why there can be none.
func (d *DB) checker() (OperandChecker, error) {
	if operator := d.parts.Hooks.Current().Operator; operator != nil {
		checker, _ := operator.(OperandChecker)
		return checker, nil
	}
	if name := d.tree.State().Settings.Operator; name != "" {
		return nil, fmt.Errorf("%w: Merge needs the database's merge operator, %q, in Options.MergeOperator", ErrInvalid, name)
	}
	return nil, fmt.Errorf("%w: Merge needs a merge operator, in Options.MergeOperator", ErrInvalid)
}

func check(checker OperandChecker, op *batch.Op) error {
	if op.Verb != batch.Merge {
		return nil
	} else if err := checker.CheckOperand(op.Value); err != nil {
		return fmt.Errorf("%w operand: %w", ErrInvalid, err)
	}
	return nil
}

func (d *DB) checkOperand(op *batch.Op) error {
	if op.Verb != batch.Merge {
		return nil
	}
	checker, err := d.checker()
	if checker == nil {
		return err
	}
	return check(checker, op)
}

// write applies one operation, durably.
func (d *DB) write(ctx context.Context, op *batch.Op) error {
	_, err := d.writeWith(ctx, op, nil)
	return err
}

// writeWith applies one operation, and returns its number.
func (d *DB) writeWith(ctx context.Context, op *batch.Op, o *WriteOptions) (_ Seq, err error) {
	defer d.monitor.Writes.Start().End(&err)
	if err := op.Check(); err != nil {
		return 0, err
	}
	if err := d.checkOperand(op); err != nil {
		return 0, err
	}
	noWait := o != nil && o.NoWait
	if d.node != nil {
		return d.node.WriteOne(ctx, op, noWait)
	}
	seq, err := d.writer.CommitOne(ctx, op, write.Request{Show: noWait, Unchecked: op.Verb == batch.Merge})
	if errors.Is(err, write.ErrUnchecked) {
		return d.writer.Write(ctx, &write.Submission{Ops: batch.Ops(nil).Append(op), Merges: true, Show: noWait})
	} else if err != nil || noWait {
		return seq, err
	}
	return seq, d.writer.AwaitOutcome(ctx, seq)
}

// Put sets the value of key, and returns when that is durable.
func (d *DB) Put(ctx context.Context, key, value []byte) error {
	return d.PutExpiring(ctx, key, value, Expiry{})
}

// PutWith is like Put with options, and returns the number of the write.
func (d *DB) PutWith(ctx context.Context, key, value []byte, o *WriteOptions) (Seq, error) {
	return d.writeWith(ctx, &batch.Op{Verb: batch.Put, Key: key, Value: value}, o)
}

// PutExpiring is like Put for a row that expires.
func (d *DB) PutExpiring(ctx context.Context, key, value []byte, e Expiry) error {
	return d.write(ctx, &batch.Op{Verb: batch.Put, Key: key, Value: value, Expiry: e.when})
}

// Delete removes key, whether or not it exists, and returns when that is durable.
func (d *DB) Delete(ctx context.Context, key []byte) error {
	return d.write(ctx, &batch.Op{Verb: batch.Delete, Key: key})
}

// DeleteWith is like Delete with options, and returns the number of the write.
func (d *DB) DeleteWith(ctx context.Context, key []byte, o *WriteOptions) (Seq, error) {
	return d.writeWith(ctx, &batch.Op{Verb: batch.Delete, Key: key}, o)
}

// DeleteRange removes every key in keys, at a cost that does not depend on how many
// there are, and returns when that is durable.
//
// An empty string must not wipe a database by accident. So DeleteRange refuses a range
// with neither bound, such as an empty prefix, and an End that is empty but not nil.
// To delete all rows, pass [Everything].
func (d *DB) DeleteRange(ctx context.Context, keys Range) error {
	return d.write(ctx, deleteRange(keys))
}

// Merge combines operand with the value of key, by the database's merge operator
// and without reading it, and returns when that is durable.
//
// It fails with ErrInvalid if the value would pass [MaxValueSize]. To know that, it does
// read the row when the database holds some row that is nearly so large.
func (d *DB) Merge(ctx context.Context, key, operand []byte) error {
	return d.write(ctx, &batch.Op{Verb: batch.Merge, Key: key, Value: operand})
}

// MergeWith is like Merge with options, and returns the number of the write.
func (d *DB) MergeWith(ctx context.Context, key, operand []byte, o *WriteOptions) (Seq, error) {
	return d.writeWith(ctx, &batch.Op{Verb: batch.Merge, Key: key, Value: operand}, o)
}

// Ingest writes rows straight into tables, past the WAL, and makes them all appear
// at once, durably, under the number that it returns. It keeps none of their bytes. Keys
// must strictly ascend; otherwise, or if rows yields an error, nothing appears.
//
// A row that a read returned, and so has a Written time, expires exactly when it did
// before. For any other, a zero Expires stands for [Options.DefaultTTL].
//
// Other writes go on meanwhile, and count as earlier. A [Feed] reports an ingest
// with a [BypassError].
func (d *DB) Ingest(ctx context.Context, rows iter.Seq2[Row, error]) (Seq, error) {
	if d.node != nil {
		return d.node.Ingest(ctx, putsOf(rows))
	}
	return d.writer.Ingest(ctx, batch.Origin{}, putsOf(rows))
}

// putsOf checks the rows of an ingest, and makes puts of them.
func putsOf(rows iter.Seq2[Row, error]) write.Filler {
	return func(add func(*batch.Op) error) error {
		var last []byte
		var put batch.Op
		var count int64
		for row, err := range rows {
			count++
			put = batch.Op{Verb: batch.Put, Key: row.Key, Value: row.Value}
			if err == nil {
				err = put.Validate()
			}
			if err != nil {
				return err
			}
			if bytes.Compare(row.Key, last) <= 0 {
				return kv.ForKey(row.Key, fmt.Errorf("%w: Ingest needs ascending keys, but that of row %d is not after the one before it", ErrInvalid, count))
			}
			last = append(last[:0], row.Key...)
			if !row.Expires.IsZero() || !row.Written.IsZero() {
				put.Expiry = batch.At(row.Expires)
			}
			if err := add(&put); err != nil {
				return err
			}
		}
		return nil
	}
}
