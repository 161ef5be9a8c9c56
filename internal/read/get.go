package read

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
)

// manyAtOnce bounds the keys that GetMany has in flight.
const manyAtOnce = 1024

// longAgo is the expiry of a cached row that stands for none. If that has a time of writing,
// the tables hold operands, all of which had expired by then.
const longAgo kv.Time = 1

var errCold = errors.New("the row is not in memory")

// A getter is the working memory of point reads.
type getter struct {
	key    []byte
	hash   kv.Hash
	noFill bool

	memoryOnly bool // give errCold rather than consult the tables
	locate     bool // leave a separated value unread, in located, if nothing is merged into it
	located    *table.Value
	fetched    []*kv.Entry // if set, each run's entry for the key

	mem          memtable.Scratch
	upper, lower fold.Stack // operands from the memtables, and from the tables
	lookup       table.Lookup
	entry        kv.Entry
}

var getters = sync.Pool{New: func() any { return new(getter) }}

// Get returns key's row, with its value appended to dst, or kv.ErrNotFound.
// With noFill, it adds nothing to the caches.
func (snap *Snapshot) Get(ctx context.Context, dst, key []byte, noFill bool) (cache.Row, error) {
	g := getters.Get().(*getter)
	g.noFill = noFill
	row, err := snap.get(ctx, g, dst, key)
	g.lookup.Release()
	g.entry.Value = nil
	getters.Put(g)
	if err != nil && err != kv.ErrNotFound { //nolint:errorlint // never wrapped here, and this is the hot path
		err = snap.tree.Explain(ctx, err)
	}
	return row, err
}

func (snap *Snapshot) get(ctx context.Context, g *getter, dst, key []byte) (cache.Row, error) {
	g.key, g.hash = key, kv.HashOf(key)
	g.upper.Reset()
	e, settled := snap.fromMemory(g)
	if settled {
		defer snap.tree.rows.Touch(g.hash) // its lock would keep the cache misses of the row from overlapping
	} else if row, hit := snap.cachedRow(g, dst); hit && g.upper.Empty() {
		if row.Expires != 0 && row.Expires.Passed(snap.now()) {
			return cache.Row{}, kv.ErrNotFound
		}
		return row, nil
	} else if hit {
		g.entry = kv.Entry{Value: row.Value[len(dst):], Expires: row.Expires}
		e = &g.entry
	} else {
		var err error
		if e, err = snap.fromTables(ctx, g); err != nil {
			return cache.Row{}, err
		}
		if e != nil && e.Separated {
			if g.upper.Empty() {
				return snap.getSeparated(ctx, g, dst, e)
			}
			row, err := snap.readValue(ctx, g, nil, e)
			if err != nil {
				return cache.Row{}, err
			}
			g.entry = kv.Entry{Value: row.Value, Expires: row.Expires}
			e = &g.entry
		}
	}
	if !g.upper.Empty() {
		if e != nil {
			g.upper.Push(e)
		}
		g.lookup.Release()
		var err error
		if e, err = g.upper.Resolve(key, snap.tree.hooks.Current().ForReads, snap.now()); err != nil {
			return cache.Row{}, err
		}
	}
	if e == nil || !snap.live(e) {
		return cache.Row{}, kv.ErrNotFound
	}
	row := cached(e)
	row.Value = append(dst, e.Value...)
	return row, nil
}

// cachedRow looks in the row cache, unless that may hold rows from which compaction has
// dropped parts that had not expired by the snapshot's time.
func (snap *Snapshot) cachedRow(g *getter, dst []byte) (cache.Row, bool) {
	row, hit := snap.tree.rows.Get(g.key, g.hash, snap.view.gen, dst)
	if hit && row.Expires == longAgo && row.Written != 0 && row.Written > snap.now() {
		return row, false // it was found expired at a later time
	}
	if hit && snap.Now != 0 {
		state := snap.tree.State()
		hit = state.Settings.Operator == "" || snap.Now >= state.Time
	}
	return row, hit
}

// fromMemory stacks the memtables' operands in g.upper, and returns the value or
// tombstone beneath them. It reports whether the tables can be left unread.
func (snap *Snapshot) fromMemory(g *getter) (*kv.Entry, bool) {
	if snap.own != nil {
		if e, settled := snap.visit(g, snap.own, snap.ownSeq); settled {
			return e, true
		}
	}
	for _, mem := range snap.view.mems {
		if e, settled := snap.visit(g, mem, snap.Seq); settled {
			return e, true
		}
	}
	return nil, false
}

func (snap *Snapshot) visit(g *getter, mem *memtable.Memtable, seq kv.Seq) (*kv.Entry, bool) {
	g.mem.Now = 0
	if mem.Timed() {
		g.mem.Now = snap.now()
	}
	if e := mem.Get(g.key, g.hash, seq, &g.mem); e != nil {
		if e.Kind <= kv.Tombstone {
			return e, true
		}
		g.upper.Push(e)
		if g.upper.Complete() {
			return nil, true
		}
	}
	if !mem.HasRangeDeletes() {
		return nil, false
	}
	_, hidden := mem.Covering(g.key, seq)
	return nil, hidden
}

