package db

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/admin/destroy"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/node"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/internal/upkeep/compaction"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const writerPoll = 5 * time.Second

// A DB is the writer of a database. It is safe for concurrent use, and concurrent
// writes share their trips to the store.
//
// One from package cluster is a node: it passes its calls to the writer, unless it is
// the writer itself at the time.
type DB struct {
	reads
	handle
	head head       // the node, or else the writer
	node *node.Node // if set, the other parts of a writer are not

	writer    *write.Writer
	collector *collection.Collector
	lane      budget.Lane

	stopUpkeep context.CancelFunc
	upkeep     sync.WaitGroup
	closed     atomic.Bool
	shutDown   chan struct{} // closed once the first Close has set closeErr
	closeErr   error
}

// A head is what a node and a writer have in common, apart from the hot paths. Those call one
// or the other directly, so that their arguments stay on the stack.
type head interface {
	Confirm(context.Context) error
	WaitDurable(context.Context, Seq) error
	Sync(context.Context) error
	Flush(context.Context) error
}

// Open makes the caller the writer of the database at url, creating it if there
// is none. Any earlier writer is fenced, and all its durable writes are kept.
// The context bounds only the opening.
func Open(ctx context.Context, url string, o *Options) (*DB, error) {
	h, err := newHandle(ctx, url, o)
	if err != nil {
		return nil, fmt.Errorf("open: %w", err)
	}
	d, err := h.openWriter(ctx)
	if err != nil {
		return nil, h.abandon(ctx, "open", err)
	}
	return d, nil
}

// OpenStore is like Open for a ready store, such as one around the caller's own S3
// client. The caller closes the store after the database.
func OpenStore(ctx context.Context, store objstore.Store, o *Options) (*DB, error) {
	with := *cmp.Or(o, &Options{})
	with.Stores = objstore.Use(store)
	return Open(ctx, store.Traits().URL, &with)
}

// abandon closes a handle that failed to open, and returns the error for that.
func (h *handle) abandon(ctx context.Context, verb string, err error) error {
	ctx, cancel := kv.Cleanup(ctx)
	defer cancel()
	_ = h.close(ctx) // the first error is the one that matters
	return h.parts.Name(verb, err)
}

