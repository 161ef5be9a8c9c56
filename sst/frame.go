package sst

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/klauspost/compress/zstd"

	"github.com/slatekv/slatekv/internal/base/crypt"
)

// The last byte of a frame's plaintext says how the rest is packed.
const (
	packedRaw  = 0
	packedZstd = 1
)

const (
	checksumLen   = 4
	frameOverhead = 1 + crypt.Overhead + checksumLen
	// maxRatio bounds what a frame can make a reader allocate. Data that packs
	// better than this is padded.
	maxRatio = 1024
	// maxBackoff is the most blocks stored raw between two tries at compression.
	maxBackoff = 255
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	// The decoder is made at start-up because it holds a channel, which must
	// belong to no synctest bubble. It runs no goroutine.
	unzstd, unzstdErr = zstd.NewReader(nil, zstd.WithDecoderConcurrency(0), zstd.WithDecodeAllCapLimit(true))
)

// A framer encrypts and checksums the parts of one table. A frame is valid only
// in its own table and at its own offset.
type framer struct {
	seed   uint32
	cipher *crypt.Cipher
}

func newFramer(tag Tag, k *crypt.Keyring, id crypt.KeyID) (framer, error) {
	cipher, err := crypt.New(k, id, crypt.Salt(tag))
	return framer{crc32.Checksum(tag[:], castagnoli), cipher}, err
}

func (f framer) checksum(body []byte, offset int64) uint32 {
	return crc32.Update(f.seed^uint32(offset), castagnoli, body)
}

// seal makes a frame of table[start:], in place. The table must have room for
// frameOverhead more bytes.
func (f framer) seal(table []byte, start int, packing byte) []byte {
	table = append(table, packing)
	if f.cipher != nil {
		table = f.cipher.Seal(table[:start], table[start:], uint64(start))
	}
	return le.AppendUint32(table, f.checksum(table[start:], int64(start)))
}

// A scratch holds a frame's content when that differs from its stored bytes.
type scratch struct{ decrypted, unpacked []byte }

// open returns a frame's content, which lies in frame or in s, and whether it
// was compressed. It leaves frame unchanged.
func (f framer) open(frame []byte, offset int64, s *scratch) (content []byte, packed bool, err error) {
	n := len(frame) - checksumLen
	if n < 0 || le.Uint32(frame[n:]) != f.checksum(frame[:n], offset) {
		return nil, false, wrongChecksum(len(frame), offset)
	}
	body, err := f.decrypt(frame[:n], offset, s)
	if err != nil {
		return nil, false, err
	}
	switch n = len(body) - 1; {
	case n >= 0 && body[n] == packedRaw:
		return body[:n], false, nil
	case n >= 0 && body[n] == packedZstd:
		content, err = s.unpack(body[:n], offset)
		return content, true, err
	}
	return nil, false, malformed("frame", offset)
}

// decrypt returns the plaintext of body, which is body itself or lies in s.
func (f framer) decrypt(body []byte, offset int64, s *scratch) (_ []byte, err error) {
	if f.cipher == nil {
		return body, nil
	}
	s.decrypted, err = f.cipher.Open(s.decrypted[:0], body, uint64(offset))
	return s.decrypted, err
}

func (s *scratch) unpack(packed []byte, offset int64) ([]byte, error) {
	if unzstdErr != nil {
		return nil, unzstdErr
	}
	size, n := binary.Uvarint(packed)
	if n <= 0 || size > min(MaxSize, maxRatio*uint64(len(packed))) {
		return nil, malformed("compressed block", offset)
	}
	const slack = 16 // lets zstd copy in whole words
	s.unpacked = slices.Grow(s.unpacked[:0], int(size)+slack)
	content, err := unzstd.DecodeAll(bytes.TrimLeft(packed[n:], "\x00"), s.unpacked)
	if err != nil || len(content) != int(size) {
		return nil, malformed("compressed block", offset)
	}
	return content, nil
}

func wrongChecksum(n int, offset int64) error {
	return damage(fmt.Sprintf("wrong checksum on the %d bytes at offset %d", n, offset))
}

func malformed(what string, offset int64) error {
	return damage(fmt.Sprintf("malformed %s at offset %d", what, offset))
}

// A packer compresses blocks. Each failure to save an eighth lengthens the run
// of blocks that it does not try, so random data costs almost nothing.
type packer struct {
	zstd          *zstd.Encoder
	out           []byte
	skip, backoff int
}

func newPacker(quick bool) (*packer, error) {
	enc, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderCRC(false), zstd.WithWindowSize(128<<10), zstd.WithLowerEncoderMem(true),
		zstd.WithNoEntropyCompression(quick))
	return &packer{zstd: enc}, err
}

// pack may replace table[start:] with a shorter form, and says which it left.
func (p *packer) pack(table []byte, start int) ([]byte, byte) {
	if p.skip > 0 {
		p.skip--
		return table, packedRaw
	}
	block := table[start:]
	p.out = p.zstd.EncodeAll(block, p.out[:0])
	if len(p.out)+binary.MaxVarintLen32 > len(block)-len(block)/8 {
		p.skip, p.backoff = p.backoff, min(2*p.backoff+1, maxBackoff)
		return table, packedRaw
	}
	p.backoff = 0
	table = appendNumber(table[:start], len(block))
	for range len(block)/maxRatio - len(p.out) {
		table = append(table, 0)
	}
	return append(table, p.out...), packedZstd
}