// fromTables returns the value or tombstone that the tables hold, and caches it unless it
// is separated.
func (snap *Snapshot) fromTables(ctx context.Context, g *getter) (e *kv.Entry, err error) {
	if g.memoryOnly && !slices.ContainsFunc(snap.view.runs, func(r *run.Run) bool { return r.Chain(g.key) != nil }) {
		return nil, errCold
	}
	snap.tree.noteTableRead()
	g.lookup.Reset(g.key)
	g.lookup.NoFill = g.noFill
	g.lower.Reset()
	for i, r := range snap.view.runs {
		chain := r.Chain(g.key)
		if chain != nil {
			e = nil
		} else if g.fetched != nil {
			e = g.fetched[i]
		} else if e, err = r.Get(ctx, &g.lookup); err != nil {
			return nil, err
		}
		if e != nil && e.Kind <= kv.Tombstone && g.lower.Empty() {
			if !e.Separated {
				snap.remember(g, e)
			}
			return e, nil
		}
		if e != nil && e.Separated {
			if e, err = g.inline(ctx, e); err != nil {
				return nil, err
			}
		}
		if e != nil && !g.noFill {
			chain = r.IndexChain(g.key, e)
		}
		if e != nil && chain == nil {
			g.lower.Push(e)
		}
		g.lookup.Release()
		if chain != nil {
			g.lower.PushIndex(chain, fold.Reading{Key: g.key, Operator: snap.tree.hooks.Current().ForReads, Now: snap.now()})
		}
		if g.lower.Complete() {
			break
		}
		if _, hidden, err := r.Covering(ctx, g.key); err != nil {
			return nil, err
		} else if hidden {
			break
		}
	}
	if g.lower.Empty() {
		return nil, nil
	}
	timeless := g.lower.Uniform()
	e, err = g.lower.Resolve(g.key, snap.tree.hooks.Current().ForReads, snap.now())
	if e != nil && timeless {
		snap.remember(g, e)
	} else if e == nil && err == nil && !g.noFill {
		snap.tree.rows.Add(g.key, g.hash, snap.view.gen, cache.Row{Written: snap.now(), Expires: longAgo})
	}
	return e, err
}

func (snap *Snapshot) remember(g *getter, e *kv.Entry) {
	if !g.noFill {
		snap.tree.rows.Add(g.key, g.hash, snap.view.gen, cached(e))
	}
}

// cached returns e as the row cache holds it. A tombstone is a row long expired.
func cached(e *kv.Entry) cache.Row {
	if e.Kind == kv.Tombstone {
		return cache.Row{Seq: e.Seq, Expires: longAgo}
	}
	return cache.Row{Value: e.Value, Seq: e.Seq, Written: e.Written, Expires: e.Expires}
}

// GetMany returns the values of keys, with nil for an absent row. It asks every
// run at once for the rows that are not in memory, so it takes one round trip.
func (snap *Snapshot) GetMany(ctx context.Context, keys [][]byte, noFill bool) ([][]byte, error) {
	g := &getter{noFill: noFill, memoryOnly: true}
	values := make([][]byte, len(keys))
	read := func(i int) error {
		row, err := snap.get(ctx, g, []byte{}, keys[i])
		values[i] = row.Value
		if errors.Is(err, kv.ErrNotFound) {
			return nil
		}
		return err
	}
	var cold []int
	for i := range keys {
		if err := read(i); errors.Is(err, errCold) {
			cold = append(cold, i)
		} else if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(cold, func(a, b int) int { return bytes.Compare(keys[a], keys[b]) })
	g.memoryOnly = false
	for some := range slices.Chunk(cold, manyAtOnce) {
		var distinct [][]byte
		for _, i := range some {
			distinct = append(distinct, keys[i])
		}
		distinct = slices.CompactFunc(distinct, bytes.Equal)
		fetched, err := snap.fetch(ctx, distinct, noFill)
		for at := 0; err == nil && len(some) > 0; some = some[1:] {
			if !bytes.Equal(keys[some[0]], distinct[at]) {
				fetched[at] = nil // its value has been copied
				at++
			}
			g.fetched = fetched[at]
			err = read(some[0])
		}
		if err != nil {
			return nil, snap.tree.Explain(ctx, err)
		}
	}
	return values, nil
}

// fetch returns, for each of the sorted keys, each run's entry, down to the first
// that hides the rest.
func (snap *Snapshot) fetch(ctx context.Context, keys [][]byte, noFill bool) ([][]*kv.Entry, error) {
	turn, err := snap.tree.tables.Limits().StartBatch(ctx, len(keys))
	if err != nil {
		return nil, err
	}
	defer turn.Leave()
	var mu sync.Mutex
	fetched := make([][]*kv.Entry, len(keys))
	for i := range fetched {
		fetched[i] = make([]*kv.Entry, len(snap.view.runs))
	}
	group, searching := errgroup.WithContext(ctx)
	group.SetLimit(256)
	for age, r := range snap.view.runs {
		r.GetMany(searching, group, keys, noFill, func(i int, e *kv.Entry) {
			mu.Lock()
			defer mu.Unlock()
			if slices.ContainsFunc(fetched[i][:age], hidesOlder) {
				return
			}
			if hidesOlder(e) {
				clear(fetched[i][age:])
			}
			kept := *e
			kept.Key, kept.Value = keys[i], bytes.Clone(e.Value)
			fetched[i][age] = &kept
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	snap.fetchValues(ctx, fetched, noFill)
	return fetched, nil
}

func hidesOlder(e *kv.Entry) bool { return e != nil && e.Kind <= kv.Tombstone }
