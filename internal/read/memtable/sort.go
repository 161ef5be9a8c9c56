package memtable

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/slatekv/slatekv/internal/base/kv"
)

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

// gallop returns how many of the sorted nodes are before key. It is quick if they are few.
func (t *Memtable) gallop(nodes []ref, key []byte) int {
	reach := 1
	for reach < len(nodes) && bytes.Compare(t.arena.key(nodes[reach]), key) < 0 {
		reach *= 2
	}
	nodes = nodes[reach/2 : min(reach, len(nodes))]
	return reach/2 + sort.Search(len(nodes), func(i int) bool { return bytes.Compare(t.arena.key(nodes[i]), key) >= 0 })
}
