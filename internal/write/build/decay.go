package build

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// sampledKeyBytes bounds the memory for a builder's sample of keys.
	sampledKeyBytes = 256 << 10
	// sampledExpiries bounds a table's sample of expiries.
	sampledExpiries = 2048
	// measurePatience is how long Measure waits for the store before it guesses.
	measurePatience = 3 * time.Second
	// worthARequest is the fewest dead bytes for whose sake a table's index is fetched.
	worthARequest = 64 << 10
)

// A census counts what will die in the table that is being filled, and samples the keys
// of all the builder's tables.
type census struct {
	all, tombstones, expiring float64 // bytes, before compression
	expiries                  sample[kv.Time]

	keys     sample[probe]
	keyBytes int // the limit of that sample
}

// A probe is a key whose older row may be hidden.
type probe struct {
	key   []byte
	frees int64 // at most
}

func (c *census) add(e *kv.Entry) {
	const overhead, probeSize = 4, 48
	size := float64(overhead + len(e.Key) + len(e.Value) + int(table.SeparatedBytes(e)))
	c.all += size
	if e.Kind == kv.Tombstone {
		c.tombstones += size
	} else if e.Kind != kv.Chain {
		c.expire(e.Expires, size)
	} else {
		for expires, bytes := range fold.Expiries(e.Value) {
			c.expire(expires, size*float64(bytes)/float64(len(e.Value)))
		}
	}
	if c.keys.wants(1) {
		p := probe{bytes.Clone(e.Key), math.MaxInt64}
		if e.Kind > kv.Tombstone { // an operand hides nothing, but merging it saves a key
			p.frees = int64(overhead + len(e.Key))
		}
		c.keys.add(p, 1, probeSize+len(e.Key), c.keyBytes)
	}
}

// expire counts bytes that die at a time, unless that is zero.
func (c *census) expire(at kv.Time, size float64) {
	if at == 0 {
		return
	}
	c.expiring += size
	if c.expiries.wants(size) {
		c.expiries.add(at, size, 1, sampledExpiries)
	}
}

// take returns the figures of the table that has just been filled, which takes stored bytes
// with its separated values.
func (c *census) take(stored int64) (d manifest.Decay) {
	scale := float64(stored) / max(c.all, 1)
	d.Garbage = int64(c.tombstones * scale)
	times := c.expiries.items
	slices.SortFunc(times, func(a, b weighted[kv.Time]) int { return cmp.Compare(a.item, b.item) })
	var total, sum, listed float64
	for _, each := range times {
		total += each.weight
	}
	for i, each := range times {
		sum += each.weight
		if i == len(times)-1 || sum-listed >= total/manifest.ExpirySteps && times[i+1].item != each.item {
			d.Expiries, listed = append(d.Expiries, manifest.Expiry{Time: each.item, Bytes: int64(c.expiring * scale * sum / total)}), sum
		}
	}
	*c = census{keys: c.keys, keyBytes: c.keyBytes}
	return d
}

// Measure adds to the figures of the finished tables the bytes that they hide in older runs,
// newest first. The figures only guide compaction, so what cannot be read is guessed.
func (b *Builder) Measure(ctx context.Context, older []manifest.Run) {
	ctx, cancel := context.WithTimeout(ctx, measurePatience)
	defer cancel()
	b.measure(ctx, older, b.Output.Tables)
}

// Guess is like Measure for older runs that the builder's table cache cannot read.
func (b *Builder) Guess(ctx context.Context, older []manifest.Run) { b.measure(ctx, older, nil) }

func (b *Builder) measure(ctx context.Context, older []manifest.Run, cache *table.Cache) {
	for i := range b.tables {
		t := &b.tables[i]
		probes := slices.Clone(within(b.census.keys.items, t.Bounds))
		deleted := b.deletes[i]
		for r := range older {
			var hidden atomic.Int64
			var group errgroup.Group
			group.SetLimit(16)
			tables := older[r].Within(t.Bounds)
			for j := range tables {
				v := victim{TableMeta: &tables[j], cache: cache}
				if some := within(probes, v.Range()); len(some) > 0 && v.Rows > 0 || deleted.Overlaps(v.Range()) {
					group.Go(func() error {
						hidden.Add(v.hidden(ctx, some, deleted.Within(v.Range())))
						return nil
					})
				}
			}
			_ = group.Wait() // no task fails
			t.Decay.Garbage += hidden.Load()
			// What lies beneath a key's newest older row counts against the table that has that row.
			probes = slices.DeleteFunc(probes, func(p weighted[probe]) bool { return p.weight == 0 })
		}
	}
}

func within(probes []weighted[probe], keys kv.Range) []weighted[probe] {
	probes = probes[sort.Search(len(probes), func(i int) bool { return bytes.Compare(probes[i].item.key, keys.Start) >= 0 }):]
	return probes[:sort.Search(len(probes), func(i int) bool { return !kv.Below(probes[i].item.key, keys.End) })]
}

// A victim is an older table in which a new one may hide rows.
type victim struct {
	*manifest.TableMeta
	cache *table.Cache // nil if it cannot be read
}

// hidden returns the size of the victim's rows that lie in deleted or that probes stand for.
// It takes the weight off the probes that it has counted.
func (v victim) hidden(ctx context.Context, probes []weighted[probe], deleted kv.RangeSet) (sum int64) {
	var handle *table.Handle
	if v.cache != nil {
		handle = v.cache.Open(v.TableMeta)
		defer v.cache.Release(handle)
	}
	for _, keys := range deleted {
		sum += v.rangeSize(ctx, handle, keys)
	}
	for i, size := range v.rowSizes(ctx, handle, probes) {
		p := &probes[i]
		if _, counted := deleted.Find(p.item.key); size > 0 && !counted {
			sum, p.weight = sum+int64(p.weight*float64(min(size, p.item.frees))), 0
		}
	}
	return min(sum, v.Size+v.Referenced())
}

func (v victim) rangeSize(ctx context.Context, handle *table.Handle, keys kv.Range) int64 {
	if handle != nil {
		if size, err := handle.RangeSize(ctx, keys); err == nil {
			return size
		}
	}
	return v.Bytes(keys)
}

// rowSizes asks the table's index, unless too little is at stake to fetch that. It then
// supposes that each probe hides a row of the average size, unless a filter in memory denies it.
func (v victim) rowSizes(ctx context.Context, handle *table.Handle, probes []weighted[probe]) []int64 {
	if len(probes) == 0 || v.Rows == 0 {
		return nil
	}
	average := (v.Size + v.Referenced()) / v.Rows
	keys, stake := make([][]byte, len(probes)), 0.0
	for i, p := range probes {
		keys[i], stake = p.item.key, stake+p.weight*float64(max(average, int64(v.Largest.Value)))
	}
	if handle != nil && worthFetching(handle, keys, stake) {
		if sizes, err := handle.RowSizes(ctx, keys); err == nil {
			return sizes
		}
	}
	sizes := make([]int64, len(keys))
	var lookup table.Lookup
	for i, key := range keys {
		lookup.Reset(key)
		if handle == nil || handle.MayHold(&lookup) {
			sizes[i] = average
		}
	}
	return sizes
}

// worthFetching reports whether stake, in dead bytes, pays for the metadata that keys need.
func worthFetching(handle *table.Handle, keys [][]byte, stake float64) bool {
	requests, bytes := handle.MetadataToLoad(keys)
	return stake >= float64(max(bytes, requests*worthARequest))
}
