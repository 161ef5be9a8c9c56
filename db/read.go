package db

import (
	"context"
	"errors"
	"iter"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/store"
)

// Readable is the reads that a [DB], a [Reader], a [Snapshot] and a [Txn] share.
// The methods of DB say more. Later releases may add to it.
type Readable interface {
	// Get returns the value of key, or ErrNotFound.
	Get(ctx context.Context, key []byte) ([]byte, error)
	// GetInto appends the value to dst.
	GetInto(ctx context.Context, dst, key []byte) ([]byte, error)
	// GetRow also says when the row was written and when it expires.
	GetRow(ctx context.Context, key []byte, o *ReadOptions) (Row, error)
	// GetMany fetches values in parallel, as of one moment.
	GetMany(ctx context.Context, keys [][]byte, o *ReadOptions) ([][]byte, error)
	// Has reports whether key has a row, without fetching a large value.
	Has(ctx context.Context, key []byte) (bool, error)
	// OpenValue gives the size of a value, and reads parts of it.
	OpenValue(ctx context.Context, key []byte, o *ReadOptions) (*ValueReader, error)
	// Scan yields the rows of a range, in order.
	Scan(ctx context.Context, keys Range, o *ScanOptions) iter.Seq2[Row, error]
	// Cursor returns a scan that can seek and move both ways.
	Cursor(ctx context.Context, keys Range, o *ScanOptions) *Cursor
	// Estimate sizes a range without reading its rows.
	Estimate(ctx context.Context, keys Range) (Estimate, error)
}

// ReadOptions configure a point read.
type ReadOptions struct {
	// Durable hides NoWait writes until they are durable. It does not apply to a
	// snapshot or a transaction, whose moment is already fixed.
	Durable bool
	// NoCache keeps what the read fetches out of the cache.
	NoCache bool
}

// A source is what tells the four kinds of Readable apart.
type source interface {
	// snapshot returns a hold on what a read of key sees, or a read of many if key is nil.
	snapshot(ctx context.Context, key []byte, durable bool) (read.Snapshot, error)
	// trace returns where a scan should record what it reads, or nil.
	trace() *read.Trace
	// refresh moves on from a view that has expired, and reports whether it could.
	refresh(ctx context.Context) bool
}

// reads implements Readable.
type reads struct {
	source  source
	cursors *openSet
	monitor *store.Monitor
}

// Get returns the value of key, or ErrNotFound.
func (r *reads) Get(ctx context.Context, key []byte) ([]byte, error) {
	row, err := r.get(ctx, []byte{}, key, ReadOptions{})
	return row.Value, err
}

// GetInto is like Get, but appends the value to dst. If dst has room, reading a
// cached row allocates nothing. After an error it returns dst unchanged.
func (r *reads) GetInto(ctx context.Context, dst, key []byte) ([]byte, error) {
	row, err := r.get(ctx, dst, key, ReadOptions{})
	if err != nil {
		return dst, err
	}
	return row.Value, nil
}

// GetRow is like Get, but also says when the row was written and when it expires.
func (r *reads) GetRow(ctx context.Context, key []byte, o *ReadOptions) (Row, error) {
	row, err := r.get(ctx, append([]byte{}, key...), key, value(o))
	if err != nil {
		return Row{}, err
	}
	n := len(key)
	return rowOf(&kv.Entry{Key: row.Value[:n:n], Value: row.Value[n:], Seq: row.Seq, Written: row.Written, Expires: row.Expires}), nil
}

func (r *reads) get(ctx context.Context, dst, key []byte, o ReadOptions) (_ cache.Row, err error) {
	defer r.monitor.Gets.Start().End(&err)
	if err := checkRead(ctx, key); err != nil {
		return cache.Row{}, err
	}
	for retried := false; ; retried = true {
		snap, err := r.source.snapshot(ctx, key, o.Durable)
		if err != nil {
			return cache.Row{}, err
		}
		row, err := snap.Get(ctx, dst, key, o.NoCache)
		snap.Release()
		if err == nil || retried || !r.refreshed(ctx, err) {
			return row, err
		}
	}
}

// refreshed reports whether a read that failed is worth repeating on a new view.
func (r *reads) refreshed(ctx context.Context, err error) bool {
	return err != ErrNotFound && errors.Is(err, ErrExpired) && r.source.refresh(ctx) //nolint:errorlint // a quick way out of the common case
}

func checkRead(ctx context.Context, key []byte) error {
	if err := kv.CheckKey(key); err != nil {
		return err
	}
	return ctx.Err()
}

// GetMany returns the values of keys as of one moment, in the same order, with nil
// for a row that is absent. It fetches in parallel, and joins neighbouring reads.
func (r *reads) GetMany(ctx context.Context, keys [][]byte, o *ReadOptions) (_ [][]byte, err error) {
	defer r.monitor.GetManys.Start().End(&err)
	tx, _ := r.source.(*Txn)
	for _, key := range keys {
		if err := checkRead(ctx, key); err != nil {
			return nil, err
		}
		if tx != nil {
			tx.txn.NoteRead(key)
		}
	}
	for retried := false; ; retried = true {
		snap, err := r.source.snapshot(ctx, nil, value(o).Durable)
		if err != nil {
			return nil, err
		}
		values, err := snap.GetMany(ctx, keys, value(o).NoCache)
		snap.Release()
		if err == nil || retried || !r.refreshed(ctx, err) {
			return values, err
		}
	}
}

// Estimate sizes a range from the tables' indexes, without reading its rows. In a
// transaction it counts as no read, and leaves out the transaction's own writes.
func (r *reads) Estimate(ctx context.Context, keys Range) (Estimate, error) {
	snap, err := r.source.snapshot(ctx, nil, false)
	if err != nil {
		return Estimate{}, err
	}
	defer snap.Release()
	e, err := snap.Estimate(ctx, kv.Range(keys))
	return Estimate(e), err
}

// value returns the options that o points to, or the defaults.
func value[T any](o *T) (options T) {
	if o != nil {
		options = *o
	}
	return options
}
