package db

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store/pin"
)

// A Handle is a [DB] or a [Reader], for code that serves from either. Its methods are
// documented there. Later releases may add to it.
type Handle interface {
	Readable
	Snapshot(o *SnapshotOptions) (*Snapshot, error)
	Feed(ctx context.Context, after Seq) (*Feed, error)
	WaitDurable(ctx context.Context, seq Seq) error
	Sync(ctx context.Context) error
	Preload(ctx context.Context, keys Range) error
	Stats() Stats
	Done() <-chan struct{}
	Err() error
	Close(ctx context.Context) error
}

var _, _ Handle = (*DB)(nil), (*Reader)(nil)

// A handle is what a DB and a Reader have in common, and what a promotion carries
// from the one to the other. Once it is open, copies of it share everything.
type handle struct {
	options  *Options
	parts    *engine.Parts
	ownCache bool
	pins     *pin.Keeper // nil for a reader that may not write
	tree     *read.Tree
	hub      *replica.Hub
	follower *replica.Follower
	open     *open
}

// handles counts the open ones, so that the last can return spare buffers.
var handles atomic.Int64

// newHandle returns a handle that has read nothing. The caller closes it.
func newHandle(ctx context.Context, url string, o *Options) (h *handle, err error) {
	if o, err = o.resolved(); err != nil {
		return nil, err
	}
	h = &handle{options: o, ownCache: o.Cache == nil, hub: new(replica.Hub), open: newOpen()}
	if h.parts, err = engine.Open(ctx, url, o.config()); err != nil {
		return nil, err
	}
	h.parts.Cache = o.Cache
	if h.ownCache {
		h.parts.Cache, err = cache.New(cache.Options{RAM: o.CacheRAM, Dir: o.CacheDir, Disk: o.CacheDisk, Logger: h.parts.Monitor.Logger})
		if err != nil {
			return nil, errors.Join(err, h.parts.Close())
		}
	}
	handles.Add(1)
	return h, nil
}

// newTree gives the handle its tree, once it has any pin that it is going to have.
func (h *handle) newTree() {
	h.tree = h.parts.NewTree(h.pins)
	h.tree.Freshness.Bound = h.options.MaxStaleness
	h.tree.ShareHotRows(h.parts.Conn)
	h.follower = h.parts.NewFollower(h.tree, h.hub)
}

// close frees everything, after the handle's background work has stopped. A pin
// that cannot be deleted lapses, so that is no error.
func (h *handle) close(ctx context.Context) error {
	if h.tree != nil {
		h.tree.StoreHotRows(ctx)
		h.tree.Close()
		h.follower.Close()
		h.open.closeSnapshots()
	}
	if err := h.pins.Close(ctx); err != nil && ctx.Err() == nil {
		h.parts.Monitor.Logger.Warn("cannot delete the pin, which will lapse instead", "error", err)
	}
	var err error
	if h.ownCache {
		err = h.parts.Cache.Close()
	}
	if handles.Add(-1) == 0 {
		offheap.Trim()
	}
	return errors.Join(err, h.parts.Close())
}

// snapshot returns a hold on the present, having made sure that it is recent enough.
func (h *handle) snapshot(ctx context.Context, _ []byte, durable bool) (read.Snapshot, error) {
	if err := h.tree.Freshness.Await(ctx); err != nil {
		return read.Snapshot{}, cmp.Or(h.Err(), err)
	}
	return h.tree.Snapshot(durable)
}

func (h *handle) trace() *read.Trace { return nil }

// Done returns a channel that is closed when the handle stops working: it has been
// closed, another writer has taken over, or the database is damaged or gone. Trouble
// with the store does not close it.
func (h *handle) Done() <-chan struct{} { return h.tree.Life.Done() }

// Err returns nil until Done is closed, and then why.
func (h *handle) Err() error { return h.tree.Err() }

// Preload fetches the tables that hold keys into the cache's disk tier, and their
// filters and indexes into memory.
func (h *handle) Preload(ctx context.Context, keys Range) error {
	return h.tree.Preload(ctx, kv.Range(keys))
}
