package sst

import (
	"bytes"
	"errors"
	"hash/crc32"
	"iter"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Remains are what can still be read of a damaged table.
type Remains struct {
	Deleted     RangeSet // the table's range deletes
	DeletesLost bool     // it had some, and they cannot be read
	Gaps        []Gap    // in order

	root   *Root
	data   []byte
	blocks []Span // that are sound
	rows   int64  // in those
	next   []byte // the lowest key after those
}

// A Gap is a range of keys whose rows cannot be read.
type Gap struct {
	Keys      Range
	partition *Partition // nil if its filter is lost too
}

// Filtered reports whether the gap's filter is still readable.
func (g Gap) Filtered() bool { return g.partition != nil }

// MayHold reports false only if no row was lost for key, which lies in g.Keys.
func (g Gap) MayHold(key []byte) bool {
	var probe Probe
	probe.SetKey(key)
	return g.partition == nil || g.partition.MayHold(&probe)
}

// Salvage finds the sound blocks in data, which should be the table that want
// describes but may be changed, cut short or empty. Damage is no error, but a
// missing or wrong key is. data must stay unchanged while the result is in use.
func Salvage(data []byte, want *Info, k *Keyring) (*Remains, error) {
	r := &Remains{data: data, next: want.Bounds.Start}
	root, err := ReadRoot(r.cut(Span{want.RootOffset, want.Size}), want, k)
	if errors.Is(err, kv.ErrCorrupt) || int64(len(data)) < want.Size {
		f, err := newFramer(want.Tag, k, want.KeyID)
		if err != nil {
			return nil, err
		}
		r.root, r.DeletesLost = &Root{Info: *want, framer: f}, want.RangeDeletes > 0
		return r, r.search(Span{0, want.MetaOffset}, want.Rows, want.Bounds)
	} else if err != nil {
		return nil, err
	}
	r.root, r.Deleted = root, root.Deleted
	for i := range root.Len() {
		if err := r.addPartition(i, root.keys(i, want.Bounds)); err != nil {
			return nil, err
		}
	}
	return r, nil
}

// keys returns the part of all, the keys of the whole index, that belongs to child i.
func (x *Index) keys(i int, all kv.Range) kv.Range {
	fence := func(i int) []byte { return slices.Concat(x.prefix, x.suffixes[x.bounds[i]:x.bounds[i+1]]) }
	if i > 0 {
		all.Start = fence(i - 1)
	}
	if i < x.Len()-1 {
		all.End = fence(i)
	}
	return all
}

// cut returns as much of span as there is.
func (r *Remains) cut(span Span) []byte {
	size := int64(len(r.data))
	return r.data[min(span.Offset, size):min(span.End, size)]
}

func (r *Remains) addPartition(i int, keys kv.Range) error {
	p, err := r.root.ReadPartition(i, r.cut(r.root.Frame(i)))
	if errors.Is(err, kv.ErrCorrupt) {
		return r.search(r.root.Data(i), r.root.RowsBefore(i+1)-r.root.RowsBefore(i), keys)
	} else if err != nil {
		return err
	}
	for j := range p.Len() {
		if err := r.addBlock(p.Data(j)); errors.Is(err, kv.ErrCorrupt) {
			r.Gaps = append(r.Gaps, Gap{p.keys(j, keys), p})
		} else if err != nil {
			return err
		}
	}
	return nil
}

// search finds the blocks of span, whose index is lost, by their checksums. It cannot
// get past a damaged one. The blocks should hold so many rows, all within keys.
func (r *Remains) search(span Span, rows int64, keys kv.Range) error {
	before := r.rows
	for found := true; found; {
		found = false
		for end := range r.frameEnds(span) {
			if err := r.addBlock(Span{span.Offset, end}); err == nil {
				span.Offset, found = end, true
				break
			} else if !errors.Is(err, kv.ErrCorrupt) {
				return err
			}
		}
	}
	if r.rows-before < rows {
		r.Gaps = append(r.Gaps, Gap{Keys: keys.Intersect(kv.Range{Start: r.next})})
	}
	return nil
}

// frameEnds yields the offsets at which a frame that starts span could end.
func (r *Remains) frameEnds(span Span) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		data, sum := r.cut(span), r.root.framer.checksum(nil, span.Offset)
		for n := 1; n+checksumLen <= len(data); n++ {
			sum = crc32.Update(sum, castagnoli, data[n-1:n])
			if sum == le.Uint32(data[n:]) && !yield(span.Offset+int64(n+checksumLen)) {
				return
			}
		}
	}
}

// addBlock adds the block at span, if all its rows can be read and are in order.
func (r *Remains) addBlock(span Span) error {
	var block Block
	if err := block.Open(r.root, r.cut(span), span.Offset); err != nil {
		return err
	}
	next := bytes.Clone(r.next)
	for i := range block.Len() {
		e, err := block.Entry(i)
		if err != nil {
			return err
		} else if bytes.Compare(e.Key, next) < 0 {
			return malformed("block", span.Offset)
		}
		next = append(append(next[:0], e.Key...), 0)
	}
	r.blocks, r.rows, r.next = append(r.blocks, span), r.rows+int64(block.Len()), next
	return nil
}

// All yields the entries that can be read, in order, each valid until the next.
func (r *Remains) All() iter.Seq[*Entry] {
	return func(yield func(*kv.Entry) bool) {
		var block Block
		for _, span := range r.blocks {
			_ = block.Open(r.root, r.cut(span), span.Offset) // Salvage has read these very bytes
			for i := range block.Len() {
				if e, _ := block.Entry(i); !yield(e) {
					return
				}
			}
		}
	}
}
