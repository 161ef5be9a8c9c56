package read

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

const (
	// maxGaps and maxGapKeys bound the gaps that are remembered, and the bytes of their keys.
	maxGaps, maxGapKeys = 2048, 1 << 20
	// maxChain is how many gaps may touch one another before some are joined.
	maxChain = 16
	// putsPerEntry is how many puts it is worth checking to save a scan one dead entry.
	putsPerEntry = 16
)

// A gap is a range of keys in which a scan found dead entries and no row. An entry is dead
// if it is deleted, overwritten or expired.
//
// Only a put can bring a row into a gap, so the gap also holds for any later read, once the
// keys that have been put since are cut out of it.
type gap struct {
	kv.Range
	seq  kv.Seq  // of the scan
	time kv.Time // of the scan
	cost int64   // about how many entries a scan visits to cross it
	old  bool    // it was found by a read too old for the gap that was known there
}

func (g *gap) serves(snap *Snapshot) bool { return g.seq <= snap.Seq && g.time <= snap.Now }

// A gapSet is an immutable list of immutable gaps, sorted and disjoint.
type gapSet struct {
	gaps    []*gap
	checked kv.Seq // the puts up to here have been cut out of the gaps that they followed
}

// A gapMemory holds the gaps that scans have found in one set of tables and the memtables
// above it. Every put that it has yet to check is in those memtables.
type gapMemory struct {
	changing sync.Mutex
	current  atomic.Pointer[gapSet] // nil if there is no gap
}

// find returns the widest range without a row that a scan can cross from key, and what
// crossing it would cost. In reverse the scan starts before key, or at the end if key is empty.
func (m *gapMemory) find(snap *Snapshot, key []byte, reverse bool) (found gap, ok bool) {
	set := m.current.Load()
	if found, ok = set.find(snap, key, reverse); !ok || set.checked >= snap.Seq {
		return found, ok
	}
	m.changing.Lock()
	defer m.changing.Unlock()
	set = m.current.Load().check(snap.view.mems, snap.Seq)
	m.current.Store(set)
	return set.find(snap, key, reverse)
}

// add remembers what a scan has found: gaps that touch, in order.
func (m *gapMemory) add(snap *Snapshot, found ...gap) {
	m.changing.Lock()
	defer m.changing.Unlock()
	var gaps []*gap
	if set := m.current.Load().check(snap.view.mems, snap.Seq); set != nil {
		gaps = append(make([]*gap, 0, len(set.gaps)+2*len(found)), set.gaps...)
	}
	for _, g := range found {
		gaps = fill(gaps, g, snap)
	}
	m.current.Store(newGapSet(join(gaps, found[0].Start, snap.Seq), snap.Seq))
}

// inherit starts with the gaps of an earlier view. The new tables hold the batches up to
// flushed, and differ from the old in no other way outside changed.
func (m *gapMemory) inherit(old *view, flushed kv.Seq, changed kv.RangeSet) {
	if set := old.gaps.current.Load().check(old.mems, flushed); set != nil {
		gaps := slices.DeleteFunc(slices.Clone(set.gaps), func(g *gap) bool { return changed.Overlaps(g.Range) })
		m.current.Store(newGapSet(gaps, set.checked))
	}
}

// newGapSet keeps as many of the costliest gaps as there is room for.
func newGapSet(gaps []*gap, checked kv.Seq) *gapSet {
	for len(gaps) > 0 {
		size := 0
		for i := range gaps {
			size += len(gaps[i].Start) + len(gaps[i].End)
		}
		if len(gaps) <= maxGaps && size <= maxGapKeys {
			return &gapSet{gaps, checked}
		}
		slices.SortFunc(gaps, func(a, b *gap) int { return cmp.Compare(b.cost, a.cost) })
		gaps = gaps[:len(gaps)*3/4]
		slices.SortFunc(gaps, func(a, b *gap) int { return bytes.Compare(a.Start, b.Start) })
	}
	return nil
}

// search returns the index of the first gap that ends after key.
func search(gaps []*gap, key []byte) int {
	return sort.Search(len(gaps), func(i int) bool { return kv.Below(key, gaps[i].End) })
}

func touch(left, right *gap) bool { return bytes.Equal(left.End, right.Start) }

func (s *gapSet) find(snap *Snapshot, key []byte, reverse bool) (found gap, ok bool) {
	if s == nil {
		return found, false
	}
	i, step := search(s.gaps, key), 1
	if reverse {
		i, step = sort.Search(len(s.gaps), func(i int) bool { return kv.CompareEnds(s.gaps[i].End, key) >= 0 }), -1
	}
	if i == len(s.gaps) || !s.gaps[i].serves(snap) {
		return found, false
	}
	found = *s.gaps[i]
	if reverse && !kv.Below(found.Start, key) || !reverse && !found.Contains(key) {
		return found, false
	}
	for next := i + step; 0 <= next && next < len(s.gaps); i, next = next, next+step {
		if !s.gaps[next].serves(snap) || !touch(s.gaps[min(i, next)], s.gaps[max(i, next)]) {
			break
		}
		found.cost += s.gaps[next].cost
		if reverse {
			found.Start = s.gaps[next].Start
		} else {
			found.End = s.gaps[next].End
		}
	}
	return found, true
}

