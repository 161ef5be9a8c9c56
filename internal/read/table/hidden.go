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

// MetadataToLoad returns how many bytes [Handle.RowSizes] would have to fetch first.
func (h *Handle) MetadataToLoad() int64 {
	if h.meta.Load() != nil {
		return 0
	}
	return h.info.Size - h.info.MetaOffset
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
		p, err := h.partition(ctx, m, m.Find(key), cache.Metadata)
		if err != nil {
			return nil, err
		}
		l.Reset(key)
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
