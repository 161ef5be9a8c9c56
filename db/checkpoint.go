package db

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// A Checkpoint is a moment of a database that GC keeps. It encodes as JSON.
type Checkpoint struct {
	Name    string    `json:"name"`
	Seq     Seq       `json:"seq"`              // the last write that it holds
	Created time.Time `json:"created"`          // by the store's clock
	Expires time.Time `json:"expires,omitzero"` // by the same; zero for never
	// Clone says that it only keeps tables for a clone, and is named "clone URL". It
	// cannot be opened, and goes when the clone no longer needs them.
	Clone bool `json:"clone,omitzero"`
}

func checkpointOf(c manifest.Checkpoint) Checkpoint {
	return Checkpoint{Name: c.Name, Seq: c.Seq, Created: c.Created.Std(), Expires: c.Expires.Std(), Clone: checkpoint.Held(&c)}
}

// checkpoints describes those of state that are in force.
func checkpoints(conn *store.Conn, state *manifest.State) []Checkpoint {
	list := []Checkpoint{}
	for _, c := range checkpoint.List(conn, state) {
		list = append(list, checkpointOf(c))
	}
	return list
}

// CreateCheckpoint keeps the database at url as it is now, with every write that was
// durable before the call, for lifetime or, if that is zero, until it is deleted. The
// name is up to 128 bytes of printable text, is not encrypted, and must be new.
//
// It copies no rows, disturbs no writer, and needs no key. Nor do the functions that
// list, extend and delete checkpoints.
func CreateCheckpoint(ctx context.Context, url, name string, lifetime time.Duration, o *Options) (Checkpoint, error) {
	var c manifest.Checkpoint
	err := visitLive(ctx, "checkpoint", url, o, func(conn *store.Conn, _ *manifest.State) (err error) {
		c, err = checkpoint.Create(ctx, conn, name, lifetime)
		return err
	})
	return checkpointOf(c), err
}

// Checkpoint is like [CreateCheckpoint], but first makes every earlier write durable.
func (d *DB) Checkpoint(ctx context.Context, name string, lifetime time.Duration) (Checkpoint, error) {
	if err := d.Sync(ctx); err != nil {
		return Checkpoint{}, err
	}
	ctx, cancel := d.tree.Bind(ctx)
	defer cancel()
	c, err := checkpoint.Create(ctx, d.parts.Conn, name, lifetime)
	if err != nil {
		return Checkpoint{}, d.parts.Name("checkpoint", cmp.Or(d.Err(), err))
	}
	return checkpointOf(c), nil
}

// Checkpoints lists those of the database at url that have not expired, oldest first.
func Checkpoints(ctx context.Context, url string, o *Options) (list []Checkpoint, err error) {
	err = visitLive(ctx, "list the checkpoints of", url, o, func(conn *store.Conn, state *manifest.State) error {
		list = checkpoints(conn, state)
		return nil
	})
	return list, err
}

// ExtendCheckpoint gives a checkpoint a new lifetime, counted from now. Zero is for
// ever. It fails with ErrExpired if the old one has ended.
func ExtendCheckpoint(ctx context.Context, url, name string, lifetime time.Duration, o *Options) (Checkpoint, error) {
	var c manifest.Checkpoint
	err := visitLive(ctx, "extend a checkpoint of", url, o, func(conn *store.Conn, state *manifest.State) error {
		entry, err := checkpoint.Find(conn, state, name)
		if err == nil {
			c, err = checkpoint.Extend(ctx, conn, *entry, lifetime)
		}
		return err
	})
	return checkpointOf(c), err
}

// DeleteCheckpoint lets GC have what only this checkpoint keeps. Clones that were made
// from it are not affected. It fails with ErrInvalid if there is none of that name.
func DeleteCheckpoint(ctx context.Context, url, name string, o *Options) error {
	return visitLive(ctx, "delete a checkpoint of", url, o, func(conn *store.Conn, state *manifest.State) error {
		return checkpoint.Delete(ctx, conn, state, name)
	})
}

func visitLive(ctx context.Context, verb, url string, o *Options, task func(*store.Conn, *manifest.State) error) error {
	return visit(ctx, verb, url, o, func(parts *engine.Parts, _ *Options) error {
		state, err := parts.Load(ctx)
		if err != nil {
			return err
		}
		return task(parts.Conn, state)
	})
}

// OpenCheckpoint returns a reader that stays at a checkpoint, and writes nothing. Rows
// still expire in it, as they do everywhere. Once the checkpoint is deleted or its
// lifetime has ended, a read may fail with ErrExpired.
func OpenCheckpoint(ctx context.Context, url, name string, o *Options) (*Reader, error) {
	h, err := newHandle(ctx, url, o)
	if err != nil {
		return nil, fmt.Errorf("open: %w", err)
	}
	if err := h.rewind(ctx, name); err != nil {
		return nil, h.abandon(ctx, "open", err)
	}
	return h.reader(), nil
}

func (h *handle) rewind(ctx context.Context, name string) error {
	state, err := h.parts.Load(ctx)
	if err != nil {
		return err
	}
	entry, err := checkpoint.Find(h.parts.Conn, state, name)
	if err != nil {
		return err
	}
	frozen, err := checkpoint.Read(ctx, h.parts.Conn, entry)
	if err != nil {
		return err
	}
	h.parts.Clock.Raise(state.Time) // a row that the writer has seen expire stays expired
	h.newStillTree()
	h.tree.Checkpoint = entry.ID
	if err := h.follower.Adopt(ctx, frozen); err != nil {
		return err
	}
	return checkpoint.Explain(ctx, h.parts.Conn, entry, h.follower.Replay(ctx))
}

// newStillTree gives the handle a tree that will show one state for good.
func (h *handle) newStillTree() {
	h.tree = h.parts.NewTree(nil)
	h.follower = h.parts.NewFollower(h.tree, h.hub)
	h.tree.Freshness.Bound = math.MaxInt64 // it never goes stale, but it must know the time
	h.tree.Freshness.CheckBy(func(ctx context.Context) error {
		_, err := h.parts.Manifest.Read(ctx)
		if err == nil {
			h.tree.Freshness.Confirm(time.Now())
		}
		return err
	})
}

// Feed is like [DB.Feed]. A reader at a checkpoint or a moment, which sees no changes, has none.
func (r *Reader) Feed(ctx context.Context, after Seq) (*Feed, error) {
	if r.poller == nil {
		return nil, fmt.Errorf("%w: a reader at a checkpoint or a moment has no feed; use OpenReader, and start after this one's Seq", ErrInvalid)
	}
	if after > r.tree.Durable.Load() {
		if err := r.Sync(ctx); err != nil {
			return nil, err
		}
	}
	return r.feed(ctx, after, r.tree.Durable.Load())
}
