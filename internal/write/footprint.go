package write

import (
	"bytes"
	"slices"
	"sort"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

// A footprint is some keys and ranges, such as those that must not have changed for a
// commit to succeed.
type footprint struct {
	keys   []hashedKey
	ranges []kv.Range
	bytes  []byte // holds the keys, each followed by a zero byte
}

type hashedKey struct {
	key  []byte
	hash kv.Hash
}

func (f *footprint) add(key []byte) {
	if cap(f.bytes)-len(f.bytes) <= len(key) {
		f.bytes = make([]byte, 0, max(256, 2*cap(f.bytes), len(key)+1))
	}
	if f.keys == nil {
		f.keys = make([]hashedKey, 0, 8)
	}
	start := len(f.bytes)
	f.bytes = append(append(f.bytes, key...), 0)
	f.keys = append(f.keys, hashedKey{f.bytes[start : start+len(key)], kv.HashOf(key)})
}

// addWrites adds what ops write, unless it is exempt.
func (f *footprint) addWrites(ops batch.Ops) {
	var op batch.Op
	for ops.Next(&op) {
		if op.Verb == batch.DeleteRange {
			f.ranges = append(f.ranges, op.Range().Clone())
		} else if !op.Exempt {
			f.add(op.Key)
		}
	}
}

// set returns the footprint in order, with each key as a range of its own.
func (f *footprint) set() kv.RangeSet {
	all := append(make([]kv.Range, 0, len(f.ranges)+len(f.keys)), f.ranges...)
	for _, k := range f.keys {
		all = append(all, kv.Range{Start: k.key, End: k.key[:len(k.key)+1]})
	}
	return kv.Union(all)
}

func writesOf(ops batch.Ops) kv.RangeSet {
	var f footprint
	f.addWrites(ops)
	return f.set()
}

// without returns the part of f that is not in known. Its ranges form a kv.RangeSet.
func (f *footprint) without(known kv.RangeSet) footprint {
	var rest footprint
	for _, k := range f.keys {
		if _, found := known.Find(k.key); !found {
			rest.keys = append(rest.keys, k)
		}
	}
	for _, r := range kv.Union(slices.Clone(f.ranges)) {
		rest.ranges = append(rest.ranges, known.Gaps(r)...)
	}
	return rest
}

// writtenIn reports whether mem holds a write to f after since. The ranges of f must form
// a kv.RangeSet. It adds to searches how many it has made.
func (f *footprint) writtenIn(mem *memtable.Memtable, since kv.Seq, searches *int) bool {
	for _, k := range f.keys {
		*searches++
		if mem.Wrote(k.key, k.hash, since) {
			return true
		}
	}
	return len(f.ranges) > 0 && mem.WroteIn(f.ranges, since, searches)
}

// touches reports whether ops write to keys, other than by exempt writes.
func touches(ops batch.Ops, keys kv.RangeSet) bool {
	var op batch.Op
	for ops.Next(&op) {
		if op.Verb == batch.DeleteRange {
			if keys.Overlaps(op.Range()) {
				return true
			}
		} else if _, found := keys.Find(op.Key); found && !op.Exempt {
			return true
		}
	}
	return false
}

func overlap(a, b kv.RangeSet) bool {
	if len(a) > len(b) {
		a, b = b, a
	}
	return slices.ContainsFunc(a, b.Overlaps)
}

func union(a, b kv.RangeSet) kv.RangeSet { return kv.Union(slices.Concat(a, b)) }

// widen returns both sets, and more around the parts of next that last has missed.
//
// It serves an update whose reads move between tries, as those of one that takes the head
// of a queue do. Each such part grows to the prefix that it shares with its closer
// neighbour in last, since the next try will probably read under that prefix too.
func widen(last, next kv.RangeSet) kv.RangeSet {
	all := slices.Concat(last, next)
	for _, r := range next {
		for _, missed := range last.Gaps(r) {
			var prefix []byte
			i := sort.Search(len(last), func(i int) bool { return bytes.Compare(last[i].Start, missed.Start) > 0 })
			if i > 0 {
				prefix = missed.End[:kv.SharedPrefix(missed.End, last[i-1].End)]
			}
			if i < len(last) && kv.SharedPrefix(missed.Start, last[i].Start) > len(prefix) {
				prefix = missed.Start[:kv.SharedPrefix(missed.Start, last[i].Start)]
			}
			if len(prefix) > 0 {
				all = append(all, kv.Prefix(prefix))
			}
		}
	}
	return kv.Union(all)
}
