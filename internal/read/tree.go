// Package read is the read path, shared by writers, readers, snapshots and transactions.
//
// A [Tree] is what one handle knows of the database: some memtables, above the runs of one
// version of the manifest. Its owner, a writer or a follower, adds memtables with [Tree.Push]
// and moves to a later version with [Tree.Install]. Each change makes a new, immutable view.
//
// A read takes a [Snapshot]: a view, a sequence number and a time. It looks in the memtables,
// then the row cache, then the runs, always from newest to oldest, and stops at the first
// value, tombstone or range delete. Merge operands that it passes are folded on top.
//
//   - A view keeps its memtables and tables until its last snapshot is released. So reads
//     take no lock, and compaction need not know which versions to keep.
//   - The memtables of a view hold exactly the batches that its runs lack.
//   - The row cache holds what the runs say of a key. Install updates it while the flushed
//     memtable still hides the keys that change.
//   - A handle that may be stale asks the store before it reads; see [Freshness].
//
// Below it, memtable holds recent writes, table reads one stored table, run reads and
// interleaves sorted runs, and fold combines merge operands.
package read

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/meter"
	"github.com/slatekv/slatekv/internal/base/percore"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A tableSet is the open runs of one version of the manifest.
type tableSet struct {
	refs       atomic.Int64
	state      *manifest.State
	runs       []*run.Run // newest first
	gen        cache.Gen  // the generation of the row cache that matches it
	unpin      func()
	largestRow int64
	gaps       gapMemory
}

// A view is a set of tables and the memtables above them.
type view struct {
	mems []*memtable.Memtable // newest first
	*tableSet
	users percore.Refs
}

// A hold keeps a view until it is released.
type hold struct {
	*view
	ref *percore.Ref
}

// A Tree is safe for concurrent use.
type Tree struct {
	// Life ends, with the reason as its cause, when the handle closes or fails.
	Life context.Context
	// Durable is the last batch known to be in the store.
	Durable kv.Watermark
	// Freshness says when the tree must be checked against the store before a read.
	Freshness *Freshness
	// Checkpoint is set if the tree shows one, rather than the current state.
	Checkpoint layout.ID
	// Moment is set if the tree shows the past, and is the time by which its rows expire.
	Moment kv.Time

	manifest *manifest.Object
	clock    *kv.Clock
	hooks    *hook.Registry
	tables   *table.Cache
	remote   bool
	pins     *pin.Keeper
	rows     *cache.Rows
	fail     context.CancelCauseFunc
	current  atomic.Pointer[view]
	warmer   warmer
	_        [64]byte
	shown    atomic.Uint64 // the last batch whose writer did not wait for it
	_        [64]byte
	visited  meter.Counter

	tripping sync.Mutex
	trips    []Trip

	installing sync.Mutex // held while the tables change
	swapping   sync.Mutex // held while current changes
}

// Config is what a [Tree] needs.
type Config struct {
	Manifest *manifest.Object // read only to learn why a table is missing
	Clock    *kv.Clock
	Hooks    *hook.Registry
	Tables   *table.Cache
	Rows     *cache.Rows // which the tree closes
	Pins     *pin.Keeper // may be nil
	Remote   bool        // requests are slow, so fetching indexes ahead pays
	// MetadataLimit is how many bytes of filters and indexes the cache holds.
	MetadataLimit int64
}

// NewTree returns a tree with nothing in it.
func NewTree(c Config) *Tree {
	t := &Tree{
		manifest: c.Manifest, clock: c.Clock, hooks: c.Hooks, tables: c.Tables, rows: c.Rows, pins: c.Pins,
		remote: c.Remote, warmer: warmer{mostRows: c.MetadataLimit / metadataPerRow}, Freshness: newFreshness(c.Clock),
	}
	t.Life, t.fail = context.WithCancelCause(context.Background())
	empty := &view{tableSet: &tableSet{state: &manifest.State{}, unpin: func() {}}}
	empty.refs.Store(1)
	empty.users.Init()
	t.current.Store(empty)
	return t
}

// Fail ends the tree's life, unless it has already ended. Reads then return err,
// and the pin lapses even if the program never closes the handle.
func (t *Tree) Fail(err error) {
	t.fail(err)
	t.pins.Lapse()
}

