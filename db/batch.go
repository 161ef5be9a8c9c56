package db

import (
	"fmt"
	"iter"

	"github.com/slatekv/slatekv/internal/format/batch"
)

// A Batch is writes that take effect together, in order. The zero value is empty.
// Its methods copy their arguments. If one is given something invalid, the whole
// batch is refused when it is written.
type Batch struct {
	ops        batch.Ops
	conditions batch.Ops // as write.CommitIf takes them
	count      int
	merges     bool
	err        error
}

// Put sets the value of key.
func (b *Batch) Put(key, value []byte) { b.PutExpiring(key, value, Expiry{}) }

// PutExpiring sets the value of key until it expires.
func (b *Batch) PutExpiring(key, value []byte, e Expiry) {
	b.add(&batch.Op{Verb: batch.Put, Key: key, Value: value, Expiry: e.when})
}

// Delete removes key.
func (b *Batch) Delete(key []byte) { b.add(&batch.Op{Verb: batch.Delete, Key: key}) }

// DeleteRange removes every key in keys.
func (b *Batch) DeleteRange(keys Range) { b.add(deleteRange(keys)) }

// Merge combines operand with the value of key, by the database's merge operator.
func (b *Batch) Merge(key, operand []byte) { b.MergeExpiring(key, operand, Expiry{}) }

// MergeExpiring is like Merge, but the operand stops counting when it expires.
func (b *Batch) MergeExpiring(key, operand []byte, e Expiry) {
	b.merges = true
	b.add(&batch.Op{Verb: batch.Merge, Key: key, Value: operand, Expiry: e.when})
}

func deleteRange(keys Range) *batch.Op {
	return &batch.Op{Verb: batch.DeleteRange, Key: keys.Start, Value: keys.End}
}

func (b *Batch) add(op *batch.Op) {
	b.count++
	if b.err != nil {
		return
	}
	if err := b.ops.Admit(op); err != nil {
		b.err = fmt.Errorf("operation %d of the batch: %w", b.count, err)
	}
}

// IfAbsent makes the whole batch depend on key having no row. See [DB.Write].
func (b *Batch) IfAbsent(key []byte) { b.require(&batch.Op{Verb: batch.Delete, Key: key}) }

// IfEqual makes the whole batch depend on key having a row with this value. See [DB.Write].
func (b *Batch) IfEqual(key, value []byte) {
	b.require(&batch.Op{Verb: batch.Put, Key: key, Value: value})
}

func (b *Batch) require(condition *batch.Op) {
	if b.err != nil {
		return
	}
	if err := b.conditions.Admit(condition); err != nil {
		b.err = fmt.Errorf("a condition of the batch: %w", err)
	}
}

// Changes yields the operations in order, without the conditions. It lends their bytes,
// which are valid until Reset, and must not be changed. If the batch was given something
// invalid, it yields only that error.
func (b *Batch) Changes() iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		if b.err != nil {
			yield(Change{}, b.err)
			return
		}
		var op batch.Op
		for ops := b.ops; ops.Next(&op); {
			if !yield(changeOf(&op), nil) {
				return
			}
		}
	}
}

// Len returns the number of operations, which leaves out conditions.
func (b *Batch) Len() int { return b.count }

// Size returns about how many bytes the batch holds.
func (b *Batch) Size() int { return len(b.ops) + len(b.conditions) }

// Reset empties the batch, and keeps its memory for reuse.
func (b *Batch) Reset() { *b = Batch{ops: b.ops[:0], conditions: b.conditions[:0]} }
