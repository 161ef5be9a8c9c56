package memtable

import (
	"bytes"
	"iter"
	"math"
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	// foldAfter is how many operands of one key may pile up before their sum is kept.
	foldAfter = 16
	// stackDepth is how many operands a read gathers before it merges them, so that a hot
	// key takes no memory in proportion to their number.
	stackDepth = 1024
)

// A sum is what a read made of one version of a key and all the older ones.
type sum struct {
	upTo  ref
	entry kv.Entry
}

// sums are the two latest of one key: one for the present, and one for a snapshot.
type sums [2]sum

// foldCounter adds a version that sums up the key's operands, so that reads stop there.
func (t *Memtable) foldCounter(n *node, key []byte, stamped ref) {
	floor := t.floor(key, Latest)
	if t.Timed() && !t.expireTogether(ref(n.newest.Load()), floor) {
		n.bytes = 0 // readers sum these up, in a window
		return
	}
	e := t.read(n, key, Latest, floor, t.operator, &t.scratch)
	t.arena.addVersion(n, version{stamp: stamped, kind: e.Kind, exempt: true, folded: true}, e.Value, e.Expires)
	// What cannot be summed is folded again only when it has doubled.
	n.bytes = -int32(min(len(e.Value), math.MaxInt32/2))
}

// find fills e with the last version of a key as of seq, and returns its ref, or zero.
// Versions before floor are hidden by a range delete.
func (t *Memtable) find(n *node, key []byte, seq kv.Seq, floor ref, e *kv.Entry) ref {
	r := t.versionAt(n, seq)
	if r < floor {
		return 0
	}
	v := t.arena.version(r)
	stamp := t.arena.stamp(v.stamp)
	e.Key, e.Seq, e.Written, e.Kind = key, stamp.seq, stamp.written, v.kind
	e.Value, e.Expires = t.arena.content(r, v)
	return r
}

// read returns the entry of a key as of seq, or nil. It merges operands with op, if
// that is not nil.
func (t *Memtable) read(n *node, key []byte, seq kv.Seq, floor ref, op kv.MergeOperator, s *Scratch) *kv.Entry {
	r := t.find(n, key, seq, floor, &s.entry)
	switch {
	case r == 0:
		return nil
	case s.entry.Kind != kv.Operand || t.arena.version(r).final():
		return &s.entry
	case s.Now != 0 && op != nil && t.Timed():
		return t.foldAt(n, r, floor, op, s)
	}
	return t.fold(n, r, floor, op, s)
}

// fold combines s.entry, which is the operand at top, with the versions down to floor.
//
// The program's operator may be slow, so it is readers who run it and never the writer.
// They leave their sums behind, and so each operand is merged about once.
func (t *Memtable) fold(n *node, top, floor ref, op kv.MergeOperator, s *Scratch) *kv.Entry {
	e, stack := &s.entry, &s.stack
	stack.Reset()
	kept := t.sumsOf(n)
	known := kept.nearest(top)
	depth, mergeAt := 0, stackDepth
	for r := top; r >= floor; depth++ {
		if r == known.upTo {
			e.Kind, e.Value, e.Expires = known.entry.Kind, known.entry.Value, known.entry.Expires
			stack.Push(e)
			break
		}
		v := t.arena.version(r)
		e.Kind = v.kind
		e.Value, e.Expires = t.arena.content(r, v)
		stack.Push(e)
		if v.final() {
			break
		}
		r = v.older
		if depth == mergeAt && op != nil {
			// Merging again only after as many bytes more keeps the whole linear.
			mergeAt += max(stackDepth, stack.Shrink(e.Key, op)/versionSize)
		}
	}
	merged, _ := stack.Compact(e.Key, op, 0) // it fails only on a chain that it did not make
	if depth > foldAfter && merged.Kind != kv.Chain && !t.counts {
		t.keep(n, top, merged)
	}
	return merged
}

func (t *Memtable) sumsOf(n *node) sums {
	if t.summed.Load() {
		if found, ok := t.sums.Load(n); ok {
			return *found.(*sums)
		}
	}
	return sums{}
}

func (s *sums) size() int64 {
	return int64(unsafe.Sizeof(*s)) + int64(cap(s[0].entry.Value)+cap(s[1].entry.Value))
}

// nearest returns the latest sum that a read from top can use, or the zero sum.
func (s *sums) nearest(top ref) sum {
	for _, each := range s {
		if each.upTo <= top {
			return each
		}
	}
	return sum{}
}

// keep remembers a sum. Of two readers that race, either may win.
func (t *Memtable) keep(n *node, upTo ref, e *kv.Entry) {
	known := t.sumsOf(n)
	latest := sum{upTo, kv.Entry{Kind: e.Kind, Value: bytes.Clone(e.Value), Expires: e.Expires}}
	if upTo >= known[0].upTo {
		known[0] = latest
	} else {
		known[1] = latest
	}
	grown := known.size()
	if old, had := t.sums.Swap(n, &known); had {
		grown -= old.(*sums).size()
	}
	t.derived.Add(grown)
	t.summed.Store(true)
}

// Parts yields the value and the operands that key had at seq, newest first and unmerged.
func (t *Memtable) Parts(key []byte, h kv.Hash, seq kv.Seq) iter.Seq[*kv.Entry] {
	return func(yield func(*kv.Entry) bool) {
		n, _ := t.index.Load().find(&t.arena, key, h)
		if n == nil {
			return
		}
		var e kv.Entry
		floor := t.floor(key, seq)
		for r := t.find(n, key, seq, floor, &e); r >= floor; {
			v := t.arena.version(r)
			e.Kind = v.kind
			e.Value, e.Expires = t.arena.content(r, v)
			if !yield(&e) || v.final() {
				return
			}
			r = v.older
		}
	}
}
