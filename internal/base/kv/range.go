package kv

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"sort"
)

// A Range is the keys from Start up to, but not including, End. An empty End
// means no upper bound, so the zero Range holds every key.
type Range struct{ Start, End []byte }

// Prefix returns the range of keys that start with p.
func Prefix(p []byte) Range {
	n := len(p)
	for n > 0 && p[n-1] == 0xff {
		n--
	}
	if n == 0 {
		return Range{Start: p}
	}
	end := bytes.Clone(p[:n])
	end[n-1]++
	return Range{p, end}
}

// After returns, in new memory, the first key that sorts after key.
func After(key []byte) []byte { return append(key[:len(key):len(key)], 0) }

// Below reports whether key sorts before the upper bound end.
func Below(key, end []byte) bool { return len(end) == 0 || bytes.Compare(key, end) < 0 }

// CompareEnds orders two upper bounds.
func CompareEnds(a, b []byte) int {
	if len(a) == 0 || len(b) == 0 {
		return bytes.Compare(b, a)
	}
	return bytes.Compare(a, b)
}

// Contains reports whether key is in r.
func (r Range) Contains(key []byte) bool {
	return bytes.Compare(key, r.Start) >= 0 && Below(key, r.End)
}

// Empty reports whether r holds no key.
func (r Range) Empty() bool { return !Below(r.Start, r.End) }

// Intersect returns the keys that are in both r and o.
func (r Range) Intersect(o Range) Range {
	if bytes.Compare(o.Start, r.Start) > 0 {
		r.Start = o.Start
	}
	if CompareEnds(o.End, r.End) < 0 {
		r.End = o.End
	}
	return r
}

// Hull returns the smallest range that covers r and o.
func (r Range) Hull(o Range) Range {
	if bytes.Compare(o.Start, r.Start) < 0 {
		r.Start = o.Start
	}
	if CompareEnds(o.End, r.End) > 0 {
		r.End = o.End
	}
	return r
}

// Overlaps reports whether some key is in both r and o.
func (r Range) Overlaps(o Range) bool { return !r.Intersect(o).Empty() }

// Covers reports whether every key of o is in r.
func (r Range) Covers(o Range) bool {
	return bytes.Compare(r.Start, o.Start) <= 0 && CompareEnds(o.End, r.End) <= 0
}

// Clone returns a copy that shares no memory with r.
func (r Range) Clone() Range { return Range{bytes.Clone(r.Start), bytes.Clone(r.End)} }

// Share guesses what part of r's keys lie in o, supposing them evenly spread.
func (r Range) Share(o Range) float64 {
	if o.Covers(r) {
		return 1
	}
	if o = o.Intersect(r); o.Empty() {
		return 0
	}
	skip := SharedPrefix(r.Start, r.End)
	width := func(r Range) float64 {
		end := uint64(math.MaxUint64)
		if len(r.End) > 0 {
			end = Abbreviate(r.End, skip)
		}
		return float64(end-Abbreviate(r.Start, skip)) + 1
	}
	return width(o) / width(r)
}

// SharedPrefix returns the number of leading bytes that a and b have in common.
func SharedPrefix(a, b []byte) int {
	n, i := min(len(a), len(b)), 0
	for i+64 <= n && [64]byte(a[i:]) == [64]byte(b[i:]) {
		i += 64
	}
	for ; i+8 <= n; i += 8 {
		if diff := binary.LittleEndian.Uint64(a[i:]) ^ binary.LittleEndian.Uint64(b[i:]); diff != 0 {
			return i + bits.TrailingZeros64(diff)/8
		}
	}
	for i < n && a[i] == b[i] {
		i++
	}
	return i
}

// Abbreviate returns the eight bytes of key from skip on, padded with zeros.
// Among keys that share their first skip bytes, a lower number means a lower key.
func Abbreviate(key []byte, skip int) uint64 {
	if len(key) >= skip+8 {
		return binary.BigEndian.Uint64(key[skip:])
	}
	var padded [8]byte
	copy(padded[:], key[min(skip, len(key)):])
	return binary.BigEndian.Uint64(padded[:])
}

// A RangeSet is a sorted list of ranges that neither overlap nor touch.
type RangeSet []Range

// Union sorts and joins ranges, reusing their slice.
func Union(ranges []Range) RangeSet {
	slices.SortFunc(ranges, func(a, b Range) int { return bytes.Compare(a.Start, b.Start) })
	set := RangeSet(ranges[:0])
	for _, r := range ranges {
		switch last := len(set) - 1; {
		case r.Empty():
		case last >= 0 && (Below(r.Start, set[last].End) || bytes.Equal(r.Start, set[last].End)):
			set[last] = set[last].Hull(r)
		default:
			set = append(set, r)
		}
	}
	return set
}

// Find returns the range that contains key.
func (s RangeSet) Find(key []byte) (Range, bool) {
	i := sort.Search(len(s), func(i int) bool { return Below(key, s[i].End) })
	if i < len(s) && bytes.Compare(s[i].Start, key) <= 0 {
		return s[i], true
	}
	return Range{}, false
}

// Overlaps reports whether some key of r is in s.
func (s RangeSet) Overlaps(r Range) bool {
	i := sort.Search(len(s), func(i int) bool { return Below(r.Start, s[i].End) })
	return i < len(s) && s[i].Overlaps(r)
}

// Within returns, in a new slice, the part of s that lies in r.
func (s RangeSet) Within(r Range) RangeSet {
	var out RangeSet
	first := sort.Search(len(s), func(i int) bool { return Below(r.Start, s[i].End) })
	for _, each := range s[first:] {
		if each = each.Intersect(r); each.Empty() {
			break
		}
		out = append(out, each)
	}
	return out
}

// Gaps returns the part of r that is not in s.
func (s RangeSet) Gaps(r Range) RangeSet {
	var gaps RangeSet
	for _, each := range s.Within(r) {
		if bytes.Compare(r.Start, each.Start) < 0 {
			gaps = append(gaps, Range{r.Start, each.Start})
		}
		r.Start = each.End
		if len(each.End) == 0 {
			return gaps
		}
	}
	if !r.Empty() {
		gaps = append(gaps, r)
	}
	return gaps
}