// Pins returns the keeper of what the tree reads, which may be nil.
func (t *Tree) Pins() *pin.Keeper { return t.pins }

// Err returns why the tree's life ended, or nil.
func (t *Tree) Err() error {
	if t.Life.Err() == nil {
		return nil
	}
	return context.Cause(t.Life)
}

// Bind returns a context that also ends with the tree's life.
func (t *Tree) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	return kv.Bind(ctx, t.Life)
}

// Show lets default reads see up to seq before it is durable. Calls must be ordered.
func (t *Tree) Show(seq kv.Seq) { t.shown.Store(uint64(seq)) }

// Shown returns the last batch that a default read sees.
func (t *Tree) Shown() kv.Seq { return max(t.Durable.Load(), kv.Seq(t.shown.Load())) }

// Wrote reports whether a batch after seq may write to key, other than by an exempt write.
func (t *Tree) Wrote(key []byte, seq kv.Seq) bool {
	v := t.acquire()
	if v.view == nil {
		return false
	}
	defer t.release(v)
	hash := kv.HashOf(key)
	return v.state.Flushed > seq || slices.ContainsFunc(v.mems, func(mem *memtable.Memtable) bool { return mem.Wrote(key, hash, seq) })
}

// Prepare makes a batch ready for the newest memtable.
func (t *Tree) Prepare(ops batch.Ops) *memtable.Prepared {
	v := t.acquire()
	if v.view == nil {
		return memtable.Prepare(ops, nil)
	}
	defer t.release(v)
	if len(v.mems) == 0 {
		return memtable.Prepare(ops, nil)
	}
	return memtable.Prepare(ops, v.mems[0])
}

// State returns the version of the manifest that new reads use.
func (t *Tree) State() *manifest.State {
	if v := t.current.Load(); v != nil {
		return v.state
	}
	return t.manifest.Latest()
}

// LargestRow returns a bound on the bytes of any one key's value and operands.
func (t *Tree) LargestRow() int64 {
	v := t.current.Load()
	if v == nil {
		return 0
	}
	bytes := v.largestRow
	for _, mem := range v.mems {
		bytes += mem.Largest()
	}
	return bytes
}

// Push adds the newest memtable, which holds at least one batch.
func (t *Tree) Push(mem *memtable.Memtable) {
	t.swap(func(old *view) *view {
		return &view{mems: append([]*memtable.Memtable{mem}, old.mems...), tableSet: old.tableSet}
	})
}

func (t *Tree) swap(next func(old *view) *view) {
	t.swapping.Lock()
	old := t.current.Load()
	if old == nil {
		t.swapping.Unlock()
		return
	}
	v := next(old)
	if v != nil {
		v.users.Init()
		v.refs.Add(1)
		for _, mem := range v.mems {
			mem.Ref()
		}
	}
	t.current.Store(v)
	t.swapping.Unlock()
	if old.users.Retire() {
		t.free(old)
	}
}

// Install moves the tree on to a prepared state, and drops the memtables that
// its tables hold. Complete says that those held every batch flushed since the
// last call; otherwise no cached row can be trusted. An older state is ignored.
func (t *Tree) Install(state *manifest.State, complete bool) { t.install(state, complete, nil) }

// Replace moves the tree on to a prepared state, with other memtables, newest first. So a
// writer that has lost its role is rid of the batches that never became durable. Between
// them, the state and the memtables must hold every batch that did.
func (t *Tree) Replace(state *manifest.State, mems []*memtable.Memtable) {
	t.shown.Store(0)
	t.install(state, false, &mems)
}

