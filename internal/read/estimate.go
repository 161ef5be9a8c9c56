package read

import (
	"bytes"
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
)

// An Estimate is the approximate content of a key range.
type Estimate struct {
	Rows  int64 // a row counts once for each run that holds a version of it
	Bytes int64 // as stored, after compression
}

// Estimate sizes the rows in keys from the tables' indexes, reading no row.
func (snap *Snapshot) Estimate(ctx context.Context, keys kv.Range) (Estimate, error) {
	var rows, bytes atomic.Int64
	var hidden kv.RangeSet
	if keys.Empty() {
		return Estimate{}, nil
	}
	for _, mem := range snap.view.mems {
		for _, part := range hidden.Gaps(keys) {
			e := estimateMemtable(mem, part)
			rows.Add(e.Rows)
			bytes.Add(e.Bytes)
		}
		hidden = kv.Union(append(hidden, mem.Deleted()...))
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(32)
	for _, r := range snap.view.runs {
		for _, part := range hidden.Gaps(keys) {
			for t, part := range r.Tables(part) {
				group.Go(func() error {
					n, size, err := t.Estimate(groupCtx, part)
					// A tombstone is no row, and stands for one less beneath it.
					rows.Add(n - int64(2*float64(n)*float64(t.Tombstones)/float64(max(t.Rows, 1))))
					bytes.Add(size)
					return err
				})
			}
		}
		deleted, err := r.Deleted(ctx, keys)
		if err != nil {
			group.Go(func() error { return err })
		}
		hidden = kv.Union(append(hidden, deleted...))
	}
	if err := group.Wait(); err != nil {
		return Estimate{}, snap.tree.Explain(ctx, err)
	}
	return Estimate{max(rows.Load(), 0), bytes.Load()}, nil
}

func estimateMemtable(mem *memtable.Memtable, keys kv.Range) Estimate {
	n := int64(mem.Count(keys))
	return Estimate{n, n * mem.Size() / int64(max(mem.Keys(), 1))}
}

// Beneath returns a function, for one goroutine, that reports false if nothing older than mem
// has an entry for a key. A flush then need not store its tombstone, so a row that is deleted
// soon after it was put leaves no trace in the tables.
func (t *Tree) Beneath(mem *memtable.Memtable) func(key []byte) bool {
	return func(key []byte) bool {
		v := t.acquire() // each time, since a flush must not keep the memtables before it
		if v.view == nil {
			return true
		}
		defer t.release(v)
		at := slices.Index(v.mems, mem)
		lookup := table.Lookup{Key: key}
		return at < 0 ||
			slices.ContainsFunc(v.mems[at+1:], func(older *memtable.Memtable) bool { return older.Has(key) }) ||
			slices.ContainsFunc(v.runs, func(r *run.Run) bool { return r.MayHold(&lookup) })
	}
}

// Frontier returns the key from which mem extends the database, if that is most of
// what it does. Writers that append side by side leave a few stragglers below it;
// kept apart from those, the rest overlaps nothing and is never compacted.
func (t *Tree) Frontier(mem *memtable.Memtable) (frontier []byte) {
	v := t.acquire()
	if v.view == nil {
		return nil
	}
	defer t.release(v)
	raise := func(end []byte) {
		if bytes.Compare(end, frontier) > 0 {
			frontier = end
		}
	}
	for _, r := range v.state.Runs {
		if n := len(r.Tables); n > 0 {
			raise(r.Tables[n-1].Range().End)
		}
	}
	for _, older := range v.mems {
		if older.Last() < mem.First() {
			raise(older.End())
		}
	}
	if mem.HasRangeDeletes() || 2*mem.Count(kv.Range{Start: frontier}) <= mem.Keys() {
		return nil
	}
	return frontier
}
