package sst

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"sort"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// An Index divides a table's keys among consecutive children: the root's among
// partitions, and a partition's among blocks.
//
// Between each two children stands a fence, a short key above all of the left
// one and at or below all of the right one. The prefix that all fences share is
// held once, and the next eight bytes of each are packed into an array that
// decides nearly every search.
type Index struct {
	prefix   []byte
	heads    []uint64
	marks    []mark   // where each child starts, and where the last one ends
	bounds   []uint32 // fence i is prefix + suffixes[bounds[i]:bounds[i+1]]
	suffixes []byte
}

// A mark is a place in a table's data: the bytes and rows that precede it.
type mark struct{ offset, rows uint32 }

// Len returns the number of children.
func (x *Index) Len() int { return len(x.marks) - 1 }

// Data returns the bytes of the data blocks of child i.
func (x *Index) Data(i int) Span { return Span{int64(x.marks[i].offset), int64(x.marks[i+1].offset)} }

// RowsBefore returns how many of the table's rows precede child i, which may be Len.
func (x *Index) RowsBefore(i int) int64 { return int64(x.marks[i].rows) }

// Find returns the only child that can hold key.
func (x *Index) Find(key []byte) int { return x.search(key, 1) }

// FindBelow returns the last child that can hold a key below end. An empty end
// is above every key.
func (x *Index) FindBelow(end []byte) int {
	if len(end) == 0 {
		return len(x.heads)
	}
	return x.search(end, 0)
}

// search counts the fences whose comparison with key is less than limit.
func (x *Index) search(key []byte, limit int) int {
	if len(x.heads) == 0 {
		return 0
	}
	n := min(len(key), len(x.prefix))
	switch order := bytes.Compare(key[:n], x.prefix); {
	case order < 0:
		return 0
	case order > 0:
		return len(x.heads)
	}
	key = key[n:]
	h := head(key)
	i := countBelow(x.heads, h)
	if i == len(x.heads) || x.heads[i] != h {
		return i
	}
	return i + sort.Search(len(x.heads)-i, func(j int) bool {
		j += i
		return x.heads[j] != h || bytes.Compare(x.suffixes[x.bounds[j]:x.bounds[j+1]], key) >= limit
	})
}

// countBelow returns how many of the sorted heads are below h. It counts among every
// sixteenth, and then within one stretch. The loads of each step do not wait for each other,
// as those of a binary search would, and there is no branch to mispredict.
func countBelow(sorted []uint64, h uint64) int {
	const fan = 16
	stride := 1
	for stride*fan < len(sorted) {
		stride *= fan
	}
	first := 0
	for ; stride > 0; stride /= fan {
		var count uint64
		stretch := sorted[first:min(first+stride*fan, len(sorted))]
		for i := stride - 1; i < len(stretch); i += stride {
			_, below := bits.Sub64(stretch[i], h, 0)
			count += below
		}
		first += int(count) * stride
	}
	return first
}

// head returns the first eight bytes of b, padded with zeros, as a number.
func head(b []byte) uint64 {
	if len(b) >= 8 {
		return binary.BigEndian.Uint64(b)
	}
	var h uint64
	for i, c := range b {
		h |= uint64(c) << (56 - 8*i)
	}
	return h
}

func (x *Index) footprint() int {
	return len(x.prefix) + 8*len(x.heads) + 8*len(x.marks) + 4*len(x.bounds) + cap(x.suffixes)
}

// decodeIndex copies out an index whose first child starts at from.
func decodeIndex(d *decoder, from mark) Index {
	n := d.count()
	fences := max(n-1, 0)
	x := Index{marks: make([]mark, n+1), heads: make([]uint64, fences), bounds: make([]uint32, fences+1)}
	x.marks[0] = from
	for i := range n {
		x.marks[i+1] = mark{d.advance(x.marks[i].offset), d.advance(x.marks[i].rows)}
	}
	x.prefix = bytes.Clone(d.bytes())
	for i := range fences {
		suffix := d.bytes()
		x.suffixes = append(x.suffixes, suffix...)
		x.heads[i], x.bounds[i+1] = head(suffix), uint32(len(x.suffixes))
	}
	return x
}

// An indexBuilder collects the children of one index.
type indexBuilder struct {
	children []byte // the encoded size and rows of each
	count    int
	end      mark
	fences   []byte // joined together
	ends     []int
	shared   int // the length of the prefix that the fences share
}

// addChild records a child that reaches from the previous one to end.
func (b *indexBuilder) addChild(end mark) {
	b.children = appendNumber(appendNumber(b.children, end.offset-b.end.offset), end.rows-b.end.rows)
	b.end = end
	b.count++
}

// sharedWith returns what shared would be after adding fence.
func (b *indexBuilder) sharedWith(fence []byte) int {
	if len(b.ends) == 0 {
		return len(fence)
	}
	return kv.SharedPrefix(b.fences[:b.shared], fence)
}

// suffixBytesWith returns the size of all suffixes after adding fence.
func (b *indexBuilder) suffixBytesWith(fence []byte) int {
	return len(b.fences) + len(fence) - (len(b.ends)+1)*b.sharedWith(fence)
}

func (b *indexBuilder) addFence(fence []byte) {
	b.shared = b.sharedWith(fence)
	b.fences = append(b.fences, fence...)
	b.ends = append(b.ends, len(b.fences))
}

// maxSize is at least the number of bytes that finish appends.
func (b *indexBuilder) maxSize() int {
	return len(b.children) + len(b.fences) + (len(b.ends)+2)*binary.MaxVarintLen32
}

// finish appends the index to dst, and starts another where this one ends.
func (b *indexBuilder) finish(dst []byte) []byte {
	dst = append(appendNumber(dst, b.count), b.children...)
	dst = appendBytes(dst, b.fences[:b.shared])
	start := 0
	for _, end := range b.ends {
		dst, start = appendBytes(dst, b.fences[start+b.shared:end]), end
	}
	*b = indexBuilder{children: b.children[:0], end: b.end, fences: b.fences[:0], ends: b.ends[:0]}
	return dst
}
