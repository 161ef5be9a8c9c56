package db

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/replica"
)

// A Feed delivers durable batches in order, each once, across takeovers. On a DB
// they arrive as they become durable, and on a Reader as it follows.
//
// While it is open, GC keeps the WAL that it has yet to read. To resume in a later
// process, save the Seq of the last batch handled, and set [Options.Retention].
type Feed struct {
	feed   *replica.Feed
	listed *openItem
}

// A Commit is a batch as a feed delivers it. The caller may keep it.
type Commit struct {
	Seq     Seq       // a later feed resumes after this
	Time    time.Time // when it was written
	Changes []Change  // in the order in which they apply
}

// A Change is one operation of a batch.
type Change struct {
	Op      Op
	Key     []byte
	Value   []byte    // the value of a put, or the operand of a merge
	Range   Range     // of a range delete, which has no Key
	Expires time.Time // zero if it never does, or if the batch has yet to be written
	Expiry  Expiry    // what to pass to PutExpiring or MergeExpiring to repeat the change
}

// changeOf returns op as it was given, and shares its bytes.
func changeOf(op *batch.Op) Change {
	change := Change{Op: opOf[op.Verb], Key: op.Key}
	switch op.Verb {
	case batch.DeleteRange:
		change.Key, change.Range = nil, deletable(op.Range())
	case batch.Put, batch.Merge:
		change.Value, change.Expiry = op.Value, Expiry{op.Expiry}
	}
	return change
}

// An Op is a kind of change.
type Op uint8

// The kinds of change.
const (
	OpPut Op = iota
	OpDelete
	OpMerge
	OpDeleteRange
)

var opOf = [...]Op{batch.Put: OpPut, batch.Delete: OpDelete, batch.Merge: OpMerge, batch.DeleteRange: OpDeleteRange}

// String returns "put", "delete", "merge" or "delete-range".
func (op Op) String() string { return [...]string{"put", "delete", "merge", "delete-range"}[op&3] }

// Feed starts a feed of the batches that follow the one numbered after. Use a durable
// snapshot's Seq to go on from that snapshot, or Stats().Durable to start from now. If
// that part of the WAL is gone, it fails with ErrExpired. The caller closes the feed.
func (d *DB) Feed(ctx context.Context, after Seq) (*Feed, error) {
	return d.feed(ctx, after, d.writer.Last())
}

// feed refuses a position beyond last, which would skip the writes up to it in silence.
func (h *handle) feed(ctx context.Context, after, last Seq) (*Feed, error) {
	if err := h.Err(); err != nil {
		return nil, err
	}
	f, err := replica.OpenFeed(ctx, h.parts.Conn, h.tree, h.hub, h.pins, after)
	if err != nil {
		return nil, err
	}
	if after > last {
		f.Close()
		return nil, fmt.Errorf("%w: no write has the number %d yet; the last is %d", ErrInvalid, after, last)
	}
	return &Feed{f, h.open.feeds.add(nil)}, nil
}

// Next waits for the next batch, which reads on the same handle then show. It never
// skips one: where it cannot go on, it fails with ErrExpired, or a [BypassError]. After
// other errors it may be called again.
func (f *Feed) Next(ctx context.Context) (Commit, error) {
	if f.feed == nil {
		return Commit{}, ErrClosed
	}
	b, err := f.feed.Next(ctx)
	if err != nil {
		return Commit{}, err
	}
	c := Commit{Seq: b.Seq, Time: b.Time.Std()}
	var op batch.Op
	for ops := append(batch.Ops{}, b.Ops...); ops.Next(&op); {
		change := changeOf(&op)
		if !op.Deletes() {
			change.Expires = b.Expires(op.Expiry).Std()
			change.Expiry = At(change.Expires)
		}
		c.Changes = append(c.Changes, change)
	}
	return c, nil
}

// Close releases the feed. It may be called more than once.
func (f *Feed) Close() {
	if f.feed != nil {
		f.feed.Close()
		f.listed.remove()
		f.feed = nil
	}
}

// deletable returns keys in a form that DeleteRange accepts, so that a change can be
// applied to another database as it is.
func deletable(keys kv.Range) Range {
	switch {
	case len(keys.End) > 0:
		return Range(keys)
	case len(keys.Start) > 0:
		return Range{Start: keys.Start}
	}
	return Everything()
}
