package db

import (
	"bytes"
	"context"
	"iter"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/table"
)

// ScanOptions configure a scan or a cursor.
type ScanOptions struct {
	// Reverse yields the highest key first.
	Reverse bool
	// Borrow lends each row's bytes, which saves an allocation. They are valid only
	// until the next row, and must not be changed.
	Borrow bool
	// Durable and NoCache are as in [ReadOptions].
	Durable, NoCache bool
	// KeysOnly leaves each row's Value nil, and so fetches no large value, unless merge
	// operands lie on top of it. The rest of the row is there, with its Size.
	KeysOnly bool
}

// Scan yields the rows in keys, in order, as of the moment when the loop starts. A
// range whose end is not after its start has no rows. An error ends the loop.
func (r *reads) Scan(ctx context.Context, keys Range, o *ScanOptions) iter.Seq2[Row, error] {
	return func(yield func(Row, error) bool) {
		c := Cursor{ctx: ctx, reads: r, keys: keys, options: value(o)}
		defer c.Close()
		for c.open(); c.Next(); {
			if !yield(c.Row(), nil) {
				return
			}
		}
		if c.err != nil {
			yield(Row{}, c.err)
		}
	}
}

// A Cursor is a scan that can seek. It shows the moment when it was made, and keeps
// that moment's memory and tables until it is closed.
type Cursor struct {
	ctx     context.Context
	reads   *reads
	keys    Range
	options ScanOptions

	scan   *read.Scan
	listed *openItem
	sought bool
	entry  *kv.Entry
	err    error
}

// Cursor returns a cursor that stands before the first row in keys. The context
// applies to all its calls. The caller closes it.
func (r *reads) Cursor(ctx context.Context, keys Range, o *ScanOptions) *Cursor {
	c := &Cursor{ctx: ctx, reads: r, keys: keys, options: value(o)}
	c.open()
	return c
}

func (c *Cursor) open() {
	var snap read.Snapshot
	if snap, c.err = c.reads.source.snapshot(c.ctx, nil, c.options.Durable); c.err == nil {
		options := table.IterOptions{Range: kv.Range(c.keys), Reverse: c.options.Reverse, NoFill: c.options.NoCache}
		c.scan = snap.Scan(c.ctx, options, c.options.KeysOnly, c.reads.source.trace())
		c.listed = c.reads.cursors.add(nil)
	}
}

// Seek makes Next find the first row at or after key or, in reverse, the last row
// at or before it. It may go backwards. An empty key returns to the start.
func (c *Cursor) Seek(key []byte) {
	if c.scan == nil {
		return
	}
	if c.options.Reverse && len(key) > 0 {
		key = kv.After(key)
	}
	c.scan.Seek(key)
	c.sought, c.entry = true, nil
}

// Next moves to the next row. It returns false at the end or after an error.
func (c *Cursor) Next() bool {
	if c.scan == nil {
		if c.err == nil {
			c.err = ErrClosed
		}
		return false
	}
	if !c.sought {
		c.Seek(nil)
	}
	c.entry = c.scan.Next()
	if c.entry == nil {
		if c.err = c.scan.Err(); c.err != nil {
			c.reads.refreshed(c.ctx, c.err) // too late for this scan, but not for the next
		}
	}
	return c.entry != nil
}

// Row returns the row that Next found.
func (c *Cursor) Row() Row {
	switch {
	case c.entry == nil:
		return Row{}
	case c.options.KeysOnly:
		row := rowOf(c.entry)
		row.Value, row.Size = nil, c.scan.Size()
		if !c.options.Borrow {
			row.Key = bytes.Clone(row.Key)
		}
		return row
	case c.options.Borrow:
		return rowOf(c.entry)
	}
	return rowOf(c.entry).clone()
}

// Err returns the error that stopped the cursor, or nil.
func (c *Cursor) Err() error { return c.err }

// Close releases the cursor. It may be called more than once.
func (c *Cursor) Close() {
	if c.scan != nil {
		c.scan.Close()
		c.listed.remove()
		c.scan, c.entry = nil, nil
	}
}
