package db

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/replica"
)

// leastQuiet is the least time before a feed delivers a commit without changes, so that one
// which is catching up does not deliver every old batch.
const leastQuiet = time.Second

// A Feed delivers durable batches in order, each once, across takeovers. On a DB
// they arrive as they become durable, and on a Reader as it follows.
//
// While it is open, GC keeps the WAL that it has yet to read. To resume in a later
// process, save the Seq of the last batch handled: [Options.Retention] says how long that works.
type Feed struct {
	feed   *replica.Feed
	listed listing
	handle *handle
	*narrowing
}

// A narrowing is the state of a feed for one range of keys.
type narrowing struct {
	keys    kv.Range  // set by Only
	skipped Commit    // the last batch outside keys, if none has been delivered since
	due     time.Time // when to deliver skipped all the same; zero for never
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
	last := d.tree.Durable.Load()
	if d.node == nil {
		last = d.writer.Last()
	} else if after > last {
		var err error
		if last, err = d.node.Last(ctx); err != nil {
			return nil, err
		}
	}
	return d.feed(ctx, after, last)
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
	return &Feed{feed: f, listed: h.open.feeds.add(nil), handle: h, narrowing: new(narrowing)}, nil
}

// Only makes the feed deliver just the changes within keys from now on, with each range
// delete cut to fit, and pass over batches that have none.
//
// A saved position would then expire while the range is quiet. So once a batch that was
// passed over is a quarter of [Options.Retention] old, the feed delivers a commit without
// changes, whose Seq the caller saves as usual.
func (f *Feed) Only(keys Range) { f.keys = kv.Range(keys).Clone() }

// Next waits for the next batch, which reads on the same handle then show. It never
// skips one unasked: where it cannot go on, it fails with ErrExpired, or a [BypassError].
// After other errors it may be called again.
func (f *Feed) Next(ctx context.Context) (Commit, error) {
	if f.feed == nil {
		return Commit{}, ErrClosed
	}
	c, err := f.next(ctx)
	if err == nil {
		f.skipped, f.due = Commit{}, time.Time{}
	}
	return c, err
}

func (f *Feed) next(ctx context.Context) (Commit, error) {
	for f.due.IsZero() {
		if c, err := f.take(ctx); err != nil || len(c.Changes) > 0 {
			return c, err
		}
		if retention := f.handle.tree.State().Settings.Retention; retention > 0 {
			age := f.handle.parts.Clock.Now().Std().Sub(f.skipped.Time)
			f.due = time.Now().Add(max(retention/4-age, leastQuiet))
		}
	}
	quiet, cancel := context.WithDeadline(ctx, f.due)
	defer cancel()
	for {
		c, err := f.take(quiet)
		if err != nil && quiet.Err() != nil && ctx.Err() == nil && f.handle.Err() == nil {
			return f.skipped, nil
		} else if err != nil || len(c.Changes) > 0 {
			return c, err
		}
	}
}

// take returns the next batch, with copies of its changes that are within the feed's keys.
func (f *Feed) take(ctx context.Context) (Commit, error) {
	b, err := f.feed.Next(ctx)
	if err != nil {
		return Commit{}, err
	}
	c := commitOf(b, f.keys)
	if len(c.Changes) == 0 {
		f.skipped = c
	}
	return c, nil
}

func commitOf(b *batch.Committed, keys kv.Range) Commit {
	c := Commit{Seq: b.Seq, Time: b.Time.Std()}
	var op batch.Op
	for ops := b.Ops.Within(keys); ops.Next(&op); {
		change := changeOf(&op)
		if !op.Deletes() {
			change.Expires = b.Expires(op.Expiry).Std()
			change.Expiry = At(change.Expires)
		}
		c.Changes = append(c.Changes, change)
	}
	return c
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
