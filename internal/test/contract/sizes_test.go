package contract

import (
	"math"
	"testing"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
)

func TestAbsurdSizesAreRefused(t *testing.T) {
	story(t, func(w *world) {
		for _, size := range []int64{math.MaxInt64, 1 << 50} {
			w.fails(failure(cache.New(cache.Options{RAM: size})), db.ErrInvalid, "RAM")
			w.fails(failure(cache.New(cache.Options{Dir: w.TempDir(), Disk: size})), db.ErrInvalid, "Disk")
			w.fails(failure(w.process(db.Options{CacheRAM: size}).tryOpen()), db.ErrInvalid, "RAM")
			w.fails(failure(w.process(db.Options{CacheDir: w.TempDir(), CacheDisk: size}).tryOpen()), db.ErrInvalid, "Disk")
		}
		w.open(defaults).close()
		o := w.process(defaults).compactorOptions()
		o.Jobs = math.MaxInt
		w.fails(failure(compactor.RunOnce(w.ctx, w.url, o)), db.ErrInvalid, "Jobs")
	})
}

func TestLargestAndSmallestSizesWorkAndCostLittleUntilUsed(t *testing.T) {
	story(t, func(w *world) {
		huge, err := db.NewBudget(db.Limits{Memory: 64 << 30, Requests: math.MaxInt, Compactions: math.MaxInt})
		w.ok(err)
		for _, o := range []db.Options{
			{CacheRAM: 4 << 40, CacheDisk: 16 << 40, Budget: huge, MemtableSize: 2 << 30},
			{CacheRAM: 1, CacheDisk: 1},
		} {
			w, want := w.elsewhere(), numbered(3000, "row", 100)
			o.CacheDir = w.TempDir()
			before := memoryInUse()
			d := w.open(o)
			d.load(want)
			d.compact(&db.CompactOptions{Full: true})
			for _, k := range want.keys()[:100] {
				w.expect(w.get(d, k) == want[k], "row %s is wrong", k)
			}
			w.same(w.scan(d, all), want)
			w.uses(memoryInUse()-before, 48<<20)
			d.close()
		}
	})
}
