// Package dataset defines the benchmark's rows. A value is a pure function of its
// row and version, so any read can be checked without remembering what was written.
package dataset

import (
	"bytes"
	"crypto/subtle"
	"encoding/binary"
	"fmt"
	"iter"
	"math/rand/v2"
)

// A Row is the number of a row, from zero.
type Row uint64

// A Version tells the writes to one row apart.
type Version uint64

// Loaded is the version of a row that has not been written since the load.
const Loaded Version = 0

// The smallest sizes: a key holds a row's number and a byte that can mark it absent,
// and a value holds a version and enough derived bytes to prove it.
const (
	MinKeySize   = 9
	MinValueSize = 16
)

// A Shape describes a data set.
type Shape struct {
	Records   int64
	KeySize   int
	ValueSize int
	// Compressibility is the share of each value that is zeros, from 0 to 1.
	Compressibility float64
}

// Bytes returns the size of all keys and values.
func (s Shape) Bytes() int64 { return s.Records * s.RowSize() }

// RowSize returns the size of one key and its value.
func (s Shape) RowSize() int64 { return int64(s.KeySize + s.ValueSize) }

// Name returns a name that only equal shapes share, and that can be part of a URL.
func (s Shape) Name() string {
	return fmt.Sprintf("rows%d-key%d-value%d-zeros%d", s.Records, s.KeySize, s.ValueSize, s.ValueSize-s.noise())
}

// noise returns how many bytes at the start of a value are incompressible.
func (s Shape) noise() int {
	return max(MinValueSize, s.ValueSize-int(s.Compressibility*float64(s.ValueSize)))
}

// Rows yields the loaded data set in order. Each pair is valid until the next.
func (s Shape) Rows() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := s.Codec()
		for row := range Row(s.Records) {
			if !yield(c.Key(row), c.Value(row, Loaded)) {
				return
			}
		}
	}
}

// A Codec makes and checks keys and values without allocating. It is for one
// goroutine, and the slice that a method returns is valid until that method's next call.
type Codec struct {
	key, absent, value, want []byte
	noise                    int
}

// Codec returns a new codec for rows of this shape.
func (s Shape) Codec() *Codec {
	key := bytes.Repeat([]byte{'0'}, s.KeySize)
	absent := bytes.Clone(key)
	absent[s.KeySize-1] = '1'
	return &Codec{key: key, absent: absent, value: make([]byte, s.ValueSize), want: make([]byte, s.ValueSize), noise: s.noise()}
}

// Key returns the row's number in eight big-endian bytes, padded with ASCII zeros.
func (c *Codec) Key(row Row) []byte {
	binary.BigEndian.PutUint64(c.key, uint64(row))
	return c.key
}

// AbsentKey returns a key that sorts right after the row's, and that nothing writes.
func (c *Codec) AbsentKey(row Row) []byte {
	binary.BigEndian.PutUint64(c.absent, uint64(row))
	return c.absent
}

// IsKey reports whether key is the row's.
func (c *Codec) IsKey(row Row, key []byte) bool {
	return len(key) == len(c.key) && binary.BigEndian.Uint64(key) == uint64(row) && bytes.Equal(key[8:], c.key[8:])
}

// Value returns the row's value at a version.
func (c *Codec) Value(row Row, v Version) []byte {
	fill(c.value[:c.noise], row, v)
	return c.value
}

// Check returns the version of a value, and whether every byte of it is the row's.
func (c *Codec) Check(row Row, value []byte) (Version, bool) {
	if len(value) != len(c.want) {
		return 0, false
	}
	v := Version(binary.LittleEndian.Uint64(value) ^ mask(row))
	fill(c.want[:c.noise], row, v)
	return v, bytes.Equal(value, c.want)
}

// A value's body is two stretches of the corpus, XORed. The corpus fits in the CPU's
// cache, yet yields a gibibyte of distinct bytes, so no compressor finds a repeat.
const (
	corpusSpan = 1 << 15
	stretch    = 1 << 12
)

var corpus = func() (c [2][corpusSpan + stretch]byte) {
	source := rand.NewChaCha8([32]byte{})
	for i := range c {
		_, _ = source.Read(c[i][:]) // it cannot fail
	}
	return c
}()

func fill(dst []byte, row Row, v Version) {
	h := mask(row) ^ uint64(v)
	binary.LittleEndian.PutUint64(dst, h)
	h += uint64(row)
	for dst = dst[8:]; len(dst) > 0; {
		h = mix(h)
		dst = dst[subtle.XORBytes(dst, corpus[0][h%corpusSpan:][:min(len(dst), stretch)], corpus[1][h>>32%corpusSpan:]):]
	}
}

// mask hides a version, which would otherwise compress.
func mask(row Row) uint64 { return mix(uint64(row)) }

// mix is one step of SplitMix64.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
