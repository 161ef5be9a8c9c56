package memtable

import (
	"bytes"
	"math/bits"
	"slices"
	"sort"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	// deleteOverhead is about what one range delete costs beyond its two keys.
	deleteOverhead = 384
	// blockBits sets the sizes of the layers that are kept for reads of the past: 32
	// deletions, 32 times that, and so on.
	blockBits = 5
)

// A deletion hides, within its range, the versions whose refs are below at.
type deletion struct {
	kv.Range
	seq kv.Seq
	at  ref
}

// A layer shows the newest deletion at each key, for a stretch of the log.
type layer struct {
	pieces []deletion // sorted and disjoint
	count  int        // the deletions that it sums up
}

// deletes is an immutable record of a table's range deletes. Layers merge as the
// digits of a binary counter do, so adding and finding both take logarithmic time.
type deletes struct {
	log    []deletion
	layers []layer // oldest first
	// blocks[i] divides the log among layers of 32^(i+1) deletions each. A read of the past
	// needs a few of each size, however many deletions came before it or since.
	blocks [4][]layer
}

func (t *Memtable) deleteRange(r kv.Range, seq kv.Seq) {
	if r.Empty() {
		return
	}
	at, _ := t.arena.alloc(align)
	added := deletion{r.Clone(), seq, at}
	var d deletes
	if old := t.deletes.Load(); old != nil {
		d = deletes{old.log, slices.Clone(old.layers), old.blocks}
	}
	top := layer{[]deletion{added}, 1}
	for n := len(d.layers); n > 0 && d.layers[n-1].count <= top.count; n-- {
		top = layer{overlay(d.layers[n-1].pieces, top.pieces), d.layers[n-1].count + top.count}
		d.layers = d.layers[:n-1]
		if level := blockLevel(top.count); level >= 0 && top.count == blockSize(level) {
			d.blocks[level] = append(d.blocks[level], top)
		}
	}
	d.log, d.layers = append(d.log, added), append(d.layers, top)
	t.deletes.Store(&d)
	t.deleteBytes += int64(deleteOverhead + len(r.Start) + len(r.End))
}

// overlay returns the newer pieces, and what shows of the older between them.
func overlay(older, newer []deletion) []deletion {
	out := make([]deletion, 0, len(older)+len(newer))
	var from []byte // where the last newer piece ended
	show := func(gap kv.Range) {
		for ; len(older) > 0; older = older[1:] {
			piece := older[0]
			piece.Range = piece.Intersect(gap)
			if !piece.Empty() {
				out = append(out, piece)
			}
			if kv.CompareEnds(older[0].End, gap.End) > 0 {
				return
			}
		}
	}
	for _, piece := range newer {
		if len(piece.Start) > 0 {
			show(kv.Range{Start: from, End: piece.Start})
		}
		out, from = append(out, piece), piece.End
		if len(from) == 0 {
			return out
		}
	}
	show(kv.Range{Start: from})
	return out
}

// covering returns the newest deletion of key as of seq, or the zero deletion.
func (d *deletes) covering(key []byte, seq kv.Seq) deletion {
	if d == nil {
		return deletion{}
	}
	for _, l := range slices.Backward(d.layers) {
		if found := l.covering(key); found == nil {
			continue
		} else if found.seq <= seq {
			return *found
		}
		return d.coveringAmong(key, d.countAt(seq))
	}
	return deletion{}
}

// A cover is the newest deletion of a key, or the zero deletion, and the keys around that one
// which have the same.
type cover struct {
	deletion
	same  kv.Range
	known bool
}

func (c *cover) holds(key []byte) bool { return c.known && c.same.Contains(key) }

// coverOf is like covering, for a reader that will go on to the neighbours of key.
func (d *deletes) coverOf(key []byte, seq kv.Seq) cover {
	var same kv.Range
	for _, l := range slices.Backward(d.layers) {
		i := l.search(key)
		if i < len(l.pieces) && bytes.Compare(l.pieces[i].Start, key) <= 0 {
			if found := l.pieces[i]; found.seq <= seq {
				return cover{found, same.Intersect(found.Range), true}
			}
			return cover{deletion: d.coveringAmong(key, d.countAt(seq))}
		}
		var between kv.Range
		if i > 0 {
			between.Start = l.pieces[i-1].End
		}
		if i < len(l.pieces) {
			between.End = l.pieces[i].Start
		}
		same = same.Intersect(between)
	}
	return cover{same: same, known: true}
}

// floor returns the ref below which a range delete hides the versions of key, as of seq.
func (t *Memtable) floor(key []byte, seq kv.Seq) ref {
	if d := t.deletes.Load(); d != nil {
		return max(d.covering(key, seq).at, 1)
	}
	return 1
}

// coveringAmong returns the newest deletion of key among the first n.
func (d *deletes) coveringAmong(key []byte, n int) deletion {
	for n > 0 {
		l := layer{d.log[n-1 : n], 1}
		if level := blockLevel(n); level >= 0 {
			l = d.blocks[level][n/blockSize(level)-1]
		}
		if found := l.covering(key); found != nil {
			return *found
		}
		n -= l.count
	}
	return deletion{}
}

// search returns the index of the first piece that ends after key.
func (l layer) search(key []byte) int {
	return sort.Search(len(l.pieces), func(i int) bool { return kv.Below(key, l.pieces[i].End) })
}

func (l layer) covering(key []byte) *deletion {
	i := l.search(key)
	if i == len(l.pieces) || bytes.Compare(l.pieces[i].Start, key) > 0 {
		return nil
	}
	return &l.pieces[i]
}

// blockLevel returns the level of the largest block whose size divides n, or -1.
func blockLevel(n int) int {
	return min(bits.TrailingZeros(uint(n))/blockBits, len(deletes{}.blocks)) - 1
}

func blockSize(level int) int { return 1 << (blockBits * (level + 1)) }

func (d *deletes) countAt(seq kv.Seq) int {
	return sort.Search(len(d.log), func(i int) bool { return d.log[i].seq > seq })
}

func (d *deletes) after(seq kv.Seq) []deletion {
	if d == nil {
		return nil
	}
	return d.log[d.countAt(seq):]
}

// HasRangeDeletes reports whether Covering can ever return true.
func (t *Memtable) HasRangeDeletes() bool { return t.deletes.Load() != nil }

// Covering returns a range around key in which this table, as of seq, hides
// every row of older tables.
func (t *Memtable) Covering(key []byte, seq kv.Seq) (kv.Range, bool) {
	found := t.deletes.Load().covering(key, seq)
	return found.Range, found.at != 0
}

// Deleted returns every range that the table hides in older tables.
func (t *Memtable) Deleted() kv.RangeSet {
	var ranges []kv.Range
	if d := t.deletes.Load(); d != nil {
		for _, each := range d.log {
			ranges = append(ranges, each.Range)
		}
	}
	return kv.Union(ranges)
}
