// Package run reads sorted runs of tables, one at a time or merged with each
// other and with memtables.
package run

import (
	"bytes"
	"context"
	"iter"
	"sort"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/manifest"
)

// A member is a table, and the keys for which the run uses it.
type member struct {
	*table.Handle
	keys    kv.Range
	size    int64
	rows    int64
	seq     kv.Seq
	written kv.Time
	deletes bool
	clipped bool // the table has keys outside keys
}

// stamp gives an ingested row the sequence number and the time of its table, and tells a
// separated one where it came from.
func (m *member) stamp(e *kv.Entry) *kv.Entry {
	if e != nil && e.Separated {
		e.Home = m.Handle
	}
	if m.seq != 0 && e != nil {
		e.Seq, e.Written = m.seq, max(e.Written, m.written)
	}
	return e
}

// A Run is an open run. It is safe for concurrent use.
type Run struct {
	members    []member
	rows       int64 // in all of them
	deletes    bool
	longChains bool // some table may hold one
	limits     *table.Limits
	sharers    atomic.Int32 // users besides the first

	// ends abbreviates each member's upper bound after a prefix that all share,
	// so that a search stays in a few cache lines.
	prefix []byte
	ends   []uint64
}

// Open opens sorted tables that do not overlap. The caller closes the run.
func Open(cache *table.Cache, tables []manifest.TableMeta) *Run {
	r := &Run{members: make([]member, len(tables)), ends: make([]uint64, len(tables)), limits: cache.Limits()}
	cache.Expect(len(tables))
	for i := range tables {
		t := &tables[i]
		r.members[i] = member{cache.Open(t), t.Range(), t.Size, t.Rows, t.Seq, t.Written, t.RangeDeletes > 0, !t.Clip.Covers(t.Bounds)}
		r.rows += t.Rows
		r.deletes = r.deletes || t.RangeDeletes > 0
		r.longChains = r.longChains || t.Largest.Operands >= fold.LongChain
	}
	if n := len(tables); n > 0 {
		first := r.members[0].keys.Start
		r.prefix = first[:kv.SharedPrefix(first, r.members[n-1].keys.End)]
	}
	for i, m := range r.members {
		r.ends[i] = kv.Abbreviate(m.keys.End, len(r.prefix))
		if len(m.keys.End) == 0 {
			r.ends[i] = ^uint64(0)
		}
	}
	return r
}

// Share returns r to one more user, who closes it too.
func (r *Run) Share() *Run {
	r.sharers.Add(1)
	return r
}

// Close releases the tables of the runs that have no other user.
func Close(cache *table.Cache, runs ...*Run) {
	var tables []*table.Handle
	for _, r := range runs {
		if r.sharers.Add(-1) >= 0 {
			continue
		}
		for _, m := range r.members {
			tables = append(tables, m.Handle)
		}
	}
	cache.Release(tables...)
}

// search returns the index of the first member that ends after key.
func (r *Run) search(key []byte) int {
	if !bytes.HasPrefix(key, r.prefix) {
		if bytes.Compare(key, r.prefix) < 0 {
			return 0
		}
		return len(r.members)
	}
	head := kv.Abbreviate(key, len(r.prefix))
	lo, hi := 0, len(r.ends)
	for lo < hi {
		mid := int(uint(lo+hi) / 2)
		if end := r.ends[mid]; head < end || head == end && kv.Below(key, r.members[mid].keys.End) {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo
}

func (r *Run) find(key []byte) *member {
	if i := r.search(key); i < len(r.members) && bytes.Compare(r.members[i].keys.Start, key) <= 0 {
		return &r.members[i]
	}
	return nil
}

func (r *Run) within(keys kv.Range) []member {
	members := r.members[r.search(keys.Start):]
	if len(keys.End) == 0 {
		return members
	}
	return members[:sort.Search(len(members), func(i int) bool { return !members[i].keys.Overlaps(keys) })]
}

// Get returns the run's entry for the key of l, or nil.
func (r *Run) Get(ctx context.Context, l *table.Lookup) (*kv.Entry, error) {
	m := r.find(l.Key)
	if m == nil {
		return nil, nil
	}
	e, err := m.Get(ctx, l)
	return m.stamp(e), err
}

// MayHold reports false if the run surely has no entry for the key of l. It makes no request.
func (r *Run) MayHold(l *table.Lookup) bool {
	m := r.find(l.Key)
	return m != nil && m.MayHold(l)
}

// GetMany looks up sorted keys in the background, as tasks of group. It passes
// each entry to found, from many goroutines at once.
func (r *Run) GetMany(ctx context.Context, group *errgroup.Group, keys [][]byte, noFill bool, found func(int, *kv.Entry)) {
	for next := 0; next < len(keys); {
		first, m := next, r.find(keys[next])
		for next++; m != nil && next < len(keys) && m.keys.Contains(keys[next]); {
			next++
		}
		if some := keys[first:next]; m != nil {
			group.Go(func() error {
				return m.GetMany(ctx, some, noFill, func(i int, e *kv.Entry) { found(first+i, m.stamp(e)) })
			})
		}
	}
}

// Covering returns a range around key in which the run hides all older runs.
func (r *Run) Covering(ctx context.Context, key []byte) (kv.Range, bool, error) {
	if !r.deletes {
		return kv.Range{}, false, nil
	}
	m := r.find(key)
	if m == nil || !m.deletes {
		return kv.Range{}, false, nil
	}
	deleted, err := m.Deleted(ctx)
	covering, ok := deleted.Find(key)
	return covering.Intersect(m.keys), ok, err
}

// Deleted returns all that the run hides of older runs within keys.
func (r *Run) Deleted(ctx context.Context, keys kv.Range) (kv.RangeSet, error) {
	var all []kv.Range
	for _, m := range r.within(keys) {
		deleted, err := m.Deleted(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, deleted.Within(keys.Intersect(m.keys))...)
	}
	return kv.Union(all), nil
}

// Tables yields every table that overlaps keys, with the part that overlaps.
func (r *Run) Tables(keys kv.Range) iter.Seq2[*table.Handle, kv.Range] {
	return func(yield func(*table.Handle, kv.Range) bool) {
		for _, m := range r.within(keys) {
			if !yield(m.Handle, m.keys.Intersect(keys)) {
				return
			}
		}
	}
}
