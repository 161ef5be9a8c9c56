package dataset

import (
	"math"
	"math/bits"
	"math/rand/v2"
)

const (
	exponent = 0.99
	// A band that starts at rank r is r/fineness ranks wide, so the true chances of
	// its ranks are within 0.4% of their mean.
	fineness = 128
)

// A Zipfian draws rows whose popularity follows Zipf's law with exponent 0.99, in
// constant time, from a table of a few thousand entries. It is safe for concurrent use.
//
// Ranks are grouped in bands that widen geometrically; the first 256 stand alone.
// A draw picks a band by the alias method, and a rank within it uniformly.
type Zipfian struct {
	records uint64
	bands   []band
}

type band struct {
	first, width uint64
	keep         uint32 // out of 2^32, the chance that a draw stays here
	alias        uint32 // where it goes otherwise
}

// NewZipfian returns the distribution over a positive number of rows.
func NewZipfian(records int64) *Zipfian {
	z := &Zipfian{records: uint64(records)}
	var weights []float64
	var total float64
	for first := uint64(0); first < z.records; {
		width := min(max(1, first/fineness), z.records-first)
		weight := float64(width) * math.Pow(float64(first)+float64(width+1)/2, -exponent)
		z.bands = append(z.bands, band{first: first, width: width, keep: math.MaxUint32, alias: uint32(len(z.bands))})
		weights, total, first = append(weights, weight), total+weight, first+width
	}

	var light, heavy []int
	classify := func(i int) {
		if weights[i] < 1 {
			light = append(light, i)
		} else {
			heavy = append(heavy, i)
		}
	}
	for i := range weights {
		weights[i] *= float64(len(weights)) / total
		classify(i)
	}
	for len(light) > 0 && len(heavy) > 0 {
		l, h := light[0], heavy[0]
		light, heavy = light[1:], heavy[1:]
		z.bands[l].keep, z.bands[l].alias = uint32(weights[l]*math.MaxUint32), uint32(h)
		weights[h] = max(0, weights[h]-(1-weights[l]))
		classify(h)
	}
	return z
}

// Row draws a rank and scatters it over the rows.
func (z *Zipfian) Row(source *rand.PCG) Row { return scramble(z.rank(source), z.records) }

func (z *Zipfian) rank(source *rand.PCG) uint64 {
	column, rest := bits.Mul64(source.Uint64(), uint64(len(z.bands)))
	if b := &z.bands[column]; uint32(rest>>32) > b.keep {
		column = uint64(b.alias)
	}
	b := &z.bands[column]
	return b.first + uint64(Uniform(source, int64(b.width)))
}

// scramble is YCSB's: the absolute value of the 64-bit FNV-1a hash of the rank's
// bytes, lowest first, modulo the number of rows.
func scramble(rank, records uint64) Row {
	h := uint64(0xcbf29ce484222325)
	for range 8 {
		h = (h ^ rank&0xff) * 0x100000001b3
		rank >>= 8
	}
	return Row(min(h, -h) % records)
}

// Uniform draws one of the first n rows.
func Uniform(source *rand.PCG, n int64) Row {
	row, _ := bits.Mul64(source.Uint64(), uint64(n))
	return Row(row)
}
