package memtable

import (
	"bytes"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/spin"
)

const (
	// pageSize is the most keys that a page holds.
	pageSize = 32
	// orderOverhead is about how many bytes the pages take for each key.
	orderOverhead = 24
)

// An order is a B+ tree of a table's keys. Writes never touch it: each scan adds the keys
// that have arrived since the last.
//
// The keys of a page never change. A page that gains some is replaced by a copy, so
// readers take no lock, and any page that one holds has all the keys that it needs.
type order struct {
	mu   spin.Mutex // held while keys are added
	root atomic.Pointer[page]
	keys atomic.Int32 // how many of the table's keys it holds
}

// A page is a leaf, which holds keys, or else has children and the keys that part them.
type page struct {
	nodes []ref
	// heads abbreviates each key after the prefix that the page's fences share, so that a
	// search seldom waits for the arena. It is nil in the leaves of a large addition, which
	// is most often made for a flush.
	heads    []uint64
	prefix   int
	children []atomic.Pointer[page]
}

// The fences of a page enclose its keys: the low one may be among them, and the high one is
// above them all. Zero means that there is none.
type fences struct{ low, high ref }

var emptyPage page

// newPage returns an empty page that lies in one piece of memory with room for its keys.
func newPage() *page {
	p := new(struct {
		page
		headRoom [pageSize]uint64
		nodeRoom [pageSize]ref
	})
	p.heads, p.nodes = p.headRoom[:0], p.nodeRoom[:0]
	return &p.page
}

// fencesOf returns the fences of a child, given those of p.
func (p *page) fencesOf(child int, f fences) fences {
	if child > 0 {
		f.low = p.nodes[child-1]
	}
	if child < len(p.nodes) {
		f.high = p.nodes[child]
	}
	return f
}

