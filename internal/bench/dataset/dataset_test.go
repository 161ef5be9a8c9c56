package dataset

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/klauspost/compress/zstd"
	"gonum.org/v1/gonum/stat/distuv"
)

func TestKeyIsTheRowNumberPaddedWithZeros(t *testing.T) {
	c := Shape{KeySize: 20, ValueSize: 400}.Codec()
	if got, want := string(c.Key(258)), "\x00\x00\x00\x00\x00\x00\x01\x02000000000000"; got != want {
		t.Errorf("key %q, want %q", got, want)
	}
	if got, want := string(c.AbsentKey(258)), "\x00\x00\x00\x00\x00\x00\x01\x02000000000001"; got != want {
		t.Errorf("absent key %q, want %q", got, want)
	}
	if !c.IsKey(258, c.Key(258)) || c.IsKey(259, c.Key(258)) || c.IsKey(258, c.AbsentKey(258)) || c.IsKey(0, nil) {
		t.Error("IsKey accepts the wrong keys")
	}
}

func TestCheckNoticesEveryChangedByteAndAnotherRowsValue(t *testing.T) {
	for _, shape := range []Shape{{KeySize: 9, ValueSize: 16}, {KeySize: 20, ValueSize: 400}, {KeySize: 20, ValueSize: 9000, Compressibility: 0.3}} {
		c := shape.Codec()
		value := bytes.Clone(c.Value(7, 99))
		if v, ok := c.Check(7, value); !ok || v != 99 {
			t.Fatalf("%+v: its own value has version %d, %v", shape, v, ok)
		}
		if _, ok := c.Check(7, value[1:]); ok {
			t.Errorf("%+v: a short value passes", shape)
		}
		for i := range value {
			value[i] ^= 1
			if _, ok := c.Check(7, value); ok {
				t.Fatalf("%+v: a change to byte %d passes", shape, i)
			}
			value[i] ^= 1
		}
		for row := Row(8); row < 5000; row++ {
			if _, ok := c.Check(row, value); ok {
				t.Fatalf("%+v: the value of row 7 passes for row %d", shape, row)
			}
		}
	}
}

func TestValuesCompressOnlyAsFarAsAsked(t *testing.T) {
	encoder, _ := zstd.NewWriter(nil)
	defer encoder.Close()
	for _, share := range []float64{0, 0.5} {
		var values []byte
		for _, value := range (Shape{Records: 10_000, KeySize: 20, ValueSize: 400, Compressibility: share}).Rows() {
			values = append(values, value...)
		}
		if saved := 1 - float64(len(encoder.EncodeAll(values, nil)))/float64(len(values)); math.Abs(saved-share) > 0.02 {
			t.Errorf("compressibility %v: zstd saves %.3f", share, saved)
		}
	}
}

func TestScrambleIsTheAbsoluteFNVHash(t *testing.T) {
	const records = 10_000_000
	for _, rank := range []uint64{0, 1, 2, 255, 256, 9_999_999, 1 << 39} {
		h := fnv.New64a()
		h.Write(binary.LittleEndian.AppendUint64(nil, rank))
		signed := int64(h.Sum64())
		if got, want := scramble(rank, records), Row(max(signed, -signed)%records); got != want {
			t.Errorf("rank %d goes to row %d, want %d", rank, got, want)
		}
	}
}

// fits fails unless counts could have been drawn in proportion to weights.
func fits(t *testing.T, counts, weights []float64) {
	t.Helper()
	var draws, total, chi2 float64
	for i := range counts {
		draws, total = draws+counts[i], total+weights[i]
	}
	for i := range counts {
		want := draws * weights[i] / total
		chi2 += (counts[i] - want) * (counts[i] - want) / want
	}
	if limit := (distuv.ChiSquared{K: float64(len(counts) - 1)}).Quantile(0.999); chi2 > limit {
		t.Errorf("chi-squared is %.0f over %d classes; the limit is %.0f", chi2, len(counts), limit)
	}
}

func TestRanksFollowZipfsLaw(t *testing.T) {
	// The first 2,000 ranks are a class each, and so is every later 1% of growth.
	class := func(rank uint64) int {
		if rank < 2000 {
			return int(rank)
		}
		return 2000 + int(100*math.Log(float64(rank)/2000))
	}
	for _, records := range []uint64{2, 1000, 3_000_000} {
		counts, weights := make([]float64, class(records-1)+1), make([]float64, class(records-1)+1)
		for rank := range records {
			weights[class(rank)] += math.Pow(float64(rank+1), -0.99)
		}
		z, source := NewZipfian(int64(records)), rand.NewPCG(1, records)
		for range 3_000_000 {
			counts[class(z.rank(source))]++
		}
		fits(t, counts, weights)
	}
}

func TestZipfianOfAHugeDataSetHasASmallTable(t *testing.T) {
	const records = 300_000_000
	z, source := NewZipfian(records), rand.NewPCG(1, 2)
	if len(z.bands) > 3000 {
		t.Errorf("%d bands", len(z.bands))
	}
	// The sums of k^-0.99 for k up to 1, up to a million, and up to 300 million.
	counts, weights := make([]float64, 3), []float64{1, 15.39185 - 1, 22.13103 - 15.39185}
	for range 1_000_000 {
		switch rank := z.rank(source); {
		case rank == 0:
			counts[0]++
		case rank < 1_000_000:
			counts[1]++
		case rank < records:
			counts[2]++
		default:
			t.Fatalf("rank %d", rank)
		}
	}
	fits(t, counts, weights)
}

func TestUniformIsEven(t *testing.T) {
	counts, weights, source := make([]float64, 1000), make([]float64, 1000), rand.NewPCG(1, 2)
	for i := range 1_000_000 {
		counts[Uniform(source, 1000)]++
		weights[i%1000]++
	}
	fits(t, counts, weights)
}
