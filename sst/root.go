package sst

import (
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Root is the top level of a table. Its children are partitions. It is
// immutable, and shares no memory with the bytes that it came from.
type Root struct {
	Index
	Info     Info
	Deleted  RangeSet // hides rows of older tables only
	Prefixes string   // names the extractor whose prefixes the filters hold, if any

	framer framer
	frames []uint32 // where each partition is stored, and where the last one ends
}

// ReadRoot decodes tail, the bytes of a table from want.RootOffset on. Bytes of
// any table but the one described count as damage.
func ReadRoot(tail []byte, want *Info, k *Keyring) (*Root, error) {
	in, footer, err := decodeFooter(tail, want.Size)
	if err != nil {
		return nil, err
	}
	if in.Tag != want.Tag || in.RootOffset != want.RootOffset || in.KeyID != want.KeyID {
		return nil, damage("it is not the table that the manifest describes")
	}
	r, err := decodeRoot(Span{in.RootOffset, footer}.Cut(tail, in.Size-int64(len(tail))), in, k)
	if err == nil && (r.Info.MetaOffset != want.MetaOffset || r.Info.Rows != want.Rows) {
		return nil, damage("its root disagrees with the manifest")
	}
	return r, err
}

// decodeRoot completes in, which came from the footer.
func decodeRoot(frame []byte, in Info, k *crypt.Keyring) (*Root, error) {
	f, err := newFramer(in.Tag, k, in.KeyID)
	if err != nil {
		return nil, err
	}
	content, _, err := f.open(frame, in.RootOffset, new(scratch))
	if err != nil {
		return nil, err
	}
	d := &decoder{rest: content}
	in.decode(d)
	r := &Root{Info: in, framer: f, Prefixes: string(d.bytes()), Index: decodeIndex(d, mark{})}
	end := r.marks[r.Len()]
	r.frames = append(make([]uint32, 0, r.Len()+1), end.offset)
	for i := range r.Len() {
		r.frames = append(r.frames, d.advance(r.frames[i]))
	}
	for len(d.rest) > 0 {
		next := d.keyRange()
		if n := len(r.Deleted); next.Empty() || n > 0 && kv.Below(next.Start, r.Deleted[n-1].End) {
			d.fail()
		}
		r.Deleted = append(r.Deleted, next)
	}
	if d.failed || int64(end.offset) != in.MetaOffset || int64(end.rows) != in.Rows ||
		int64(r.frames[r.Len()]) != in.RootOffset || int64(len(r.Deleted)) != in.RangeDeletes {
		return nil, malformed("root", in.RootOffset)
	}
	return r, nil
}

// Footprint returns about how many bytes of memory r holds.
func (r *Root) Footprint() int {
	n := int(unsafe.Sizeof(*r)) + r.footprint() + 4*len(r.frames)
	for _, each := range r.Deleted {
		n += int(unsafe.Sizeof(each)) + cap(each.Start) + cap(each.End)
	}
	return n
}

// Frame returns where partition i is stored.
func (r *Root) Frame(i int) Span { return Span{int64(r.frames[i]), int64(r.frames[i+1])} }

// A Partition is the filter and index of up to 256 blocks, which are its
// children. It is immutable, and shares no memory with the bytes that it came from.
type Partition struct {
	filter filter
	Index
}

// ReadPartition decodes partition i from the bytes at r.Frame(i).
func (r *Root) ReadPartition(i int, frame []byte) (*Partition, error) {
	offset := r.Frame(i).Offset
	content, _, err := r.framer.open(frame, offset, new(scratch))
	if err != nil {
		return nil, err
	}
	d := &decoder{rest: content}
	p := &Partition{Index: decodeIndex(d, r.marks[i]), filter: decodeFilter(d)}
	if d.failed || p.marks[p.Len()] != r.marks[i+1] {
		return nil, malformed("partition", offset)
	}
	return p, nil
}

// MayHold reports false only if p has no key that the probe asks for.
func (p *Partition) MayHold(probe *Probe) bool { return p.filter == nil || p.filter.mayHold(probe) }

// Footprint returns about how many bytes of memory p holds.
func (p *Partition) Footprint() int { return int(unsafe.Sizeof(*p)) + p.footprint() + 8*len(p.filter) }

// Split returns p without its filter, and the filter, so that either can be kept alone.
func (p *Partition) Split() (*Partition, *Filter) {
	return &Partition{Index: p.Index}, &Filter{p.filter}
}

// A Filter is that of one [Partition].
type Filter struct{ words filter }

// MayHold reports false only if the partition has no key that the probe asks for.
func (f *Filter) MayHold(probe *Probe) bool { return f.words.mayHold(probe) }

// Footprint returns about how many bytes of memory f holds.
func (f *Filter) Footprint() int { return int(unsafe.Sizeof(*f)) + 8*len(f.words) }
