package view

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/fold"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/memtable"
	"github.com/slatekv/slatekv/internal/table"
)

// manyAtOnce bounds the keys that GetMany has in flight.
const manyAtOnce = 1024

var errCold = errors.New("the row is not in memory")

// A getter is the working memory of point reads.
type getter struct {
	key    []byte
	hash   kv.Hash
	noFill bool

	memoryOnly bool        // give errCold rather than consult the tables
	fetched    []*kv.Entry // if set, each run's entry for the key

	mem          memtable.Scratch
	upper, lower fold.Stack // operands from the memtables, and from the tables
	lookup       table.Lookup
	entry        kv.Entry
}

var getters = sync.Pool{New: func() any { return new(getter) }}

// Get returns key's row, with its value appended to dst, or kv.ErrNotFound.
// With noFill, it adds nothing to the caches.
func (m *Moment) Get(ctx context.Context, dst, key []byte, noFill bool) (cache.Row, error) {
	g := getters.Get().(*getter)
	g.noFill = noFill
	row, err := m.get(ctx, g, dst, key)
	g.lookup.Release()
	getters.Put(g)
	if err != nil && err != kv.ErrNotFound { //nolint:errorlint // never wrapped here, and this is the hot path
		err = m.tree.Explain(ctx, err)
	}
	return row, err
}

func (m *Moment) get(ctx context.Context, g *getter, dst, key []byte) (cache.Row, error) {
	g.key, g.hash = key, kv.HashOf(key)
	g.upper.Reset()
	e, settled := m.fromMemory(g)
	if settled {
		m.tree.rows.Touch(g.hash)
	} else if row, hit := m.tree.rows.Get(key, g.hash, m.view.gen, dst); hit && g.upper.Empty() {
		if row.Expires != 0 && row.Expires.Passed(m.now()) {
			return cache.Row{}, kv.ErrNotFound
		}
		return row, nil
	} else if hit {
		g.entry = kv.Entry{Value: row.Value[len(dst):], Expires: row.Expires}
		e = &g.entry
	} else {
		var err error
		if e, err = m.fromTables(ctx, g); err != nil {
			return cache.Row{}, err
		}
	}
	if !g.upper.Empty() {
		if e != nil {
			g.upper.Push(e)
		}
		g.lookup.Release()
		var err error
		if e, err = g.upper.Resolve(key, m.tree.Site.Hooks().ForReads(), m.now()); err != nil {
			return cache.Row{}, err
		}
	}
	if e == nil || !m.live(e) {
		return cache.Row{}, kv.ErrNotFound
	}
	row := cached(e)
	row.Value = append(dst, e.Value...)
	return row, nil
}

// fromMemory stacks the memtables' operands in g.upper, and returns the value or
// tombstone beneath them. It reports whether the tables can be left unread.
func (m *Moment) fromMemory(g *getter) (*kv.Entry, bool) {
	if m.own != nil {
		if e, settled := g.visit(m.own, m.ownSeq); settled {
			return e, true
		}
	}
	for _, mem := range m.view.mems {
		if e, settled := g.visit(mem, m.Seq); settled {
			return e, true
		}
	}
	return nil, false
}

func (g *getter) visit(mem *memtable.Table, seq kv.Seq) (*kv.Entry, bool) {
	if e := mem.Get(g.key, g.hash, seq, &g.mem); e != nil {
		if e.Kind <= kv.Tombstone {
			return e, true
		}
		if g.upper.Push(e); g.upper.Complete() {
			return nil, true
		}
	}
	if !mem.HasRangeDeletes() {
		return nil, false
	}
	_, hidden := mem.Covering(g.key, seq)
	return nil, hidden
}

// fromTables returns the value or tombstone that the tables hold, and caches it.
func (m *Moment) fromTables(ctx context.Context, g *getter) (e *kv.Entry, err error) {
	if g.memoryOnly {
		return nil, errCold
	}
	m.tree.noteTableRead()
	g.lookup.Reset(g.key)
	g.lookup.NoFill = g.noFill
	g.lower.Reset()
	for i, r := range m.view.runs {
		if g.fetched != nil {
			e = g.fetched[i]
		} else if e, err = r.Get(ctx, &g.lookup); err != nil {
			return nil, err
		}
		if e != nil && e.Kind <= kv.Tombstone && g.lower.Empty() {
			m.remember(g, e)
			return e, nil
		}
		if e != nil {
			g.lower.Push(e)
		}
		g.lookup.Release()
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
	if e, err = g.lower.Resolve(g.key, m.tree.Site.Hooks().ForReads(), m.now()); e != nil && timeless {
		m.remember(g, e)
	}
	return e, err
}

func (m *Moment) remember(g *getter, e *kv.Entry) {
	if !g.noFill {
		m.tree.rows.Add(g.key, g.hash, m.view.gen, cached(e))
	}
}

// cached returns e as the row cache holds it. A tombstone is a row long expired.
func cached(e *kv.Entry) cache.Row {
	if e.Kind == kv.Tombstone {
		return cache.Row{Seq: e.Seq, Expires: 1}
	}
	return cache.Row{Value: e.Value, Seq: e.Seq, Written: e.Written, Expires: e.Expires}
}

// GetMany returns the values of keys, with nil for an absent row. It asks every
// run at once for the rows that are not in memory, so it takes one round trip.
func (m *Moment) GetMany(ctx context.Context, keys [][]byte, noFill bool) ([][]byte, error) {
	g := &getter{noFill: noFill, memoryOnly: true}
	values := make([][]byte, len(keys))
	read := func(i int) error {
		row, err := m.get(ctx, g, []byte{}, keys[i])
		if values[i] = row.Value; errors.Is(err, kv.ErrNotFound) {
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
		fetched, err := m.fetch(ctx, distinct, noFill)
		for at := 0; err == nil && len(some) > 0; some = some[1:] {
			if !bytes.Equal(keys[some[0]], distinct[at]) {
				fetched[at] = nil // its value has been copied
				at++
			}
			g.fetched = fetched[at]
			err = read(some[0])
		}
		if err != nil {
			return nil, m.tree.Explain(ctx, err)
		}
	}
	return values, nil
}

// fetch returns, for each of the sorted keys, each run's entry, down to the first
// that hides the rest.
func (m *Moment) fetch(ctx context.Context, keys [][]byte, noFill bool) ([][]*kv.Entry, error) {
	turn, err := m.tree.Site.Limits().StartBatch(ctx, len(keys))
	if err != nil {
		return nil, err
	}
	defer turn.Leave()
	var mu sync.Mutex
	fetched := make([][]*kv.Entry, len(keys))
	for i := range fetched {
		fetched[i] = make([]*kv.Entry, len(m.view.runs))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(256)
	for age, r := range m.view.runs {
		r.GetMany(ctx, group, keys, noFill, func(i int, e *kv.Entry) {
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
	return fetched, group.Wait()
}

func hidesOlder(e *kv.Entry) bool { return e != nil && e.Kind <= kv.Tombstone }
