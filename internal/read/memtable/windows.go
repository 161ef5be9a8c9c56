package memtable

import (
	"slices"
	"sort"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
)

// leafSize is the number of operands under one leaf of a window. It is small because they
// lie far apart, and a read waits for the memory of each.
const leafSize = 8

// leafOverhead is about what a window takes for each leaf, apart from sums.
const leafOverhead = 48

// A window covers an unbroken stretch of a key's operands, from its oldest, in whole leaves.
type window struct {
	fold.Window
	tops  []ref // the newest version of each leaf, oldest leaf first
	below ref   // the version under the stretch, if there is one
}

// windows are those of one key, oldest first. A put, a delete or a range delete starts a new
// stretch, and snapshots may still read the earlier ones. Only readers build them.
type windows struct {
	mu  sync.Mutex
	all []*window
}

// Timed reports whether the table has both operands and expiries. A read of it is then
// cheap only if it says at what time it reads.
func (t *Memtable) Timed() bool { return t.timed.Load() }

// foldAt is like fold, but the entry is right only at s.Now, and is nil if all has expired.
func (t *Memtable) foldAt(n *node, top, floor ref, op kv.MergeOperator, s *Scratch) *kv.Entry {
	e, stack := &s.entry, &s.stack
	stack.Reset()
	push := func(r ref) *version {
		v := t.arena.version(r)
		e.Kind = v.kind
		e.Value, e.Expires = t.arena.content(r, v)
		stack.Push(e)
		return v
	}
	reading, w := fold.Reading{Key: e.Key, Operator: op, Now: s.Now, Memory: &t.derived}, t.windowUnder(n, top, floor)
	for r := top; r >= floor; {
		if leaves := len(w.tops); leaves > 0 && r == w.tops[leaves-1] {
			stack.PushWindow(e, &w.Window, leaves, reading, func(leaf int) {
				for i, r := 0, w.tops[leaf]; i < leafSize; i++ {
					r = push(r).older
				}
			})
			r = w.below
		} else if v := push(r); v.final() {
			break
		} else {
			r = v.older
		}
	}
	merged, _ := stack.Collapse(reading) // it fails only on a chain that it did not make
	return merged
}

// operandsFrom appends to refs the operands from top down, while there is room for them and
// they are above stop. It returns the first version that it left out.
func (t *Memtable) operandsFrom(top, stop ref, refs []ref, room int) ([]ref, ref) {
	for ; top > stop && len(refs) != room; top = t.arena.version(top).older {
		if t.arena.version(top).final() {
			break
		}
		refs = append(refs, top)
	}
	return refs, top
}

// windowUnder returns a copy of the window of the stretch that holds top, with all the leaves
// up to top and none beyond.
func (t *Memtable) windowUnder(n *node, top, floor ref) window {
	var room [2 * leafSize]ref
	found, ok := t.windows.Load(n)
	if !ok {
		if refs, _ := t.operandsFrom(top, floor-1, room[:0], leafSize); len(refs) < leafSize {
			return window{}
		}
		found, _ = t.windows.LoadOrStore(n, new(windows))
	}
	known := found.(*windows)
	known.mu.Lock()
	defer known.mu.Unlock()

	// The last window that starts at or below top may be that of its stretch.
	i := sort.Search(len(known.all), func(i int) bool { return known.all[i].tops[0] > top })
	var w *window
	var covered ref
	if i > 0 {
		w = known.all[i-1]
		covered = w.tops[len(w.tops)-1]
	}
	if top > covered {
		added, below := t.operandsFrom(top, max(covered, floor-1), room[:0], -1)
		if w == nil || below != covered || covered < floor {
			if len(added) < leafSize {
				return window{}
			}
			w = &window{below: below}
			known.all = slices.Insert(known.all, i, w)
		}
		for end := len(added); end >= leafSize; end -= leafSize {
			w.tops = append(w.tops, added[end-leafSize])
			w.Grow()
			t.derived.Add(leafOverhead)
		}
	}
	usable := *w
	if top < covered {
		usable.tops = w.tops[:sort.Search(len(w.tops), func(i int) bool { return w.tops[i] > top })]
	}
	return usable
}

// expireTogether reports whether the versions that a read from top needs are few, and
// share one expiry.
func (t *Memtable) expireTogether(top, floor ref) bool {
	_, first := t.arena.content(top, t.arena.version(top))
	for r, depth := top, 0; r >= floor; depth++ {
		v := t.arena.version(r)
		if _, expires := t.arena.content(r, v); depth > 2*foldAfter || v.kind != kv.Tombstone && expires != first {
			return false
		} else if v.final() {
			break
		}
		r = v.older
	}
	return true
}