func (t *Tree) install(state *manifest.State, complete bool, replacement *[]*memtable.Memtable) {
	t.installing.Lock()
	defer t.installing.Unlock()
	old := t.acquire()
	if old.view == nil {
		return
	}
	defer t.release(old)
	if state.Version <= old.state.Version && replacement == nil {
		return
	}
	flushed := func(mem *memtable.Memtable) bool { return mem.Last() <= state.Flushed }
	tables := &tableSet{state: state, gen: old.gen, unpin: t.pins.Hold(state), largestRow: state.LargestRow()}
	for i := range state.Runs {
		tables.runs = append(tables.runs, t.openRun(&state.Runs[i], old.tableSet))
	}
	for _, mem := range slices.Backward(old.mems) {
		if complete && flushed(mem) {
			tables.gen = t.refreshRows(mem)
		}
	}
	changed := changedSince(old.state.Version, state, complete)
	tables.gaps.inherit(old.view, state.Flushed, changed)
	if len(changed) > 0 {
		tables.gen = t.rows.Advance()
		t.rows.Invalidate(changed)
	}
	if state.Time < old.state.Time { // a writer has put the time right
		t.clock.Reset()
	}
	t.clock.Raise(state.Time)
	t.swap(func(old *view) *view {
		mems := cmp.Or(replacement, &old.mems)
		return &view{mems: slices.DeleteFunc(slices.Clone(*mems), flushed), tableSet: tables}
	})
	t.Durable.Raise(state.Flushed)
	t.warmAgain()
}

// openRun opens r, or shares the run of old that has the same tables.
func (t *Tree) openRun(r *manifest.Run, old *tableSet) *run.Run {
	for i := range old.runs {
		if old.state.Runs[i].SharesTables(r) {
			return old.runs[i].Share()
		}
	}
	return run.Open(t.tables, r.Tables)
}

// refreshRows brings the row cache up to date with a memtable that is about to
// leave the view. Until then the memtable hides the rows that are changing.
func (t *Tree) refreshRows(mem *memtable.Memtable) cache.Gen {
	gen := t.rows.Advance()
	if t.rows.Idle() {
		return gen
	}
	if mem.HasRangeDeletes() {
		t.rows.Invalidate(mem.Deleted())
	}
	for e := range mem.Latest() {
		if h := kv.HashOf(e.Key); e.Kind == kv.Value {
			t.rows.Replace(e.Key, h, cached(e))
		} else {
			t.rows.Remove(e.Key, h)
		}
	}
	return gen
}

// changedSince returns where rows have changed other than through a memtable.
func changedSince(version layout.Version, state *manifest.State, complete bool) kv.RangeSet {
	if !complete || version < state.ChangesAfter {
		return kv.RangeSet{{}}
	}
	var ranges []kv.Range
	for _, c := range state.Changes {
		if c.Version > version {
			ranges = append(ranges, c.Range)
		}
	}
	return kv.Union(ranges)
}

// acquire returns a hold on the current view, which is nil after Close.
func (t *Tree) acquire() hold {
	for {
		v := t.current.Load()
		if v == nil {
			return hold{}
		}
		if ref := v.users.Acquire(); ref != nil {
			return hold{v, ref}
		}
	}
}

func (t *Tree) release(h hold) {
	if h.users.Release(h.ref) {
		t.free(h.view)
	}
}

func (t *Tree) free(v *view) {
	for _, mem := range v.mems {
		mem.Unref()
	}
	if v.refs.Add(-1) == 0 {
		run.Close(t.tables, v.runs...)
		v.unpin()
	}
}

// Explain turns the error for a missing object into kv.ErrExpired if a fresh
// manifest no longer needs the object. Other errors pass through.
func (t *Tree) Explain(ctx context.Context, err error) error {
	var missing *kv.CorruptError
	if dead := t.Err(); dead != nil {
		return dead
	} else if !errors.Is(err, objstore.ErrNotExist) || !errors.As(err, &missing) {
		return err
	}
	state, readErr := t.manifest.Read(ctx)
	if readErr != nil {
		return readErr
	} else if dead := t.Err(); dead != nil {
		return dead
	}
	object, _ := layout.Parse(missing.Object)
	if state.Status == manifest.Live && (state.Lists(object.Table) || state.Checkpoint(t.Checkpoint) != nil) {
		return err
	}
	return fmt.Errorf("%w: this view of the database is so old that GC has deleted %s", kv.ErrExpired, missing.Object)
}

// Close ends the tree's life. What open snapshots hold is freed as they close.
func (t *Tree) Close() {
	t.fail(kv.ErrClosed)
	t.warmer.wait()
	t.installing.Lock()
	defer t.installing.Unlock()
	t.swap(func(*view) *view { return nil })
	t.rows.Close()
}
