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

const valuesMagic = "slateval"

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

// Add copies a value, which is not empty, into the object, and appends the reference to it to dst.
func (w *ValueWriter) Add(dst, value []byte) []byte {
	w.data = offheap.Grow(w.data, headLen(len(value))+len(value)+countPieces(len(value))*crypt.Overhead)
	entries, offset := len(w.data)+sizeLen, len(w.data)+headLen(len(value))
	w.data = le.AppendUint32(w.data, uint32(len(value)))[:offset]
	next := entries
	for piece := range slices.Chunk(value, PieceSize) {
		start := len(w.data)
		w.data = append(w.data, piece...)
		if w.packer != nil {
			w.data, _ = w.packer.pack(w.data, start) // a packed piece is known by being shorter
		}
		if cipher := w.framer.cipher; cipher != nil {
			w.data = cipher.Seal(w.data[:start], w.data[start:], uint64(start))
		}
		le.PutUint32(w.data[next:], uint32(len(w.data)-offset))
		next += pieceEntryLen
		le.PutUint32(w.data[next-checksumLen:], w.framer.checksum(w.data[start:], int64(start)))
	}
	dst = appendNumber(appendNumber(append(dst, w.info.Tag[:]...), offset), len(value))
	return append(dst, w.data[entries:offset]...)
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

// Verbatim reports whether the stored bytes are the value itself, in an object with this key.
func (r *Reference) Verbatim(key crypt.KeyID) bool { return key == "" && r.Stored().Len() == r.Size }

// AppendValue checks stored, the bytes at r.Stored() of an object that is encrypted with
// the named key, and appends the value to dst. A verbatim value may already lie in its
// place after dst, and is then not copied.
func (r *Reference) AppendValue(dst, stored []byte, k *crypt.Keyring, key crypt.KeyID) ([]byte, error) {
	f, err := newFramer(r.Tag, k, key)
	if err != nil {
		return nil, err
	}
	dst = slices.Grow(dst, r.Size)
	err = r.eachPiece(f, stored, func(content []byte) {
		end := len(dst)
		dst = dst[:end+len(content)]
		if &dst[end] != &content[0] {
			copy(dst[end:], content)
		}
	})
	if err != nil {
		return nil, err
	}
	return dst, nil
}

// eachPiece checks the pieces in turn, and lends the content of each to use.
func (r *Reference) eachPiece(f framer, stored []byte, use func(content []byte)) (err error) {
	s := scratches.Get().(*scratch)
	defer scratches.Put(s)
	for i := range countPieces(r.Size) {
		span := Span{r.edge(i), r.edge(i + 1)}
		content := span.Cut(stored, r.offset)
		if f.checksum(content, span.Offset) != r.checksum(i) {
			return wrongChecksum(len(content), span.Offset)
		}
		if content, err = f.decrypt(content, span.Offset, s); err != nil {
			return err
		}
		if len(content) < r.pieceSize(i) {
			if content, err = s.unpack(content, span.Offset); err != nil {
				return err
			}
		}
		if len(content) != r.pieceSize(i) {
			return malformed("piece of a value", span.Offset)
		}
		use(content)
	}
	return nil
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
	for at := ValuesHeaderSize(in.KeyID); err == nil && at < in.Size; {
		r, ok := parseHead(data, at)
		if !ok {
			return malformed("head of a value", at)
		}
		err, at = r.eachPiece(f, r.Stored().Cut(data, 0), func([]byte) {}), r.Stored().End
	}
	return err
}

// parseHead returns a reference, with no tag, to the value whose head is at this offset.
func parseHead(object []byte, at int64) (r Reference, ok bool) {
	head := object[at:]
	if len(head) < sizeLen || le.Uint32(head) > MaxSize {
		return r, false
	}
	r.Size = int(le.Uint32(head))
	n := min(headLen(r.Size), len(head))
	r.offset, r.entries = at+int64(n), head[sizeLen:n]
	return r, r.wellFormed() && r.Stored().End <= int64(len(object))
}
