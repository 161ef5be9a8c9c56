package table

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/sst"
)

// mostRowsRead is how many rows one question about sizes may read of a table.
const mostRowsRead = 256

// mostlySeparated reports whether most of the table's bytes lie in value objects. Its index
// then says little of the size of a row, and its own blocks are small in comparison.
func (h *Handle) mostlySeparated() bool { return h.referenced >= h.info.Size }

// MetadataToLoad returns how many requests and bytes it would take to fetch the filters and
// indexes that [Handle.RowSizes] needs for the sorted keys.
func (h *Handle) MetadataToLoad(keys [][]byte) (requests, bytes int64) {
	m, last := h.meta.Load(), -1
	if m == nil {
		return 1, h.info.Size - h.info.MetaOffset
	}
	for _, key := range keys {
		i := m.Find(key)
		if i != last && (m.filters[i].Peek() == nil || m.partitions[i].Peek() == nil) {
			requests, bytes = requests+1, bytes+int64(m.Frame(i).Len())
		}
		last = i
	}
	return requests, bytes
}

// RowSizes returns, for each of the sorted keys, about how many stored bytes the table has
// for it. It goes by filters and indexes, so it is right only on average over many keys.
func (h *Handle) RowSizes(ctx context.Context, keys [][]byte) ([]int64, error) {
	m, err := h.load(ctx)
	if err != nil {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	var found []int
	var l Lookup
	for i, key := range keys {
		l.Reset(key)
		part := m.Find(key)
		mayHold, filtered := m.consult(part, &l)
		if !mayHold {
			continue
		}
		p := m.partitions[part].Get()
		if p == nil || !filtered {
			if p, err = h.fetchPartition(ctx, m, part, cache.Metadata); err != nil {
				return nil, err
			}
		}
		if block, ok := l.locate(p); ok {
			at := p.Find(key)
			rows := p.RowsBefore(at+1) - p.RowsBefore(at)
			sizes[i], found = int64(block.Len())*h.info.Size/max(rows*h.info.MetaOffset, 1), append(found, i)
		}
	}
	if !h.mostlySeparated() {
		for _, i := range found {
			sizes[i] += h.referenced / h.Rows
		}
		return sizes, nil
	}
	rand.Shuffle(len(found), func(i, j int) { found[i], found[j] = found[j], found[i] })
	chosen := found[:min(len(found), mostRowsRead)]
	slices.Sort(chosen)
	some := make([][]byte, len(chosen))
	for i, at := range chosen {
		some[i] = keys[at]
	}
	return sizes, h.GetMany(ctx, some, true, func(i int, e *kv.Entry) {
		sizes[chosen[i]] += SeparatedBytes(e) * int64(len(found)) / int64(len(chosen))
	})
}

// RangeSize returns about how many stored bytes the table has for a range of keys.
func (h *Handle) RangeSize(ctx context.Context, keys kv.Range) (int64, error) {
	if keys.Covers(h.info.Bounds) {
		return h.info.Size + h.referenced, nil
	} else if !h.mostlySeparated() {
		_, bytes, err := h.Estimate(ctx, keys)
		return bytes, err
	}
	_, bytes, err := h.Reader.Estimate(ctx, keys)
	if err != nil {
		return 0, err
	}
	it := h.Iter(ctx, IterOptions{Range: keys, NoFill: true, Background: true})
	defer it.Close()
	it.Seek(nil)
	for e := it.Next(); e != nil; e = it.Next() {
		bytes += SeparatedBytes(e)
	}
	return bytes, it.Err()
}

// SeparatedBytes returns the stored size of the value to which e refers, or zero.
func SeparatedBytes(e *kv.Entry) int64 {
	if !e.Separated {
		return 0
	}
	ref, err := sst.ParseReference(e.Value)
	if err != nil {
		return 0 // whoever needs the value reports the damage
	}
	return int64(ref.Extent().Len())
}
