package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store/pin"
)

const readerPoll = 2 * time.Second

// A Reader reads a database from any process, without disturbing its writer. It
// shows a prefix of the durable writes, which never goes back.
type Reader struct {
	reads
	handle
	poller   *replica.Poller // nil at a checkpoint or a moment
	leaving  context.Context // ends when Close is called, which cuts a promotion short
	leave    context.CancelFunc
	turn     *semaphore.Weighted // held by Promote and Close; guards closed
	closed   bool
	promoted *DB // set by Promote; also guarded by turn
}

// OpenReader returns a reader that follows the writer, starting with every write
// that is durable now. If the store will not take a write, it logs a warning and
// goes without a pin; see [Reader.Pinned].
func OpenReader(ctx context.Context, url string, o *Options) (*Reader, error) {
	h, err := newHandle(ctx, url, o)
	if err != nil {
		return nil, fmt.Errorf("open: %w", err)
	}
	if err := h.follow(ctx); err != nil {
		return nil, h.abandon(ctx, "open", err)
	}
	r := h.reader()
	r.poller = replica.Poll(h.follower, cmp.Or(h.options.PollInterval, readerPoll))
	h.tree.Freshness.CheckBy(r.Sync)
	return r, nil
}

func (h *handle) follow(ctx context.Context) error {
	state, err := h.parts.Load(ctx)
	if err != nil {
		return err
	}
	if !h.options.NoPin {
		if h.pins, err = pin.KeepIfAble(ctx, h.parts.Store, state, h.options.Lease, h.parts.Monitor.Logger); err != nil {
			return err
		}
	}
	h.newTree()
	// Sync reads the manifest again, now that the pin is stored.
	if err := h.follower.Adopt(ctx, state); err != nil {
		return err
	}
	return h.follower.Sync(ctx)
}

func (h *handle) reader() *Reader {
	r := &Reader{handle: *h, turn: semaphore.NewWeighted(1)}
	r.reads = reads{r, &h.open.cursors, h.parts.Monitor}
	r.leaving, r.leave = context.WithCancel(context.Background())
	return r
}

func (r *Reader) refresh(ctx context.Context) bool { return r.poller != nil && r.Sync(ctx) == nil }

func (r *Reader) snapshot(ctx context.Context, key []byte, _ bool) (read.Snapshot, error) {
	return r.handle.snapshot(ctx, key, true)
}

// Pinned reports whether GC knows of this reader. If not, a snapshot or scan that
// outlasts a compaction may fail with ErrExpired, but never returns wrong data.
func (r *Reader) Pinned() bool { return r.pins.Stored() || r.poller == nil && r.tree.Moment == 0 }

// Sync returns once the reader shows every write that was durable before the call.
// At a checkpoint or a moment it does nothing.
func (r *Reader) Sync(ctx context.Context) error {
	if r.poller == nil {
		return r.Err()
	}
	return r.orPromoted(ctx, r.poller.Sync(ctx), func(d *DB) error { return d.Sync(ctx) })
}

// orPromoted returns the poller's answer, unless a promotion has stopped the poller.
func (r *Reader) orPromoted(ctx context.Context, answer error, ask func(*DB) error) error {
	if !errors.Is(answer, ErrClosed) {
		return answer
	}
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	promoted := r.promoted
	r.turn.Release(1)
	if promoted == nil {
		return cmp.Or(r.Err(), answer)
	}
	return ask(promoted)
}

// WaitDurable returns nil once the write numbered seq is durable and this reader
// shows it, or ErrLost if it never will be. Passing a write's number from one
// process to another thus gives read-your-writes.
func (r *Reader) WaitDurable(ctx context.Context, seq Seq) error {
	if r.poller != nil {
		return r.orPromoted(ctx, r.poller.Wait(ctx, seq), func(d *DB) error { return d.WaitDurable(ctx, seq) })
	} else if seq > r.tree.Durable.Load() {
		return fmt.Errorf("%w: write %d is not in the checkpoint or moment that the reader shows", ErrInvalid, seq)
	}
	return r.tree.State().Fate(seq)
}

// PromoteOptions add to the terms in the reader's [Options], for a standby that learns
// them only when it is told to take over.
type PromoteOptions struct {
	// Generation is as in [Options]. The higher of the two counts.
	Generation uint64
	// RefuseLiveWriter is as in [Options]. Either of the two turns it on.
	RefuseLiveWriter bool
}

// Promote makes this process the writer, as [Open] would with the reader's options,
// but keeps the warm cache and replays only what it has not yet seen.
//
// On success the DB takes the reader's place: the reader's reads, snapshots and feeds
// go on until the DB is closed, and its own Close does nothing. After a refusal, such
// as a [LiveWriterError], it is still a reader.
func (r *Reader) Promote(ctx context.Context, o *PromoteOptions) (*DB, error) {
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.turn.Release(1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.leaving, cancel)()
	d, err := r.promote(ctx, value(o))
	if err != nil && r.leaving.Err() != nil {
		err = ErrClosed
	}
	return d, r.parts.Name("promote the reader of", err)
}

func (r *Reader) promote(ctx context.Context, o PromoteOptions) (*DB, error) {
	if r.closed {
		return nil, ErrClosed
	} else if r.poller == nil || r.pins == nil {
		return nil, fmt.Errorf("%w: a reader at a checkpoint or a moment, or one that has NoPin or cannot write, cannot be promoted", ErrInvalid)
	}
	if err := r.pins.Sync(ctx); err != nil { // its pin may not be stored yet
		return nil, err
	}
	if err := r.poller.Sync(ctx); err != nil { // the less is left to replay, the shorter the pause
		return nil, err
	}
	state, err := r.takeOver(ctx, o)
	if err != nil {
		r.pins.Become(pin.Reader)
		return nil, err
	}
	r.poller.Stop()
	d, err := r.serve(ctx, state, false)
	r.closed, r.promoted = err == nil, d
	return d, err
}

// Close releases the reader. Open snapshots, cursors and feeds fail from then on.
func (r *Reader) Close(ctx context.Context) error {
	r.leave()
	_ = r.turn.Acquire(context.WithoutCancel(ctx), 1) // a promotion has just been cut short
	defer r.turn.Release(1)
	if r.closed {
		return nil
	}
	r.closed = true
	r.tree.Fail(ErrClosed)
	if r.poller != nil {
		r.poller.Stop()
	}
	return r.parts.Name("close", r.close(ctx))
}
