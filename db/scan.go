package db

import (
	"bytes"
	"context"
	"fmt"
	"iter"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/meter"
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
	// Limit, if positive, ends the scan after this many rows. It is cheaper than leaving
	// the loop, since the scan then fetches what those rows need, and all at once. A cursor
	// counts afresh after each Seek and each change of direction.
	Limit int
	// After leaves out this key and all that come before it in the scan's order. Set it to
	// the last key of one page to get the next. It is a string, so options stay comparable.
	After string
}

// iterOptions returns what a scan of keys reads.
func (o *ScanOptions) iterOptions(keys Range) table.IterOptions {
	var rest kv.Range
	if o.After != "" && o.Reverse {
		rest.End = []byte(o.After)
	} else if o.After != "" {
		rest.Start = kv.After([]byte(o.After))
	}
	return table.IterOptions{Range: kv.Range(keys).Intersect(rest), Reverse: o.Reverse, NoFill: o.NoCache, Limit: int64(o.Limit)}
}

// Scan yields the rows in keys, in order, as of the moment when the loop starts. A
// range whose end is not after its start has no rows. An error ends the loop.
func (r *reads) Scan(ctx context.Context, keys Range, o *ScanOptions) iter.Seq2[Row, error] {
	options := value(o)
	return func(yield func(Row, error) bool) {
		c := Cursor{ctx: ctx, reads: r, keys: keys, options: options}
		defer c.Close()
		var row Row
		for c.open(); c.Next(); {
			c.fill(&row)
			if !yield(row, nil) {
				return
			}
		}
		if c.err != nil {
			yield(Row{}, c.err)
		}
	}
}

// A Cursor is a scan that can seek and move both ways. It shows the moment when it was
// made, and keeps that moment's memory and tables until it is closed.
//
// It stands on a row, or between two, or beyond an end. When it is new it stands outside
// the range, so Next finds the first row and Prev the last.
type Cursor struct {
	ctx     context.Context
	reads   *reads
	keys    Range
	options ScanOptions

	call   meter.Call
	scan   *read.Scan
	listed listing
	sought bool      // the scan stands where the cursor does
	back   bool      // the scan runs against the cursor's order, for Prev
	rows   int       // found since the scan's last seek
	entry  *kv.Entry // nil unless the cursor is on a row
	edge   []byte    // otherwise it is just below this key, or outside the range if that is empty
	err    error
}

// Cursor returns a cursor over the rows in keys. The context
// applies to all its calls. The caller closes it.
func (r *reads) Cursor(ctx context.Context, keys Range, o *ScanOptions) *Cursor {
	c := &Cursor{ctx: ctx, reads: r, keys: keys, options: value(o)}
	c.open()
	return c
}

func (c *Cursor) open() {
	c.call = c.reads.monitor.Scans.Start()
	if c.options.Limit < 0 {
		c.err = fmt.Errorf("%w options: Limit is negative", ErrInvalid)
		return
	}
	var snap read.Snapshot
	if snap, c.err = c.reads.source.snapshot(c.ctx, nil, c.options.Durable); c.err == nil {
		c.scan = snap.Scan(c.ctx, c.options.iterOptions(c.keys), c.options.KeysOnly, c.reads.source.trace())
		c.listed = c.reads.cursors.add(nil)
	}
}

// Seek makes Next find the first row at or after key or, in reverse, the last row
// at or before it. Prev finds the row on the other side. An empty key leaves the
// cursor as it was when new.
func (c *Cursor) Seek(key []byte) {
	c.standBeside(key, c.options.Reverse && len(key) > 0)
	c.sought = false
}

// standBeside moves the cursor off its row, to just below or just above key.
func (c *Cursor) standBeside(key []byte, above bool) {
	c.entry, c.edge = nil, append(c.edge[:0], key...)
	if above {
		c.edge = append(c.edge, 0)
	}
}

// Next moves to the next row. It returns false at the end or after an error.
func (c *Cursor) Next() bool { return c.move(false) }

// Prev moves to the row before, in the cursor's order. It returns false at the start or
// after an error. A change of direction costs as much as a Seek.
func (c *Cursor) Prev() bool { return c.move(true) }

func (c *Cursor) move(back bool) bool {
	if c.scan == nil {
		if c.err == nil {
			c.err = ErrClosed
		}
		return false
	}
	if back != c.back || !c.sought {
		c.aim(back)
	}
	if c.rows == c.options.Limit && c.rows > 0 {
		c.leaveRow()
		return false
	}
	c.entry = c.scan.Next()
	if c.entry != nil {
		c.rows++
		return true
	}
	c.edge = c.edge[:0]
	if c.err = c.scan.Err(); c.err != nil {
		c.reads.refreshed(c.ctx, c.err) // too late for this scan, but not for the next
	}
	return false
}

// aim makes the scan start from where the cursor stands.
func (c *Cursor) aim(back bool) {
	if back != c.back {
		c.back = back
		c.leaveRow()
		c.scan.Turn()
	}
	c.scan.Seek(c.edge)
	c.sought, c.rows = true, 0
}

// leaveRow moves the cursor just past its row, if it is on one, in the direction of travel.
func (c *Cursor) leaveRow() {
	if c.entry != nil {
		c.standBeside(c.entry.Key, c.back == c.options.Reverse)
	}
}

// Row returns the row that Next or Prev found.
func (c *Cursor) Row() (row Row) {
	if c.entry != nil {
		c.fill(&row)
	}
	return row
}

func (c *Cursor) fill(row *Row) {
	row.set(c.entry)
	if c.options.KeysOnly {
		row.Value, row.Size = nil, c.scan.Size()
		if !c.options.Borrow {
			row.Key = bytes.Clone(row.Key)
		}
	} else if !c.options.Borrow {
		row.own()
	}
}

// Err returns the error that stopped the cursor, or nil.
func (c *Cursor) Err() error { return c.err }

// Close releases the cursor. It may be called more than once.
func (c *Cursor) Close() {
	c.call.End(&c.err)
	c.call = meter.Call{}
	if c.scan != nil {
		c.scan.Close()
		c.listed.remove()
		c.scan, c.entry = nil, nil
	}
}
