package sst

import (
	"fmt"
	"hash/crc32"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
)

// formatVersion is the format that this package writes, and the newest that it reads.
const formatVersion = 1

const (
	magic = "slatesst"
	// The trailer is the same in every version: the footer's length, the version,
	// the magic and the footer's checksum.
	trailerLen   = 2 + 2 + len(magic) + checksumLen
	minFooterLen = len(Tag{}) + 8 + trailerLen
)

func appendFooter(b []byte, in *Info) []byte {
	start := len(b)
	b = append(le.AppendUint64(append(b, in.Tag[:]...), uint64(in.RootOffset)), in.KeyID...)
	b = append(le.AppendUint16(le.AppendUint16(b, uint16(len(b)-start+trailerLen)), formatVersion), magic...)
	return le.AppendUint32(b, crc32.Checksum(b[start:], castagnoli))
}

// decodeFooter reads the footer that ends tail, the last bytes of a table of the
// given size. It returns the fields that the footer gives, and its offset.
func decodeFooter(tail []byte, size int64) (Info, int64, error) {
	if len(tail) < trailerLen || string(tail[len(tail)-checksumLen-len(magic):][:len(magic)]) != magic {
		return Info{}, 0, damage("it does not end as a table does")
	}
	trailer := tail[len(tail)-trailerLen:]
	n, version := int(le.Uint16(trailer)), le.Uint16(trailer[2:])
	if n < trailerLen || n > len(tail) {
		return Info{}, 0, damage("the footer has an impossible length")
	}
	footer, offset := tail[len(tail)-n:], size-int64(n)
	if le.Uint32(footer[n-checksumLen:]) != crc32.Checksum(footer[:n-checksumLen], castagnoli) {
		return Info{}, 0, damage("wrong checksum on the footer")
	}
	if version > formatVersion {
		return Info{}, 0, fmt.Errorf("%w: the table has format version %d and this program reads up to %d; upgrade slatekv",
			kv.ErrInvalid, version, formatVersion)
	}
	if version == 0 || n < minFooterLen || size > MaxSize {
		return Info{}, 0, malformed("footer", offset)
	}
	in := Info{Tag: Tag(footer), Size: size}
	footer = footer[len(in.Tag) : n-trailerLen]
	in.RootOffset, in.KeyID = int64(le.Uint64(footer)), crypt.KeyID(footer[8:])
	if in.RootOffset < size-int64(len(tail)) || in.RootOffset > offset {
		return Info{}, 0, malformed("footer", offset)
	}
	return in, offset, nil
}
