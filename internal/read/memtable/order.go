package memtable

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// runRatio is the least ratio between the lengths of neighbouring runs.
const runRatio = 8

// An order keeps a table's keys in a few sorted runs, longest first. Each scan
// sorts only the keys that arrived since the last.
type order struct {
	mu      sync.Mutex
	current atomic.Pointer[sortedRuns]
}

type sortedRuns struct {
	runs [][]ref
	keys int // how many of the table's keys they hold
}

func (t *Memtable) sorted() [][]ref {
	keys := t.Keys()
	if s := t.order.current.Load(); s != nil && s.keys >= keys {
		return s.runs
	}
	t.order.mu.Lock()
	defer t.order.mu.Unlock()
	var s sortedRuns
	if old := t.order.current.Load(); old != nil {
		s = *old
	}
	if keys = t.Keys(); keys > s.keys {
		run := t.sort(t.index.Load().nodes[s.keys:keys])
		for n := len(s.runs); n > 0 && len(s.runs[n-1]) < runRatio*len(run); n-- {
			run, s.runs = t.merge(s.runs[n-1], run), s.runs[:n-1]
		}
		s = sortedRuns{append(slices.Clip(s.runs), run), keys}
		t.order.current.Store(&s)
	}
	return s.runs
}

// An abbreviated key can be compared without visiting the arena.
type abbreviated struct {
	head uint64
	node ref
}

func (t *Memtable) sort(nodes []ref) []ref {
	if slices.IsSortedFunc(nodes, t.compare) {
		return slices.Clip(nodes)
	}
	keys := make([]abbreviated, 2*len(nodes))
	keys, spare := keys[:len(nodes)], keys[len(nodes):]
	for i, r := range nodes {
		keys[i].node = r
	}
	t.sortFrom(keys, spare, 0)
	run := make([]ref, len(nodes))
	for i := range keys {
		run[i] = keys[i].node
	}
	return run
}

func (t *Memtable) compare(a, b ref) int { return bytes.Compare(t.arena.key(a), t.arena.key(b)) }

// sortFrom orders keys by the eight bytes after their shared prefix, and then
// each tie in the same way.
func (t *Memtable) sortFrom(keys, spare []abbreviated, depth int) {
	if len(keys) < 8 || depth > 4 {
		slices.SortFunc(keys, func(a, b abbreviated) int { return t.compare(a.node, b.node) })
		return
	}
	shared := t.arena.key(keys[0].node)
	for i := 1; i < len(keys) && len(shared) > 0; i++ {
		shared = shared[:kv.SharedPrefix(shared, t.arena.key(keys[i].node))]
	}
	for i := range keys {
		keys[i].head = kv.Abbreviate(t.arena.key(keys[i].node), len(shared))
	}
	sortByHead(keys, spare[:len(keys)])
	for len(keys) > 0 {
		n := 1
		for n < len(keys) && keys[n].head == keys[0].head {
			n++
		}
		if n > 1 {
			t.sortFrom(keys[:n], spare, depth+1)
		}
		keys = keys[n:]
	}
}

// sortByHead is a radix sort that skips the bytes on which all keys agree.
func sortByHead(keys, spare []abbreviated) {
	if len(keys) < 256 {
		slices.SortFunc(keys, func(a, b abbreviated) int { return cmp.Compare(a.head, b.head) })
		return
	}
	var differing uint64
	for _, k := range keys {
		differing |= k.head ^ keys[0].head
	}
	from, to := keys, spare
	for shift := 0; shift < 64; shift += 8 {
		if byte(differing>>shift) == 0 {
			continue
		}
		var starts [256]int
		for _, k := range from {
			starts[byte(k.head>>shift)]++
		}
		total := 0
		for digit, count := range starts {
			starts[digit], total = total, total+count
		}
		for _, k := range from {
			digit := byte(k.head >> shift)
			to[starts[digit]] = k
			starts[digit]++
		}
		from, to = to, from
	}
	copy(keys, from)
}

// merge gallops through long, so a short run costs few comparisons.
func (t *Memtable) merge(long, short []ref) []ref {
	out := make([]ref, 0, len(long)+len(short))
	for _, r := range short {
		key, reach := t.arena.key(r), 1
		for reach < len(long) && bytes.Compare(t.arena.key(long[reach]), key) < 0 {
			reach *= 2
		}
		n := reach/2 + t.search(long[reach/2:min(reach, len(long))], key)
		out, long = append(append(out, long[:n]...), r), long[n:]
	}
	return append(out, long...)
}

// search returns the number of run's keys that sort before key.
func (t *Memtable) search(run []ref, key []byte) int {
	return sort.Search(len(run), func(i int) bool { return bytes.Compare(t.arena.key(run[i]), key) >= 0 })
}

func (t *Memtable) within(run []ref, r kv.Range) []ref {
	if len(r.End) > 0 {
		run = run[:t.search(run, r.End)]
	}
	if len(r.Start) > 0 {
		run = run[t.search(run, r.Start):]
	}
	return run
}

// Count returns the number of distinct keys written in r.
func (t *Memtable) Count(r kv.Range) (n int) {
	for _, run := range t.sorted() {
		n += len(t.within(run, r))
	}
	return n
}

// End returns the first key after all that were written, or nil if none was.
func (t *Memtable) End() []byte {
	var last []byte
	for _, run := range t.sorted() {
		if key := t.arena.key(run[len(run)-1]); bytes.Compare(key, last) > 0 {
			last = key
		}
	}
	if last == nil {
		return nil
	}
	return kv.After(last)
}
