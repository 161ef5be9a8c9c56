package rowcache

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
)

// zipf draws ranks below n with exponent 0.99, from the continuous approximation.
type zipf struct {
	*rand.Rand
	n int
}

func newZipf(n int) zipf { return zipf{rand.New(rand.NewPCG(1, 2)), n} }

func (z zipf) mass(ranks int) float64 {
	return math.Pow(float64(ranks)+0.5, 0.01) - math.Pow(0.5, 0.01)
}

func (z zipf) next() int {
	return int(math.Pow(z.Float64()*z.mass(z.n)+math.Pow(0.5, 0.01), 100) - 0.5)
}

// ideal is the hit rate of a cache that holds exactly the most popular rows.
func (z zipf) ideal(rows int64) float64 { return z.mass(int(rows)) / z.mass(z.n) }

func (c *client) zipfRate(z zipf, base, reads int) float64 {
	hits := 0
	for range reads {
		if c.read(base + z.next()) {
			hits++
		}
	}
	return float64(hits) / float64(reads)
}

func TestSkewedReadsComeCloseToTheIdealHitRateAndFollowTheHotSet(t *testing.T) {
	c, z := newClient(newPool(t, 4<<20), 400), newZipf(65_000)
	for _, base := range []int{0, 1e6} {
		c.zipfRate(z, base, 450_000)
		rate, ideal := c.zipfRate(z, base, 100_000), z.ideal(c.rows.Load())
		t.Logf("hit rate %.3f of an ideal %.3f, with %d rows", rate, ideal, c.rows.Load())
		if rate < ideal-0.025 || c.rows.Load() < 8500 {
			t.Errorf("keys from %d: too few hits or rows", base)
		}
	}
}

func TestOnePassOverColdKeysSparesTheHotSet(t *testing.T) {
	c := newClient(newPool(t, 4<<20), 400)
	c.hitRate(0, 6000, 10)
	c.hitRate(1e6, 1e6+40_000, 1)
	if rate := c.hitRate(0, 6000, 1); rate < 0.98 {
		t.Errorf("hit rate %.3f", rate)
	}
}

func TestAFlatHotSetThatMovesIsFollowed(t *testing.T) {
	c := newClient(newPool(t, 1<<20), 400)
	c.hitRate(0, 2100, 30)
	if rate := c.hitRate(1e6, 1e6+2100, 20); rate < 0.95 {
		t.Errorf("hit rate %.3f after 20 passes", rate)
	}
}

// BenchmarkHitRate reports the hit rate after each number of reads from a cold
// start: 10 million rows of 420 bytes, in 590 MiB. Run it with -benchtime 1x.
func BenchmarkHitRate(b *testing.B) {
	for b.Loop() {
		p := newPool(b, 590<<20)
		c, z := newClient(p, 400), newZipf(10_000_000)
		done := 0
		for _, millions := range []int{6, 12, 24, 48} {
			c.zipfRate(z, 0, (millions-done-1)*1e6)
			b.ReportMetric(100*c.zipfRate(z, 0, 1e6), fmt.Sprintf("%%hit@%02dM", millions))
			done = millions
		}
		b.ReportMetric(100*z.ideal(c.rows.Load()), "%ideal")
		b.ReportMetric(float64(c.rows.Load()), "rows")
		p.Close()
	}
}

func BenchmarkRead(b *testing.B) {
	const rows = 10_000_000
	c, z := newClient(newPool(b, 590<<20), 400), newZipf(rows)
	ranks := make([]int32, 1<<23)
	for i := range ranks {
		ranks[i] = int32(z.next())
		c.read(int(ranks[i]))
	}
	run := func(name string, op func(i int)) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				op(i)
			}
		})
	}
	run("hot", func(i int) { c.read(i % 1000) })
	run("skewed", func(i int) { c.read(int(ranks[i%len(ranks)])) })
	run("replace", func(i int) {
		key, h := keyOf(&c.key, int(ranks[i%len(ranks)]))
		c.Replace(key, h, c.row())
	})
	run("touch", func(i int) {
		_, h := keyOf(&c.key, int(ranks[i%len(ranks)]))
		c.Touch(h)
	})
	run("uniform", func(int) { c.read(z.IntN(rows)) })
	run("absent", func(int) {
		key, h := keyOf(&c.key, rows+z.IntN(rows))
		c.Get(key, h, 0, nil)
	})
}