func (h *handle) openWriter(ctx context.Context) (*DB, error) {
	if terms, joining := node.TermsOf(ctx); joining {
		return h.join(ctx, terms)
	}
	state, err := h.attach(ctx, pin.Writer)
	if err != nil {
		return nil, err
	}
	err = h.makingRoom(ctx, func() (err error) {
		state, err = h.takeOver(ctx, PromoteOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	return h.serve(ctx, state, !h.options.NoUpkeep)
}

// attach finds or creates the database, and gives the handle its pin and its tree.
func (h *handle) attach(ctx context.Context, holder pin.Holder) (*manifest.State, error) {
	state, err := h.parts.Load(ctx)
	if errors.Is(err, ErrNoDatabase) && !h.options.MustExist {
		state, err = h.create(ctx)
	}
	if err != nil {
		return nil, err
	}
	err = h.makingRoom(ctx, func() (err error) {
		h.pins, err = pin.Keep(ctx, h.parts.Store, state, holder, h.options.Lease, h.parts.Monitor.Logger)
		return err
	})
	if err != nil {
		return nil, err
	}
	h.newTree()
	return state, nil
}

// makingRoom runs a step of opening. If the store is full, it collects garbage and tries
// once more.
func (h *handle) makingRoom(ctx context.Context, step func() error) error {
	if err := step(); !errors.Is(err, objstore.ErrFull) {
		return err
	}
	if _, err := collection.New(h.parts.Conn, h.pins).Once(ctx, false); err != nil && !errors.Is(err, manifest.ErrOldFormat) {
		return err
	}
	return step()
}

func (h *handle) create(ctx context.Context) (*manifest.State, error) {
	// The marker of an interrupted Destroy is the only record of what it left.
	if marker := h.parts.Manifest.Latest(); marker != nil {
		if err := destroy.Unfinished(ctx, h.parts.Conn, marker); err != nil {
			return nil, err
		}
	}
	first := manifest.New()
	if keys := h.options.Keyring; keys != nil {
		first.Settings.KeyID = keys.Current
	}
	return h.parts.Create(ctx, first)
}

// takeOver fences the writer, having first refused whatever can be refused.
func (h *handle) takeOver(ctx context.Context, terms PromoteOptions) (*manifest.State, error) {
	t, err := h.takeover(ctx, terms)
	if err != nil {
		return nil, err
	}
	return t.Run(ctx, h.parts.Conn)
}

// takeover returns the terms on which the handle would become the writer.
func (h *handle) takeover(ctx context.Context, terms PromoteOptions) (*write.Takeover, error) {
	o, state := h.options, h.parts.Manifest.Latest()
	if err := h.parts.Prepare(ctx, state); err != nil {
		return nil, err
	}
	wanted := write.NewSettings{Reset: o.ResetSettings, Settings: manifest.Settings{
		Uncompressed: o.NoCompression, BlockSize: o.BlockSize, TableSize: int(o.MemtableSize/4 + 1),
		Retention: o.Retention, DefaultTTL: o.DefaultTTL, EraseWithin: o.EraseWithin, WALStore: o.WALStore,
	}}
	if err := wanted.Prepare(ctx, h.parts.Conn, h.parts.Hooks.Supplied); err != nil {
		return nil, err
	}
	return &write.Takeover{
		Pin: h.pins.ID(), Poll: cmp.Or(o.PollInterval, writerPoll), Amend: wanted.Amend,
		Generation: max(o.Generation, terms.Generation), RefuseLive: o.RefuseLiveWriter || terms.RefuseLiveWriter,
		Announce: func(ctx context.Context) error { // to those who refuse a live writer
			h.pins.Become(pin.Writer)
			return h.pins.Sync(ctx)
		},
	}, nil
}

// serve makes the handle the writer of the state that a takeover returned.
func (h *handle) serve(ctx context.Context, state *manifest.State, catchUp bool) (*DB, error) {
	d, err := h.startWriter(ctx, state, 0, true)
	if err != nil {
		return nil, err
	}
	h.tree.Freshness.CheckBy(d.writer.Confirm)
	d.startUpkeep(ctx, catchUp)
	return d, nil
}

func (h *handle) newDB() *DB {
	d := &DB{handle: *h, shutDown: make(chan struct{})}
	d.reads = reads{d, &h.open.cursors, h.parts.Monitor}
	return d
}

// startWriter replays the WAL and begins to take writes. First is set unless the handle has served before.
func (h *handle) startWriter(ctx context.Context, state *manifest.State, readLease time.Duration, first bool) (*DB, error) {
	o := h.options
	w, err := write.Start(ctx, write.Config{
		Conn: h.parts.Conn, Hooks: h.parts.Hooks, Output: h.parts.Output(), Tree: h.tree, Pins: h.pins, Hub: h.hub, Budget: o.pool(),
		MemtableSize: o.MemtableSize, NoWAL: o.NoWAL, FlushInterval: o.FlushInterval,
		PutGap: time.Duration(float64(time.Second) / o.MaxPutsPerSecond), PollInterval: cmp.Or(o.PollInterval, writerPoll), ReadLease: readLease,
	}, state, h.follower)
	if err != nil {
		return nil, err
	}
	if o.ResetTime && first {
		if err := w.ResetTime(ctx); err != nil {
			return nil, cmp.Or(err, w.Close(ctx, false))
		}
	} else if lead := h.parts.Clock.Lead(); lead > time.Minute {
		h.parts.Monitor.Report("expire rows on time", fmt.Errorf("the stored time is %v ahead of the store's; open once with ResetTime", lead.Round(time.Second)))
	}
	if err := h.parts.Hooks.Current().LackingForTables(state.Settings.Hooks()); err != nil {
		h.parts.Monitor.Logger.Warn("writing tables without a hook that the database remembers; supply it, or end its use with ResetSettings", "error", err)
	}
	d := h.newDB()
	d.head, d.writer = w, w
	d.collector, d.lane = collection.New(h.parts.Conn, h.pins), o.pool().Lane(o.pool().Jobs())
	return d, nil
}

// startUpkeep runs compaction and GC until the writer stops. With catchUp it first does what is
// overdue, in case the process is one of many that live too briefly to do any later.
func (d *DB) startUpkeep(ctx context.Context, catchUp bool) {
	compactor, state := d.compactor(), d.tree.State()
	if catchUp {
		d.catchUp(ctx, "compact", compactor.CatchUp)
		d.catchUp(ctx, "collect garbage", d.collector.CatchUp)
	}
	upkeep, stop := context.WithCancel(d.writer.Life)
	d.stopUpkeep = stop
	d.keepHolds(ctx, upkeep)
	d.upkeep.Go(func() { _ = compactor.Run(upkeep, d.options.pool().Jobs(), d.writer.PollInterval) }) // an embedded engine only logs
	if !d.options.NoUpkeep {
		d.upkeep.Go(func() { d.collector.Run(upkeep, collection.FirstSweep(state)) })
	}
}

func (d *DB) compactor() *compaction.Compactor {
	config := d.parts.Compaction(d.lane)
	config.Trips = d.tree.Trips
	return compaction.Embed(config, d.pins, d.writer.Epoch(), d.options.NoUpkeep)
}

// catchUp does upkeep in the foreground. The database works without it.
func (d *DB) catchUp(ctx context.Context, what string, work func(context.Context) error) {
	ctx, cancel := d.writer.Bind(ctx)
	defer cancel()
	if err := work(ctx); err != nil && ctx.Err() == nil {
		d.parts.Monitor.Report(what, err)
	}
}

func (d *DB) snapshot(ctx context.Context, key []byte, durable bool) (read.Snapshot, error) {
	if d.node != nil {
		return d.node.Snapshot(ctx, key, durable)
	}
	return d.handle.snapshot(ctx, key, durable)
}

func (d *DB) refresh(ctx context.Context) bool { return d.head.Confirm(ctx) == nil }

// WaitDurable returns nil once the write numbered seq is durable, or ErrLost if it
// never will be. The write may be an earlier writer's; its fate is remembered for
// the last 256 crashes and ingests, and is ErrExpired after that.
func (d *DB) WaitDurable(ctx context.Context, seq Seq) error { return d.head.WaitDurable(ctx, seq) }

// Sync makes every earlier write durable, and checks that this is still the writer.
func (d *DB) Sync(ctx context.Context) error { return d.head.Sync(ctx) }

// Flush moves every earlier write into tables. Durability does not need it.
func (d *DB) Flush(ctx context.Context) error { return d.head.Flush(ctx) }

// CompactOptions configure [DB.Compact].
type CompactOptions struct {
	// Full rewrites everything into one run. That applies the compaction filter to
	// every row, retires old encryption keys, and detaches a clone from its parent. History
	// needs those keys and that parent until Retention has passed, or see [Detach].
	// It fails with ErrInvalid if the writer lacks the database's filter or extractor.
	Full bool
	// Keys, if set, erases at once all that has been deleted, overwritten or has expired in
	// this range: Compact rewrites the tables there, and deletes the old ones and the flushed
	// WAL. What a snapshot, a reader, a checkpoint, a clone or Retention still holds goes
	// when they let go; see [Info.Holds]. It excludes Full.
	Keys *Range
}

// Compact flushes, and then merges tables until the database is in shape. That
// also happens by itself, soon after writes stop.
func (d *DB) Compact(ctx context.Context, o *CompactOptions) error {
	full, keys := value(o).Full, value(o).Keys
	if full && keys != nil {
		return fmt.Errorf("%w options: Full and Keys exclude each other", ErrInvalid)
	}
	if d.node != nil {
		return d.node.Compact(ctx, node.Compaction{Full: full, Keys: (*kv.Range)(keys)})
	}
	if err := d.parts.Hooks.Current().LackingForTables(d.tree.State().Settings.Hooks()); err != nil && full {
		return err
	}
	if err := d.Flush(ctx); err != nil {
		return err
	}
	ctx, cancel := d.writer.Bind(ctx)
	defer cancel()
	err := d.compact(ctx, full, keys)
	if errors.Is(err, ErrFenced) && d.closed.Load() {
		return ErrClosed // it is Close that has ended the writer's role
	} else if err != nil {
		return cmp.Or(d.writer.Err(), err)
	}
	return nil
}

func (d *DB) compact(ctx context.Context, full bool, keys *Range) error {
	const poll = 250 * time.Millisecond
	if keys == nil {
		return d.compactor().Once(ctx, d.options.pool().Jobs(), poll, full)
	}
	if err := d.compactor().Erase(ctx, d.options.pool().Jobs(), poll, kv.Range(*keys).Clone()); err != nil {
		return err
	}
	_, err := d.collector.Once(ctx, false)
	return err
}

// Close makes every write durable, flushes, and releases the database. Open
// snapshots, cursors, transactions and feeds fail from then on. If ctx ends first,
// the handle is released all the same, and the next Open recovers as from a crash.
//
// Close returns an error if a write may not be durable. A Close that overlaps the first
// waits for it and returns the same, and any later one returns nil.
func (d *DB) Close(ctx context.Context) error { return d.shut(ctx, true) }

// Release is like Close, but stops as soon as the WAL is durable, and leaves the
// flushing to the next writer. It is the quick way to hand a database over.
func (d *DB) Release(ctx context.Context) error { return d.shut(ctx, false) }

func (d *DB) shut(ctx context.Context, flush bool) error {
	if !d.closed.Swap(true) {
		defer close(d.shutDown)
		d.closeErr = d.stop(ctx, flush)
		return d.closeErr
	}
	select {
	case <-d.shutDown:
		return nil
	default:
	}
	select {
	case <-d.shutDown:
		return d.closeErr
	case <-ctx.Done():
		return d.parts.Name("close", ctx.Err())
	}
}

func (d *DB) stop(ctx context.Context, flush bool) (err error) {
	if d.node != nil {
		err = d.node.Close(ctx, flush)
	} else {
		err = d.stopWriter(ctx, flush)
	}
	return d.parts.Name("close", cmp.Or(err, d.close(ctx)))
}

func (d *DB) stopWriter(ctx context.Context, flush bool) error {
	err := d.writer.Drain(ctx, flush)
	d.stopUpkeep()
	d.upkeep.Wait()
	if err == nil && flush && !d.options.NoUpkeep {
		d.catchUp(ctx, "collect garbage", d.collector.CatchUp)
	}
	return cmp.Or(err, d.writer.Close(ctx, err == nil))
}