// check returns the set with the puts up to seq cut out. If that would take longer than
// finding the gaps again, it returns none.
func (s *gapSet) check(mems []*memtable.Memtable, seq kv.Seq) *gapSet {
	if s == nil || s.checked >= seq {
		return s
	}
	var budget int64
	for i := range s.gaps {
		budget += putsPerEntry * s.gaps[i].cost
	}
	hits, i := map[int][][]byte{}, 0
	for _, mem := range mems {
		n, puts := mem.Puts(s.checked, seq)
		if budget -= int64(n); budget < 0 {
			return nil
		}
		for key, written := range puts {
			// Puts often arrive near each other, and then the last search still holds.
			if i < len(s.gaps) && !kv.Below(key, s.gaps[i].End) || i > 0 && kv.Below(key, s.gaps[i-1].End) {
				i = search(s.gaps, key)
			}
			if i < len(s.gaps) && s.gaps[i].seq < written && s.gaps[i].Contains(key) {
				hits[i] = append(hits[i], key)
			}
		}
	}
	if len(hits) == 0 {
		return &gapSet{s.gaps, seq}
	}
	var gaps []*gap
	for i, g := range s.gaps {
		gaps = g.appendWithout(gaps, hits[i])
	}
	return newGapSet(gaps, seq)
}

// appendWithout appends what is left of g without keys, unless that is not worth keeping.
func (g *gap) appendWithout(gaps []*gap, keys [][]byte) []*gap {
	if len(keys) == 0 {
		return append(gaps, g)
	}
	slices.SortFunc(keys, bytes.Compare)
	keys = slices.CompactFunc(keys, bytes.Equal)
	cost := g.cost / int64(len(keys)+1)
	if cost < seekCost {
		return gaps
	}
	holes := make([]kv.Range, len(keys))
	for i, key := range keys {
		holes[i] = kv.Range{Start: bytes.Clone(key), End: kv.After(key)}
	}
	return g.appendParts(gaps, kv.Union(holes).Gaps(g.Range), cost)
}

// appendParts appends a copy of g for each of some ranges, with the given cost.
func (g *gap) appendParts(gaps []*gap, parts kv.RangeSet, cost int64) []*gap {
	for _, keys := range parts {
		part := *g
		part.Range, part.cost = keys, cost
		gaps = append(gaps, &part)
	}
	return gaps
}

// fill puts g wherever gaps has nothing that serves snap. The gaps that do are kept, since
// they also serve older reads.
func fill(gaps []*gap, g gap, snap *Snapshot) []*gap {
	first := search(gaps, g.Start)
	end := first
	var kept []*gap
	var known []kv.Range
	for ; end < len(gaps) && gaps[end].Overlaps(g.Range); end++ {
		each := gaps[end]
		if each.serves(snap) {
			kept, known = append(kept, each), append(known, each.Range)
			continue
		}
		g.old = true
		kept = each.appendParts(kept, kv.RangeSet{g.Range}.Gaps(each.Range), each.cost)
	}
	fresh := kv.Union(known).Gaps(g.Range)
	kept = g.appendParts(kept, fresh, g.cost/int64(max(len(fresh), 1)))
	slices.SortFunc(kept, func(a, b *gap) int { return bytes.Compare(a.Start, b.Start) })
	return slices.Replace(gaps, first, end, kept...)
}

// join shortens the chain of touching gaps around key, all of which are checked up to seq.
//
// A joined gap serves only the reads that both its parts did. So the newest are left
// apart, for reads that are a little behind, and so are those that old reads have needed.
func join(gaps []*gap, key []byte, seq kv.Seq) []*gap {
	first := search(gaps, key)
	last := first
	for first > 0 && touch(gaps[first-1], gaps[first]) {
		first--
	}
	for last+1 < len(gaps) && touch(gaps[last], gaps[last+1]) {
		last++
	}
	for ; last-first >= maxChain; last-- {
		best, least := -1, math.Inf(1)
		for i := first; i < min(last, first+2*maxChain); i++ {
			a, b := gaps[i], gaps[i+1]
			if max(a.seq, b.seq) > seq {
				continue
			}
			loss := float64(a.cost+b.cost) / float64(seq-max(a.seq, b.seq)+1)
			if a.old || b.old {
				loss *= 1 << 20
			}
			if loss < least {
				best, least = i, loss
			}
		}
		if best < 0 {
			break
		}
		a, b := gaps[best], gaps[best+1]
		gaps = slices.Replace(gaps, best, best+2, &gap{Range: a.Hull(b.Range), seq: max(a.seq, b.seq), time: max(a.time, b.time), cost: a.cost + b.cost})
	}
	return gaps
}
