package db

import (
	"bytes"
	"context"
	"errors"

	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/node"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/write"
)

// A Txn reads the database as of its start, with its own writes laid over that, and
// applies those writes atomically if it commits. It takes no locks: a commit fails
// with ErrConflict if a later write changed a key that it read or a stretch that it
// scanned, whether or not there was a row.
//
// It starts from the latest commit, durable or not, so that a hot key can take many
// commits for each PUT. Commit and Rollback return only when what it read is
// durable: do not act on what it read before then.
//
// If more than [Options.Memory], and at least 64 MiB, is written while it is open, its
// commit reads again all that it depends on, and conflicts if any row differs.
type Txn struct {
	reads
	db     *DB
	txn    *write.Txn
	ender  ender
	listed listing
}

// An ender is a transaction of the writer, or of a node.
type ender interface {
	Commit(context.Context) (Seq, error)
	Rollback(context.Context) error
}

// TxnOptions configure a transaction.
type TxnOptions struct {
	// SnapshotIsolation makes a commit conflict only over keys that it writes or has
	// marked. That allows write skew; the default is serializable.
	SnapshotIsolation bool
	// NoWait makes Commit and Rollback wait for nothing, as in [WriteOptions].
	NoWait bool
}

// Begin starts a transaction, which the caller must commit or roll back. Most
// programs are better served by [DB.Update].
func (d *DB) Begin(ctx context.Context, o *TxnOptions) (*Txn, error) {
	tx, err := d.begin(ctx, write.TxnOptions(value(o)))
	if err != nil {
		return nil, err
	}
	tx.listed = d.open.transactions.add(nil)
	return tx, nil
}

func (d *DB) begin(ctx context.Context, o write.TxnOptions) (*Txn, error) {
	if d.node != nil {
		t, err := d.node.Begin(ctx, o)
		if err != nil {
			return nil, err
		}
		return d.wrap(t.Txn, t), nil
	}
	t, err := write.BeginTxn(ctx, d.writer, o)
	return d.wrap(t, t), err
}

func (d *DB) wrap(t *write.Txn, e ender) *Txn {
	tx := &Txn{db: d, txn: t, ender: e}
	tx.reads = reads{tx, &d.open.cursors, d.parts.Monitor}
	return tx
}

// Update runs f in a serializable transaction, and commits it durably unless f
// fails. After a conflict it runs f again, so f should have no other effects.
//
// An update that keeps conflicting claims what it has read, and other writes to those keys
// wait for its next try. So it commits within a few tries, however long f takes. A claim
// lapses once f has run for twice as long as before, plus 250 ms.
func (d *DB) Update(ctx context.Context, f func(*Txn) error) error {
	_, err := d.UpdateWith(ctx, nil, f)
	return err
}

// UpdateWith is like Update with options. It returns the number of the commit, or
// zero if f wrote nothing.
func (d *DB) UpdateWith(ctx context.Context, o *TxnOptions, f func(*Txn) error) (_ Seq, err error) {
	defer d.monitor.Commits.Start().End(&err)
	if d.node != nil {
		return d.node.Update(ctx, write.TxnOptions(value(o)), func(t *node.Txn) error { return f(d.wrap(t.Txn, t)) })
	}
	return d.writer.Update(ctx, write.TxnOptions(value(o)), func(t *write.Txn) error { return f(d.wrap(t, t)) })
}

// PutIfAbsent durably sets the value of key unless it has one, and reports whether
// it did. For an expiry, or several keys, see [Batch.IfAbsent].
func (d *DB) PutIfAbsent(ctx context.Context, key, value []byte) (bool, error) {
	return d.putIf(ctx, key, value, func(_ []byte, found bool) bool { return !found })
}

// CompareAndSwap durably sets the value of key if it exists and equals old, and
// reports whether it did. The row expires when it would have before. To give it a new
// expiry, or to delete it, see [Batch.IfEqual].
func (d *DB) CompareAndSwap(ctx context.Context, key, old, value []byte) (bool, error) {
	return d.putIf(ctx, key, value, func(have []byte, found bool) bool { return found && bytes.Equal(have, old) })
}

func (d *DB) putIf(ctx context.Context, key, value []byte, wanted func(have []byte, found bool) bool) (bool, error) {
	seq, err := d.UpdateWith(ctx, nil, func(tx *Txn) error {
		have, err := tx.GetRow(ctx, key, nil)
		found := err == nil
		switch {
		case !found && !errors.Is(err, ErrNotFound):
			return err
		case !wanted(have.Value, found):
			return nil
		case found:
			return tx.PutExpiring(key, value, At(have.Expires))
		}
		return tx.Put(key, value)
	})
	return seq != 0 && err == nil, err
}

func (tx *Txn) snapshot(_ context.Context, key []byte, _ bool) (read.Snapshot, error) {
	if key == nil {
		return tx.txn.Snapshot()
	}
	return tx.txn.Read(key)
}

func (tx *Txn) trace() *read.Trace           { return tx.txn.Trace() }
func (tx *Txn) refresh(context.Context) bool { return false }

// Put sets the value of key.
func (tx *Txn) Put(key, value []byte) error { return tx.PutExpiring(key, value, Expiry{}) }

// PutExpiring sets the value of key until it expires.
func (tx *Txn) PutExpiring(key, value []byte, e Expiry) error {
	return tx.txn.Write(&batch.Op{Verb: batch.Put, Key: key, Value: value, Expiry: e.when})
}

// Delete removes key.
func (tx *Txn) Delete(key []byte) error { return tx.txn.Write(&batch.Op{Verb: batch.Delete, Key: key}) }

// DeleteRange removes every key in keys.
func (tx *Txn) DeleteRange(keys Range) error { return tx.txn.Write(deleteRange(keys)) }

// Merge combines operand with the value of key. It reads nothing, so in a
// serializable transaction it is no cause of conflict.
func (tx *Txn) Merge(key, operand []byte) error { return tx.MergeExpiring(key, operand, Expiry{}) }

// MergeExpiring is like Merge, but the operand stops counting when it expires.
func (tx *Txn) MergeExpiring(key, operand []byte, e Expiry) error {
	op := batch.Op{Verb: batch.Merge, Key: key, Value: operand, Expiry: e.when}
	if err := tx.db.checkOperand(&op); err != nil {
		return err
	}
	return tx.txn.Write(&op)
}

// MarkRead makes the commit conflict with a later write to key, as if it had been
// read, also under snapshot isolation.
func (tx *Txn) MarkRead(key []byte) { tx.txn.MarkRead(key) }

// Exempt keeps this transaction's writes to key out of all conflict checks, its own
// and others'. It suits a statistic whose exact value nobody relies on.
func (tx *Txn) Exempt(key []byte) { tx.txn.Exempt(key) }

// Commit applies the writes and ends the transaction. It returns the number of the
// commit, or zero if there were no writes.
func (tx *Txn) Commit(ctx context.Context) (_ Seq, err error) {
	defer tx.monitor.Commits.Start().End(&err)
	tx.listed.remove()
	return tx.ender.Commit(ctx)
}

// Rollback ends the transaction without its writes. After Commit it does nothing,
// so it can be deferred.
func (tx *Txn) Rollback(ctx context.Context) error {
	tx.listed.remove()
	return tx.ender.Rollback(ctx)
}
