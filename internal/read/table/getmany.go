package table

import (
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/sst"
)

const (
	maxFetches = 128       // in flight for one GetMany
	joinGap    = 64 << 10  // the most unwanted bytes between two blocks of one fetch
	joinSize   = 256 << 10 // the most that blocks are joined up to
)

// A batch is one call of GetMany.
type batch struct {
	*Reader
	m      *meta
	keys   [][]byte
	noFill bool

	unfiltered bool // some key's filter was not in memory

	mu    sync.Mutex
	found func(int, *kv.Entry)
	finds int
}

// A want is the block that may hold keys[key].
type want struct {
	sst.Span
	key int
}

// A fetch is one read that covers several wants.
type fetch struct {
	sst.Span
	wants []want
}

// GetMany calls found for each of the sorted keys that the table has an entry
// for, in any order but one call at a time. The entry is valid during the call.
// Blocks that are not at hand are fetched in parallel, neighbours together.
func (r *Reader) GetMany(ctx context.Context, keys [][]byte, noFill bool, found func(i int, e *kv.Entry)) error {
	if r.info.Rows == 0 {
		return nil
	}
	b := &batch{Reader: r, keys: keys, noFill: noFill, found: found}
	groups, err := b.partitions(ctx)
	if err != nil {
		return err
	}
	fetches, err := b.readWarm(ctx, groups)
	if err == nil && len(fetches) > 0 {
		err = b.readCold(ctx, fetches)
	}
	if b.unfiltered {
		b.m.noteUnfiltered(2*b.finds > len(keys))
	}
	return err
}

// A keyGroup is a partition, and the run of keys that belong to it.
type keyGroup struct {
	*sst.Partition
	index, first, end int
}

// partitions sorts the keys into groups, and fetches in parallel the partitions
// that have been evicted.
func (b *batch) partitions(ctx context.Context) (groups []keyGroup, err error) {
	for i, key := range b.keys {
		if !b.info.Bounds.Contains(key) {
			continue
		}
		if b.m, err = b.load(ctx); err != nil {
			return nil, err
		}
		if index, n := b.m.Find(key), len(groups); n > 0 && groups[n-1].index == index {
			groups[n-1].end = i + 1
		} else {
			filtered := b.m.filters[index].Peek() != nil
			b.unfiltered = b.unfiltered || !filtered
			groups = append(groups, keyGroup{b.m.forGet(index, filtered), index, i, i + 1})
		}
	}
	var loads errgroup.Group
	loads.SetLimit(maxFetches)
	for i := range groups {
		if g := &groups[i]; g.Partition == nil {
			loads.Go(func() (err error) {
				g.Partition, err = b.fetchPartition(ctx, b.m, g.index, metaMode(b.noFill))
				return err
			})
		}
	}
	return groups, loads.Wait()
}

// readWarm answers the keys whose blocks are at hand, and plans the rest.
func (b *batch) readWarm(ctx context.Context, groups []keyGroup) (fetches []fetch, err error) {
	l := &Lookup{NoFill: b.noFill}
	defer l.Release()
	var last sst.Span
	var warm bool
	for _, g := range groups {
		if err := ctx.Err(); err != nil {
			return nil, b.explain(err)
		}
		for i := g.first; i < g.end; i++ {
			l.Reset(b.keys[i])
			if mayHold, _ := b.m.consult(g.index, l); !mayHold {
				continue
			}
			span, ok := l.locate(g.Partition)
			if !ok {
				continue
			}
			if span != last {
				if warm, err = b.openWarm(ctx, b.m, l, span); err != nil {
					return nil, err
				}
				last = span
			}
			if !warm {
				fetches = plan(fetches, want{span, i})
			} else if err := b.answer(l, i); err != nil {
				return nil, err
			}
		}
	}
	return fetches, nil
}

// plan adds w to the last fetch if it lies close enough, and to a new one if not.
func plan(fetches []fetch, w want) []fetch {
	if n := len(fetches); n > 0 {
		f := &fetches[n-1]
		if f.Covers(w.Span) || w.Offset >= f.End && w.Offset-f.End <= joinGap && w.End-f.Offset <= joinSize {
			f.End, f.wants = max(f.End, w.End), append(f.wants, w)
			return fetches
		}
	}
	return append(fetches, fetch{w.Span, []want{w}})
}

func (b *batch) readCold(ctx context.Context, fetches []fetch) error {
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(maxFetches)
	for _, f := range fetches {
		turn, err := b.env.Limits.fetches.Enter(ctx, offheap.Size(f.Len()))
		if err != nil {
			loads.Go(func() error { return b.explain(err) })
			break
		}
		loads.Go(func() error {
			defer turn.Leave()
			return b.read(ctx, f)
		})
	}
	return loads.Wait()
}

func (b *batch) read(ctx context.Context, f fetch) error {
	buf := offheap.Alloc(f.Len())
	defer offheap.Free(buf)
	b.env.Limits.Misses.note(b.noFill)
	if err := b.object.Read(ctx, buf, f.Offset, dataMode(b.noFill)); err != nil {
		return b.explain(err)
	}
	l := &Lookup{NoFill: b.noFill}
	defer l.Release()
	for i, w := range f.wants {
		if i == 0 || w.Span != f.wants[i-1].Span {
			if err := b.openFor(ctx, b.m, l, w.Cut(buf, f.Offset), w.Offset, true); err != nil {
				return err
			}
		}
		if err := b.answer(l, w.key); err != nil {
			return err
		}
	}
	return nil
}

// answer looks for keys[i] in l's open block.
func (b *batch) answer(l *Lookup, i int) error {
	e, err := l.block().Get(b.keys[i])
	if e != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.found(i, e)
		b.finds++
	}
	return b.explain(err)
}
