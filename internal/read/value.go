package read

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/table"
)

const (
	// largestCachedRow is the largest separated value that is offered to the row cache.
	// Larger ones are cached as blocks, which scans can use too.
	largestCachedRow = 256 << 10
	// widestPart is the most that a Value reads ahead of a caller who goes through it in order.
	widestPart = 4 << 20
)

// getSeparated ends a get that has found a separated value with nothing above it.
func (snap *Snapshot) getSeparated(ctx context.Context, g *getter, dst []byte, e *kv.Entry) (cache.Row, error) {
	if !snap.live(e) {
		return cache.Row{}, kv.ErrNotFound
	}
	if !g.locate {
		return snap.readValue(ctx, g, dst, e)
	}
	value, err := table.Locate(e)
	g.located = &value
	return cache.Row{}, err
}

// readValue returns the row of a separated entry, with its value appended to dst, and
// caches it.
func (snap *Snapshot) readValue(ctx context.Context, g *getter, dst []byte, e *kv.Entry) (cache.Row, error) {
	whole := *e
	value, err := table.Locate(e)
	g.lookup.Release()
	if err != nil {
		return cache.Row{}, err
	}
	all, err := value.Append(ctx, dst, g.noFill)
	if err != nil {
		return cache.Row{}, err
	}
	whole.Value = all[len(dst):]
	if value.Size <= largestCachedRow {
		snap.remember(g, &whole)
	} else if !g.noFill {
		value.Keep(whole.Value)
	}
	row := cached(&whole)
	row.Value = all
	return row, nil
}

// inline returns a separated entry with its value. It first lets go of the entry's block.
func (g *getter) inline(ctx context.Context, e *kv.Entry) (*kv.Entry, error) {
	own := *e
	own.Value = bytes.Clone(e.Value)
	g.lookup.Release()
	return table.Inline(ctx, &own, g.noFill)
}

// fetchValues reads in parallel the separated values among the entries that GetMany has
// found. One that fails stays as it is, for the get that needs it to report.
func (snap *Snapshot) fetchValues(ctx context.Context, fetched [][]*kv.Entry, noFill bool) {
	var group errgroup.Group
	group.SetLimit(64)
	for _, entries := range fetched {
		for age, e := range entries {
			if e == nil || !e.Separated || !snap.live(e) || snap.hiddenAbove(ctx, e.Key, age) {
				continue
			}
			group.Go(func() error {
				if whole, err := table.Inline(ctx, e, noFill); err == nil {
					entries[age] = whole
				}
				return nil
			})
		}
	}
	_ = group.Wait() // no task fails
}

// hiddenAbove reports whether a run newer than the one at index age has deleted a range
// around key, or cannot say.
func (snap *Snapshot) hiddenAbove(ctx context.Context, key []byte, age int) bool {
	for _, r := range snap.view.runs[:age] {
		if _, hidden, err := r.Covering(ctx, key); hidden || err != nil {
			return true
		}
	}
	return false
}

// A Value reads parts of one row's value. It is safe for concurrent use, and valid for as
// long as its snapshot is held.
type Value struct {
	Size int

	tree      *Tree
	separated *table.Value         // nil if last is the whole value
	last      atomic.Pointer[part] // what was read last
	noFill    bool
}

// A part is the bytes of a value from begins on.
type part struct {
	data   []byte
	begins int
}

func (p *part) end() int { return p.begins + len(p.data) }

// Value finds key's row, or returns kv.ErrNotFound. It leaves a separated value unread,
// unless operands have to be merged into it.
func (snap *Snapshot) Value(ctx context.Context, key []byte, noFill bool) (*Value, error) {
	g := getters.Get().(*getter)
	g.noFill, g.locate = noFill, true
	row, err := snap.get(ctx, g, nil, key)
	v := &Value{Size: len(row.Value), tree: snap.tree, separated: g.located, noFill: noFill}
	g.lookup.Release()
	g.locate, g.located, g.entry.Value = false, nil, nil
	getters.Put(g)
	if err == kv.ErrNotFound { //nolint:errorlint // never wrapped here
		return nil, err
	} else if err != nil {
		return nil, snap.tree.Explain(ctx, err)
	}
	if v.separated != nil {
		v.Size = v.separated.Size
	}
	v.last.Store(&part{data: row.Value})
	return v, nil
}

// ReadAt is like [io.ReaderAt]. It makes at most one request. Reads that follow one
// another share requests, which grow.
func (v *Value) ReadAt(ctx context.Context, dst []byte, off int64) (n int, err error) {
	if err := cmp.Or(v.tree.Err(), ctx.Err()); err != nil {
		return 0, err
	}
	if off >= int64(v.Size) {
		return 0, io.EOF
	}
	start := int(off)
	end := min(start+len(dst), v.Size)
	last, reach := v.last.Load(), end
	if last.begins <= start && start <= last.end() {
		n = copy(dst, last.data[start-last.begins:])
		reach = min(max(end, last.end()+min(4*len(last.data), widestPart)), v.Size)
	}
	if start+n < end {
		next := new(part)
		if next.data, next.begins, err = v.separated.Part(ctx, start+n, reach, v.noFill); err != nil {
			return n, v.tree.Explain(ctx, err)
		}
		v.last.Store(next)
		n += copy(dst[n:], next.data[start+n-next.begins:])
	}
	if n < len(dst) {
		return n, io.EOF
	}
	return n, nil
}
