package sst

// PieceSize is the number of a value's bytes that are checksummed, encrypted and
// compressed together. It is the least that can be read of a separated value.
const PieceSize = 64 << 10

// A Reference says where a separated value lies. It names its object by tag, so it stays
// true when a backup gives the object another name.
type Reference struct {
	Tag  Tag
	Size int // of the value itself

	offset int64
	ends   []byte // for each piece, four bytes that say how far past offset it ends
}

// ParseReference decodes a reference, which then points into b.
func ParseReference(b []byte) (Reference, error) {
	const fault = damage("malformed reference to a value")
	if len(b) < len(Tag{}) {
		return Reference{}, fault
	}
	d := decoder{rest: b[len(Tag{}):]}
	offset, size := d.number(), d.number()
	r := Reference{Tag: Tag(b), Size: int(size), offset: int64(offset), ends: d.rest}
	if d.failed || offset > MaxSize || size > MaxSize || len(r.ends) != 4*r.pieces() {
		return Reference{}, fault
	}
	for i := range r.pieces() {
		if stored := r.edge(i+1) - r.edge(i); stored <= lengthLen || stored > maxPiece {
			return Reference{}, fault
		}
	}
	return r, nil
}

func (r *Reference) pieces() int { return (r.Size + PieceSize - 1) / PieceSize }

// edge returns the offset in the object of piece i, or of the end of the last.
func (r *Reference) edge(i int) int64 {
	if i == 0 {
		return r.offset
	}
	return r.offset + int64(le.Uint32(r.ends[4*(i-1):]))
}

// Stored returns the bytes of the object that hold the whole value.
func (r *Reference) Stored() Span { return Span{r.offset, r.edge(r.pieces())} }

// Part returns a reference to the fewest pieces that hold the value's bytes from start up
// to end, and the offset in the value at which those pieces begin.
func (r *Reference) Part(start, end int) (part Reference, begins int) {
	first, last := start/PieceSize, (end+PieceSize-1)/PieceSize
	begins = first * PieceSize
	part = Reference{Tag: r.Tag, Size: min(last*PieceSize, r.Size) - begins, offset: r.edge(first)}
	for i := first; i < last; i++ {
		part.ends = le.AppendUint32(part.ends, uint32(r.edge(i+1)-part.offset))
	}
	return part, begins
}
