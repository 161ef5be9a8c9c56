package cache_test

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
)

// A database reads rows of 400 bytes, ten to a block, through both RAM tiers.
type database struct {
	cache *cache.Cache
	rows  *cache.Rows
	table *cache.Object
	rand  *rand.Rand
	value [400]byte
	block [block]byte
	peak  int64
}

func newDatabase(c *cache.Cache) *database {
	return &database{cache: c, rows: c.Rows(), table: newTable(1, 0).open(c), rand: rand.New(rand.NewPCG(1, 1))}
}

func (d *database) readBlock(n int) bool {
	if _, hit := d.table.AppendBlock(d.block[:0], int64(n)); hit {
		return true
	}
	d.table.OfferBlock(int64(n), d.block[:], false)
	s := d.cache.Stats()
	d.peak = max(d.peak, s.Rows.Bytes+s.Blocks.Bytes+s.MetaBytes)
	return false
}

func (d *database) getSkewed(rows, times int) {
	for range times {
		n := int(math.Pow(float64(rows), d.rand.Float64())) * 7919 % rows
		key := binary.BigEndian.AppendUint64(nil, uint64(n))
		if _, hit := d.rows.Get(key, kv.HashOf(key), 0, d.value[:0]); !hit {
			d.readBlock(n / 10)
			d.rows.Add(key, kv.HashOf(key), 0, cache.Row{Value: d.value[:]})
		}
	}
}

func (d *database) scan(from, to int) (hits int) {
	for n := from; n < to; n++ {
		if d.readBlock(n) {
			hits++
		}
	}
	return hits
}

func TestRAMGoesToTheTierThatEarnsHits(t *testing.T) {
	const ram = 4 * mib
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, cache.Options{RAM: ram})
		d := newDatabase(c)
		rowShare := func() float64 { return float64(c.Stats().Rows.Bytes) / ram }
		d.getSkewed(100_000, 100_000)
		if rowShare() < 0.96 {
			t.Errorf("point reads gave rows %.2f of the RAM", rowShare())
		}
		d.scan(1e6, 1e6+10_000)
		if rowShare() < 0.96 {
			t.Errorf("one long scan left rows %.2f of the RAM", rowShare())
		}
		for range 20 {
			d.scan(0, 450)
		}
		if hits := d.scan(0, 450); hits != 450 {
			t.Errorf("%d hits in a repeated scan of 450 blocks, which fit", hits)
		}
		d.getSkewed(100_000, 100_000)
		if rowShare() < 0.96 {
			t.Errorf("point reads won back only %.2f of the RAM", rowShare())
		}
		if d.peak > ram*103/100 {
			t.Errorf("the tiers together reached %d bytes", d.peak)
		}
	})
}

func TestATinyBudgetStillWorks(t *testing.T) {
	for _, ram := range []int64{1, 4 << 10, 64 << 10} {
		c := newCache(t, cache.Options{RAM: ram})
		d := newDatabase(c)
		d.getSkewed(1000, 5000)
		if hits := c.Stats().Rows.Hits; d.peak > ram+1024 || ram > 1 && hits == 0 {
			t.Errorf("a budget of %d gave %d hits in %d bytes", ram, hits, d.peak)
		}
	}
}

func TestValuesOfAnObsoleteObjectAreDropped(t *testing.T) {
	c := newCache(t, cache.Options{})
	old, live := newTable(1, 0).open(c), newTable(2, 0).open(c)
	old.OfferValue(0, []byte("old"))
	one := c.Stats().Blocks.Bytes
	live.OfferValue(0, []byte("new"))
	old.Close(true)
	if size := c.Stats().Blocks.Bytes; string(live.Value(0)) != "new" || size != one {
		t.Errorf("the live value is %q, and the tier holds %d bytes, want %d", live.Value(0), size, one)
	}
}

func TestBlocksOfAClosedTableGiveWayAtOnce(t *testing.T) {
	d := newDatabase(newCache(t, cache.Options{RAM: 4 * mib}))
	for range 20 {
		d.scan(0, 900)
	}
	d.table.Close(true)
	d.table = newTable(2, 0).open(d.cache)
	if hits := d.scan(0, 700); hits != 0 {
		t.Errorf("a new table had %d hits", hits)
	}
	if hits := d.scan(0, 700); hits != 700 {
		t.Errorf("%d hits in the second scan of 700 blocks, which fit", hits)
	}
}

func TestAFullTierTakesOnlyValuesThatRecur(t *testing.T) {
	c := newCache(t, cache.Options{RAM: mib, Dir: t.TempDir()})
	o, value := newTable(1, 0).open(c), make([]byte, block)
	for n := range int64(500) {
		o.OfferValue(1e9+n, value)
	}
	var kept [2]int
	for n := range int64(1000) {
		for sight := range kept {
			o.OfferValue(n*block, value)
			if o.Value(n*block) != nil {
				kept[sight]++
			}
		}
	}
	if kept[0] > 100 || kept[1] < 300 {
		t.Errorf("of 1000 values, %d were kept at first sight and %d at second", kept[0], kept[1])
	}
}

func TestMetadataTakesUpToHalfTheRAMAndKeepsWhatIsUsed(t *testing.T) {
	c := newCache(t, cache.Options{RAM: mib})
	d := newDatabase(c)
	d.getSkewed(100_000, 20_000)
	o := newTable(2, 0).open(c)
	o.Charge(mib / 8)
	pieces := make([]cache.Resident[int], 100)
	for i := range pieces {
		pieces[i].Keep(o, &i, mib/32)
		pieces[i].Keep(o, new(int), mib/32)
		if got := pieces[0].Get(); got == nil {
			t.Fatalf("the piece in constant use was evicted for piece %d", i)
		}
	}
	if s := c.Stats(); s.MetaBytes != mib/2 || s.Rows.Bytes+s.Blocks.Bytes > mib/2 || pieces[1].Get() != nil || *pieces[99].Get() != 99 {
		t.Errorf("stats are %+v", s)
	}
	o.Close(false)
	pieces[1].Keep(o, new(int), 1)
	if size := c.Stats().MetaBytes; size != 0 || pieces[0].Get() != nil {
		t.Errorf("%d bytes are charged after Close", size)
	}
}