// rank returns how many keys of p sort before key, which lies between its fences. With
// orEqual it counts key itself too.
func (t *Memtable) rank(p *page, key []byte, orEqual bool) int {
	low, high := 0, len(p.nodes)
	if p.heads != nil {
		// Counting reads the heads in one go, where a binary search would wait for each.
		head := kv.Abbreviate(key, p.prefix)
		for _, each := range p.heads {
			if each < head {
				low++
			}
		}
		for high = low; high < len(p.heads) && p.heads[high] == head; {
			high++
		}
	}
	for low < high {
		middle := (low + high) / 2
		if order := bytes.Compare(t.arena.key(p.nodes[middle]), key); order < 0 || order == 0 && orEqual {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// sorted returns the root of a tree that holds every key written so far.
func (t *Memtable) sorted() *page {
	o := &t.order
	if int(o.keys.Load()) >= t.Keys() {
		return o.root.Load()
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	root, keys := o.root.Load(), t.Keys()
	if known := int(o.keys.Load()); known < keys {
		root = t.grow(root, t.sort(t.index.Load().nodes[known:keys]), fences{})
		for len(root.nodes) > pageSize {
			parent := new(page)
			t.split(parent, root, fences{})
			root = t.finish(parent, fences{})
		}
		o.root.Store(root)
		o.keys.Store(int32(keys))
		t.derived.Add(orderOverhead * int64(keys-known))
	}
	return root
}

// grow adds sorted keys under p. It returns p or its replacement, which may be too full.
func (t *Memtable) grow(p *page, added []ref, f fences) *page {
	if p.children == nil {
		return t.growLeaf(p, added, f)
	}
	var wider page
	taken := 0 // the children of p that wider has
	for len(added) > 0 {
		i, n := t.rank(p, t.arena.key(added[0]), true), len(added)
		within := p.fencesOf(i, f)
		if within.high != 0 && n > 1 {
			n = t.gallop(added, t.arena.key(within.high))
		}
		old := p.children[i].Load()
		child := t.grow(old, added[:n], within)
		added = added[n:]
		if len(child.nodes) > pageSize {
			wider.adopt(p, taken, i)
			t.split(&wider, child, within)
			wider.nodes = append(wider.nodes, p.nodes[i:min(i+1, len(p.nodes))]...)
			taken = i + 1
		} else if child != old {
			p.children[i].Store(child)
		}
	}
	if taken == 0 {
		return p
	}
	wider.adopt(p, taken, len(p.children))
	return t.finish(&wider, f)
}

func (t *Memtable) growLeaf(p *page, added []ref, f fences) *page {
	if len(p.nodes) == 0 {
		return t.finish(&page{nodes: added}, f)
	} else if p.heads == nil || len(p.nodes)+len(added) > pageSize {
		return t.finish(&page{nodes: t.merge(p, added)}, f)
	}
	grown, taken := newPage(), 0
	for _, r := range added {
		key := t.arena.key(r)
		i := t.rank(p, key, false)
		grown.nodes = append(append(grown.nodes, p.nodes[taken:i]...), r)
		grown.heads = append(append(grown.heads, p.heads[taken:i]...), kv.Abbreviate(key, p.prefix))
		taken = i
	}
	grown.nodes, grown.heads = append(grown.nodes, p.nodes[taken:]...), append(grown.heads, p.heads[taken:]...)
	grown.prefix = p.prefix
	return grown
}

// merge returns the keys of a leaf together with others, in order.
func (t *Memtable) merge(p *page, added []ref) []ref {
	all, taken := make([]ref, 0, len(p.nodes)+len(added)), 0
	for len(added) > 0 && taken < len(p.nodes) {
		i := t.rank(p, t.arena.key(added[0]), false)
		all, added, taken = append(append(all, p.nodes[taken:i]...), added[0]), added[1:], i
	}
	return append(append(all, p.nodes[taken:]...), added...)
}

// adopt appends some children of another page, each with the key that follows it.
func (p *page) adopt(from *page, first, end int) {
	p.children = slices.Grow(p.children, len(from.children)-first+1)
	p.nodes = slices.Grow(p.nodes, len(from.children)-first+1)
	for i := first; i < end; i++ {
		p.addChild(from.children[i].Load())
	}
	p.nodes = append(p.nodes, from.nodes[min(first, len(from.nodes)):min(end, len(from.nodes))]...)
}

func (p *page) addChild(child *page) {
	p.children = append(p.children, atomic.Pointer[page]{})
	p.children[len(p.children)-1].Store(child)
}

// split divides a page that is too full, and appends the parts to the children of parent.
func (t *Memtable) split(parent, full *page, f fences) {
	const manyParts = 8
	count := max(len(full.nodes), len(full.children))
	parts, low := (count+pageSize-1)/pageSize, f.low
	for i := range parts {
		first, end := count*i/parts, count*(i+1)/parts
		part, high := page{nodes: full.nodes[first:min(end, len(full.nodes))]}, f.high
		if full.children != nil {
			part = page{nodes: full.nodes[first : end-1], children: full.children[first:end]}
		}
		if end < count {
			high = full.nodes[first+len(part.nodes)]
			parent.nodes = append(parent.nodes, high)
		}
		if parts < manyParts || part.children != nil {
			parent.addChild(t.finish(&part, fences{low, high}))
		} else {
			parent.addChild(&page{nodes: part.nodes})
		}
		low = high
	}
}

// finish returns a copy of draft, which has heads unless it is too full.
func (t *Memtable) finish(draft *page, f fences) *page {
	if len(draft.nodes) > pageSize {
		return &page{nodes: draft.nodes, children: draft.children}
	}
	p := newPage()
	p.nodes, p.children = append(p.nodes, draft.nodes...), draft.children
	if f.low != 0 && f.high != 0 {
		p.prefix = kv.SharedPrefix(t.arena.key(f.low), t.arena.key(f.high))
	}
	t.arena.fetch(p.nodes)
	for _, r := range p.nodes {
		p.heads = append(p.heads, kv.Abbreviate(t.arena.key(r), p.prefix))
	}
	return p
}

// leaf returns the first keys in a range or, in reverse, the last: those that lie in one
// leaf, which may be none. If more may follow, it also returns the rest of the range.
func (t *Memtable) leaf(root *page, keys kv.Range, reverse bool) (nodes []ref, rest kv.Range, more bool) {
	if keys.Empty() {
		return nil, rest, false
	}
	p, f := root, fences{}
	for p.children != nil {
		i := len(p.nodes)
		if !reverse {
			i = t.rank(p, keys.Start, true)
		} else if len(keys.End) > 0 {
			i = t.rank(p, keys.End, false)
		}
		p, f = p.children[i].Load(), p.fencesOf(i, f)
	}
	first, end := 0, len(p.nodes)
	if reverse && f.low != 0 && bytes.Compare(keys.Start, t.arena.key(f.low)) < 0 {
		rest, more = kv.Range{Start: keys.Start, End: t.arena.key(f.low)}, true
	} else {
		first = t.rank(p, keys.Start, false)
	}
	if !reverse && f.high != 0 && kv.Below(t.arena.key(f.high), keys.End) {
		rest, more = kv.Range{Start: t.arena.key(f.high), End: keys.End}, true
	} else if len(keys.End) > 0 {
		end = t.rank(p, keys.End, false)
	}
	return p.nodes[first:end], rest, more
}

// leaves yields the keys in a range, in order, a few at a time.
func (t *Memtable) leaves(keys kv.Range) iter.Seq[[]ref] {
	return func(yield func([]ref) bool) {
		for root, more := t.sorted(), true; more; {
			var nodes []ref
			nodes, keys, more = t.leaf(root, keys, false)
			if !yield(nodes) {
				return
			}
		}
	}
}

// Count returns the number of distinct keys written in r.
func (t *Memtable) Count(r kv.Range) (n int) {
	for nodes := range t.leaves(r) {
		n += len(nodes)
	}
	return n
}

// End returns the first key after all that were written, or nil if none was.
func (t *Memtable) End() []byte {
	nodes, _, _ := t.leaf(t.sorted(), kv.Range{}, true)
	if len(nodes) == 0 {
		return nil
	}
	return kv.After(t.arena.key(nodes[len(nodes)-1]))
}

// Divide splits all keys into n ranges that hold about as many each. The table must have
// at least n keys, and no longer be written.
func (t *Memtable) Divide(n int) []kv.Range {
	ranges, passed := make([]kv.Range, 1, n), 0
	for nodes := range t.leaves(kv.Range{}) {
		for len(ranges) < n && t.Keys()*len(ranges)/n < passed+len(nodes) {
			edge := t.arena.key(nodes[t.Keys()*len(ranges)/n-passed])
			ranges[len(ranges)-1].End = edge
			ranges = append(ranges, kv.Range{Start: edge})
		}
		passed += len(nodes)
	}
	return ranges
}
