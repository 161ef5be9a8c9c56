package db

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/node"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
)

// A Moment is a point in the history that [Options.Retention] keeps. One that is too long ago
// gets ErrExpired, and one in the future ErrInvalid. Both errors give the [Window].
type Moment struct{ at replica.Moment }

// AtSeq returns the moment just after the write numbered seq. So AtSeq(seq-1) is just before
// it, whether or not a write has that number.
func AtSeq(seq Seq) Moment { return Moment{replica.Moment{By: replica.BySeq, Seq: seq}} }

// AtTime returns the moment that has every write which committed by t, to the millisecond.
func AtTime(t time.Time) Moment {
	return Moment{replica.Moment{By: replica.ByTime, Time: kv.TimeOf(t)}}
}

// String returns "write N", or the time in UTC.
func (m Moment) String() string { return m.at.String() }

// A Window is the moments that can be read and restored. It encodes as JSON.
type Window struct {
	First Seq       `json:"first"` // the earliest number for [AtSeq]
	Last  Seq       `json:"last"`  // the last durable write
	From  time.Time `json:"from"`  // the earliest time for [AtTime]
	To    time.Time `json:"to"`    // the present, by the store's clock
}

// History returns the window of the database at url, or ErrExpired if that keeps no history.
// It writes nothing, and needs no key.
func History(ctx context.Context, url string, o *Options) (window Window, err error) {
	err = visitLive(ctx, "read the history of", url, o, func(conn *store.Conn, state *manifest.State) error {
		w, err := replica.FindWindow(ctx, conn, state)
		window = Window{First: w.First, Last: w.Last, From: w.From.Std(), To: w.To.Std()}
		return err
	})
	return window, err
}

// A PastCommit is a commit as [Commits] lists it.
type PastCommit struct {
	Commit
	// Bypass is "ingest", "restore" or "no-wal" if the changes went straight into tables. They are
	// then not listed, and one PastCommit may stand for several writes, of which Seq is the last.
	Bypass string
}

var bypassNames = map[manifest.Bypass]string{manifest.Ingested: "ingest", manifest.Restored: "restore", manifest.Unlogged: "no-wal"}

// Commits yields the commits that followed a moment, in order, up to the last that is durable.
// Each has only its changes within keys, and one that has none is left out, unless it bypassed
// the WAL. Commits reads the WAL of all of them, and writes nothing. An error ends it.
func Commits(ctx context.Context, url string, after Moment, keys Range, o *Options) iter.Seq2[PastCommit, error] {
	return func(yield func(PastCommit, error) bool) {
		more := true
		err := visitLive(ctx, "read the history of", url, o, func(conn *store.Conn, state *manifest.State) error {
			for e, err := range replica.Events(ctx, conn, state, after.at) {
				if err != nil {
					return err
				}
				if c := commitOf(&e.Committed, kv.Range(keys)); len(c.Changes) > 0 || e.Bypass != 0 {
					more = yield(PastCommit{c, bypassNames[e.Bypass]}, nil)
				}
				if !more {
					break
				}
			}
			return nil
		})
		if err != nil && more {
			yield(PastCommit{}, err)
		}
	}
}

// OpenAt returns a reader that stays at a moment of the past. It shows the rows as they were
// then, so none expires in it, and its Stats().Durable is the last write that it shows. It goes
// on working after the moment has left the window, as long as it is [Reader.Pinned].
func OpenAt(ctx context.Context, url string, at Moment, o *Options) (*Reader, error) {
	h, err := newHandle(ctx, url, o)
	if err != nil {
		return nil, fmt.Errorf("open: %w", err)
	}
	if err := h.openPast(ctx, at.at); err != nil {
		return nil, h.abandon(ctx, "open", err)
	}
	return h.reader(), nil
}

func (h *handle) openPast(ctx context.Context, at replica.Moment) error {
	state, err := h.parts.LoadUnlocked(ctx)
	if err != nil {
		return err
	}
	past, err := replica.Rewind(ctx, h.parts.Conn, state, at)
	if err != nil {
		return err
	}
	if !h.options.NoPin {
		if h.pins, err = pin.KeepPast(ctx, h.parts.Store, state, past.Versions, h.options.Lease, h.parts.Monitor.Logger); err != nil {
			return err
		}
	}
	h.newStillTree()
	h.tree.Moment = past.Time
	if err := h.follower.Adopt(ctx, past.State); err != nil {
		return err
	}
	if err := h.follower.Replay(ctx); err != nil {
		return past.Explain(ctx, h.parts.Conn, err)
	}
	return past.Confirm(ctx, h.parts.Conn) // now that the pin is stored
}

// Restore gives the keys in a range the rows that they had at a moment, and removes those that
// they lacked, as one durable write. To restore every key, pass [Everything]. It copies no
// table, and other writes go on meanwhile.
//
// The rows keep their Seq, Written and Expires, so one that has expired since stays gone.
// Transactions, readers and feeds see a restore as they do an [DB.Ingest]. To undo the restore
// that was numbered seq, restore to AtSeq(seq-1).
func (d *DB) Restore(ctx context.Context, at Moment, keys Range) (Seq, error) {
	bounds := kv.Range(keys).Clone()
	if len(bounds.Start)+len(bounds.End) == 0 || bounds.End != nil && len(bounds.End) == 0 {
		return 0, fmt.Errorf("%w: a range to restore needs a bound, and an End that is nil or not empty; pass Everything() to restore every key", ErrInvalid)
	} else if bounds.Empty() || max(len(bounds.Start), len(bounds.End)) > kv.MaxKey+1 {
		return 0, fmt.Errorf("%w: a range to restore must start before it ends, with bounds no longer than a key", ErrInvalid)
	}
	if d.node != nil {
		return d.node.Restore(ctx, node.Restoration{At: at.at, Keys: bounds})
	}
	return d.writer.Restore(ctx, batch.Origin{}, at.at, bounds)
}

// CreateCheckpointAt is like [CreateCheckpoint] for a moment of the past, which then outlasts
// the window. It needs the keys of an encrypted database.
func CreateCheckpointAt(ctx context.Context, url, name string, at Moment, lifetime time.Duration, o *Options) (Checkpoint, error) {
	var c manifest.Checkpoint
	err := visitLive(ctx, "checkpoint", url, o, func(conn *store.Conn, _ *manifest.State) (err error) {
		c, err = checkpoint.CreateAt(ctx, conn, at.at, name, lifetime)
		return err
	})
	return checkpointOf(c), err
}

// VerifyAt is like [Verify] for what one moment of the past needs. It keeps that with a
// checkpoint meanwhile.
func VerifyAt(ctx context.Context, url string, at Moment, o *AdminOptions) (report VerifyReport, err error) {
	var verdict error
	err = visit(ctx, "verify", url, o.options(), func(parts *engine.Parts, with *Options) error {
		if with.NoPin {
			return fmt.Errorf("%w options: verifying a moment writes a checkpoint, which NoPin forbids", ErrInvalid)
		}
		name, release, err := checkpoint.Borrow(ctx, parts.Conn, at.at)
		if err != nil {
			return err
		}
		defer release()
		report, verdict = VerifyCheckpoint(ctx, url, name, o)
		return nil
	})
	if verdict != nil {
		return report, verdict
	}
	return report, err
}
