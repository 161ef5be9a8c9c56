package sst

import "github.com/slatekv/slatekv/internal/base/crypt"

// PieceSize is the number of a value's bytes that are checksummed, encrypted and
// compressed together. It is the least that can be read of a separated value.
const PieceSize = 64 << 10

// In its object, a value's pieces follow a head: its size, and then an entry for each piece.
const sizeLen, pieceEntryLen = 4, 4 + checksumLen

func countPieces(size int) int { return (size + PieceSize - 1) / PieceSize }

func headLen(size int) int { return sizeLen + pieceEntryLen*countPieces(size) }

// A Reference says where a separated value lies. It names its object by tag, so it stays
// true when a backup gives the object another name.
type Reference struct {
	Tag  Tag
	Size int // of the value itself

	offset  int64  // of the first piece
	entries []byte // for each piece, how far past offset it ends, and its checksum
}

// ParseReference decodes a reference, which then points into b.
func ParseReference(b []byte) (Reference, error) {
	const fault = damage("malformed reference to a value")
	if len(b) < len(Tag{}) {
		return Reference{}, fault
	}
	d := decoder{rest: b[len(Tag{}):]}
	offset, size := d.number(), d.number()
	r := Reference{Tag: Tag(b), Size: int(size), offset: int64(offset), entries: d.rest}
	if d.failed || offset > MaxSize || size > MaxSize || !r.wellFormed() {
		return Reference{}, fault
	}
	return r, nil
}

func (r *Reference) wellFormed() bool {
	if r.Size <= 0 || len(r.entries) != pieceEntryLen*countPieces(r.Size) || r.offset < int64(headLen(r.Size)) {
		return false
	}
	for i := range countPieces(r.Size) {
		if stored := r.edge(i+1) - r.edge(i); stored <= 0 || stored > int64(r.pieceSize(i)+crypt.Overhead) {
			return false
		}
	}
	return true
}

// pieceSize returns how many of the value's bytes piece i holds.
func (r *Reference) pieceSize(i int) int { return min(PieceSize, r.Size-i*PieceSize) }

// edge returns the offset in the object of piece i, or of the end of the last.
func (r *Reference) edge(i int) int64 {
	if i == 0 {
		return r.offset
	}
	return r.offset + int64(le.Uint32(r.entries[pieceEntryLen*(i-1):]))
}

func (r *Reference) checksum(i int) uint32 {
	return le.Uint32(r.entries[pieceEntryLen*(i+1)-checksumLen:])
}

// Stored returns the bytes of the object that hold the whole value.
func (r *Reference) Stored() Span { return Span{r.offset, r.edge(countPieces(r.Size))} }

// Extent is like Stored, with the head. The extents of an object's values adjoin.
func (r *Reference) Extent() Span { return Span{r.offset - int64(headLen(r.Size)), r.Stored().End} }

// Part returns a reference to the fewest pieces that hold the value's bytes from start up
// to end, and the offset in the value at which those pieces begin.
func (r *Reference) Part(start, end int) (part Reference, begins int) {
	first, last := start/PieceSize, countPieces(end)
	begins = first * PieceSize
	part = Reference{Tag: r.Tag, Size: min(last*PieceSize, r.Size) - begins, offset: r.edge(first)}
	for i := first; i < last; i++ {
		part.entries = le.AppendUint32(le.AppendUint32(part.entries, uint32(r.edge(i+1)-part.offset)), r.checksum(i))
	}
	return part, begins
}
