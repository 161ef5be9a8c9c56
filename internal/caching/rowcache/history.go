package rowcache

import (
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	perWeight   = 3        // changes of one weight that are kept apart
	changeBytes = 32 << 10 // memory for one change's ranges
	rangeBytes  = 48       // of which each range takes this much, beside its bounds
)

// A change says that keys in set may have changed in generations first to last.
type change struct {
	first, last Gen
	weight      int // how many invalidations it stands for
	set         kv.RangeSet
}

// A history is an immutable list of a space's invalidations, oldest first. Older
// ones are joined into ever larger groups, so its length is logarithmic in their
// number. Joining may make a right row look wrong, never the reverse.
type history struct{ changes []change }

// check reports whether a row that is right in generation from is also right in
// generation to. If so it returns the generation with which to label the row, so
// that the same ranges are not searched again.
func (h *history) check(key []byte, from, to Gen) (Gen, bool) {
	if h == nil {
		return from, true
	}
	known := from
	for i := len(h.changes) - 1; i >= 0 && h.changes[i].last > from; i-- {
		if c := &h.changes[i]; c.first <= to {
			if _, found := c.set.Find(key); found {
				return 0, false
			}
			known = max(known, min(c.last, to))
		}
	}
	return known, true
}

// with returns h followed by a copy of set.
func (h *history) with(g Gen, set kv.RangeSet) *history {
	var changes []change
	if h != nil {
		changes = slices.Clone(h.changes)
	}
	set = slices.Clone(coarsen(set))
	for i, r := range set {
		set[i] = r.Clone()
	}
	changes = append(changes, change{g, g, 1, set})
	for i := len(changes) - 1 - perWeight; i >= 0 && changes[i].weight == changes[i+perWeight].weight; i -= perWeight {
		a, b := changes[i], changes[i+1]
		both := coarsen(kv.Union(slices.Concat(a.set, b.set)))
		changes = slices.Replace(changes, i, i+2, change{a.first, b.last, a.weight + b.weight, both})
	}
	return &history{changes}
}

// coarsen returns a superset of set that fits in changeBytes, or is one range. It
// closes the narrowest gaps: those whose ends share the longest prefix.
func coarsen(set kv.RangeSet) kv.RangeSet {
	for len(set) > 1 {
		size := 0
		for _, r := range set {
			size += rangeBytes + len(r.Start) + len(r.End)
		}
		if size <= changeBytes {
			break
		}
		set = closeGaps(set, (len(set)+1)/2)
	}
	return set
}

// closeGaps returns a new set with n fewer ranges.
func closeGaps(set kv.RangeSet, n int) kv.RangeSet {
	shared := make([]int, len(set)-1)
	for i := range shared {
		a, b := set[i].End, set[i+1].Start
		for shared[i] < min(len(a), len(b)) && a[shared[i]] == b[shared[i]] {
			shared[i]++
		}
	}
	sorted := slices.Sorted(slices.Values(shared))
	cut := sorted[len(sorted)-n]
	firstAbove, _ := slices.BinarySearch(sorted, cut+1)
	ties := n - (len(sorted) - firstAbove)

	out := append(make(kv.RangeSet, 0, len(set)-n), set[0])
	for i, r := range set[1:] {
		switch {
		case shared[i] == cut && ties > 0:
			ties--
			fallthrough
		case shared[i] > cut:
			out[len(out)-1].End = r.End
		default:
			out = append(out, r)
		}
	}
	return out
}
