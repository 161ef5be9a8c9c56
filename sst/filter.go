package sst

import (
	"math/bits"
	"slices"

	"github.com/bits-and-blooms/bloom/v3"
	"github.com/cespare/xxhash/v2"
)

// A filter is an array of small Bloom filters, each the size of a cache line.
// A hash picks one line and one bit in each of its words, so a probe costs one
// cache miss. About 0.09% of absent keys pass.
type filter []uint64

const (
	bitsPerKey = 16
	lineWords  = 8
	lineBits   = 64 * lineWords
)

// A Probe is a hashed key or prefix, ready for the filter of any table.
type Probe struct {
	hash      uint64
	locations [lineWords]uint64
}

// SetKey makes p ask for key.
func (p *Probe) SetKey(key []byte) { p.set(keyHash(key)) }

// SetPrefix makes p ask for keys whose extracted prefix is prefix.
func (p *Probe) SetPrefix(prefix []byte) { p.set(prefixHash(prefix)) }

func keyHash(key []byte) uint64       { return xxhash.Sum64(key) }
func prefixHash(prefix []byte) uint64 { return ^xxhash.Sum64(prefix) }

func (p *Probe) set(hash uint64) {
	p.hash = hash
	mixed := hash * 0x9e3779b97f4a7c15 >> 16
	for i := range p.locations {
		p.locations[i] = uint64(64*i) + mixed%64
		mixed /= 64
	}
}

func (f filter) line(p *Probe) []uint64 {
	i, _ := bits.Mul64(p.hash, uint64(len(f)/lineWords))
	return f[i*lineWords:][:lineWords]
}

func (f filter) mayHold(p *Probe) bool {
	return bloom.FromWithM(f.line(p), lineBits, lineWords).TestLocations(p.locations[:])
}

// build makes the filter of hashes, reusing f's memory.
func (f filter) build(hashes []uint64) filter {
	words := (len(hashes)*bitsPerKey + lineBits - 1) / lineBits * lineWords
	f = slices.Grow(f[:0], words)[:words]
	clear(f)
	var p Probe
	for _, hash := range hashes {
		p.set(hash)
		line := bloom.FromWithM(f.line(&p), lineBits, lineWords).BitSet()
		for _, location := range &p.locations {
			line.Set(uint(location))
		}
	}
	return f
}

func (f filter) appendTo(b []byte) []byte {
	for _, word := range f {
		b = le.AppendUint64(b, word)
	}
	return b
}

// decodeFilter consumes the rest of d.
func decodeFilter(d *decoder) filter {
	if len(d.rest) == 0 || len(d.rest)%(lineBits/8) != 0 {
		d.fail()
	}
	f := make(filter, len(d.rest)/8)
	for i := range f {
		f[i] = le.Uint64(d.rest[8*i:])
	}
	d.rest = nil
	return f
}
