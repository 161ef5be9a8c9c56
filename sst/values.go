package sst

import (
	"bytes"
	"crypto/rand"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/offheap"
)

const (
	valuesMagic = "slateval"
	// lengthLen is the size of the length that precedes each piece's frame.
	lengthLen = 4
	maxPiece  = lengthLen + PieceSize + frameOverhead
)

// A ValueWriter builds one value object in memory. It must end with Finish or Abort.
type ValueWriter struct {
	info   Info
	framer framer
	packer *packer // nil without compression
	data   []byte  // from offheap
}

// NewValueWriter starts a value object with a fresh tag. It ignores the options that
// concern keys and blocks.
func NewValueWriter(o WriterOptions) (*ValueWriter, error) {
	w := &ValueWriter{info: Info{KeyID: o.KeyID}}
	_, _ = rand.Read(w.info.Tag[:]) // documented never to fail
	var err error
	if w.framer, err = newFramer(w.info.Tag, o.Keyring, o.KeyID); err != nil {
		return nil, err
	}
	if o.Compress {
		if w.packer, err = newPacker(o.Quick); err != nil {
			return nil, err
		}
	}
	w.data = appendValuesHeader(offheap.Alloc(min(max(o.SizeHint, 1<<10), MaxSize/2))[:0], &w.info)
	return w, nil
}

func appendValuesHeader(b []byte, in *Info) []byte {
	b = append(append(b, valuesMagic...), in.Tag[:]...)
	b = append(append(b, byte(len(in.KeyID))), in.KeyID...)
	return le.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// ValuesHeaderSize returns the bytes that precede the first value of an object.
func ValuesHeaderSize(key crypt.KeyID) int64 {
	return int64(len(valuesMagic) + len(Tag{}) + 1 + len(key) + checksumLen)
}

// Tag returns the object's tag.
func (w *ValueWriter) Tag() Tag { return w.info.Tag }

// Size returns how large the object would be if it ended now.
func (w *ValueWriter) Size() int { return len(w.data) }

// Add copies a value into the object, and appends the reference to it to dst.
func (w *ValueWriter) Add(dst, value []byte) []byte {
	offset := len(w.data)
	dst = appendNumber(appendNumber(append(dst, w.info.Tag[:]...), offset), len(value))
	w.data = offheap.Grow(w.data, len(value)+(len(value)/PieceSize+1)*(maxPiece-PieceSize))
	for piece := range slices.Chunk(value, PieceSize) {
		start := len(w.data) + lengthLen
		w.data = append(w.data[:start], piece...)
		var packing byte = packedRaw
		if w.packer != nil {
			w.data, packing = w.packer.pack(w.data, start)
		}
		w.data = w.framer.seal(w.data, start, packing)
		le.PutUint32(w.data[start-lengthLen:], uint32(len(w.data)-start))
		dst = le.AppendUint32(dst, uint32(len(w.data)-offset))
	}
	return dst
}

// Finish returns the object, which the caller releases with [Free], and its tag,
// size and key.
func (w *ValueWriter) Finish() ([]byte, Info) {
	data := w.data
	w.data, w.info.Size = nil, int64(len(data))
	return data, w.info
}

// Abort releases the writer's memory. It does nothing after Finish or Abort.
func (w *ValueWriter) Abort() {
	offheap.Free(w.data)
	w.data = nil
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// AppendValue checks stored, the bytes at r.Stored() of an object that is encrypted with
// the named key, and appends the value to dst.
func (r *Reference) AppendValue(dst, stored []byte, k *crypt.Keyring, key crypt.KeyID) ([]byte, error) {
	f, err := newFramer(r.Tag, k, key)
	if err != nil {
		return nil, err
	}
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	dst = slices.Grow(dst, r.Size)
	for i := range r.pieces() {
		span := Span{r.edge(i), r.edge(i + 1)}
		content, rest, err := f.openPiece(span.Cut(stored, r.offset), span.Offset, s)
		if err != nil {
			return nil, err
		}
		if len(rest) > 0 || len(content) != min(PieceSize, r.Size-i*PieceSize) {
			return nil, malformed("piece of a value", span.Offset)
		}
		dst = append(dst, content...)
	}
	return dst, nil
}

// openPiece returns the content of the piece that starts data, and the bytes after it.
func (f framer) openPiece(data []byte, offset int64, s *scratch) (content, rest []byte, err error) {
	if len(data) < lengthLen || int64(le.Uint32(data)) > int64(min(len(data), maxPiece)-lengthLen) {
		return nil, nil, malformed("piece of a value", offset)
	}
	end := lengthLen + int(le.Uint32(data))
	content, _, err = f.open(data[lengthLen:end], offset+lengthLen, s)
	return content, data[end:], err
}

// DescribeValues returns the tag, size and key of a whole value object. It checks only
// the header.
func DescribeValues(data []byte) (Info, error) {
	fixed := int(ValuesHeaderSize(""))
	if len(data) < fixed || !bytes.HasPrefix(data, []byte(valuesMagic)) {
		return Info{}, damage("it does not begin as a value object does")
	}
	rest := data[len(valuesMagic)+len(Tag{}):]
	in := Info{Tag: Tag(data[len(valuesMagic):]), Size: int64(len(data))}
	in.KeyID = crypt.KeyID(rest[1:min(1+int(rest[0]), len(rest))])
	if !bytes.HasPrefix(data, appendValuesHeader(nil, &in)) {
		return Info{}, damage("wrong checksum on the header")
	}
	return in, nil
}

// VerifyValues checks every byte of a whole value object, and that it is the one that
// want describes.
func VerifyValues(data []byte, want *Info, k *crypt.Keyring) error {
	in, err := DescribeValues(data)
	if err != nil {
		return err
	}
	if !in.Equal(want) {
		return damage("it is not the value object that the manifest describes")
	}
	f, err := newFramer(in.Tag, k, in.KeyID)
	var s scratch
	for rest := data[ValuesHeaderSize(in.KeyID):]; err == nil && len(rest) > 0; {
		_, rest, err = f.openPiece(rest, int64(len(data)-len(rest)), &s)
	}
	return err
}
