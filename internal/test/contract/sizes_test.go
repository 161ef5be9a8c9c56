package contract

import (
	"math"
	"testing"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestAbsurdSizesAreRefused(t *testing.T) {
	Story(t, func(w *World) {
		for _, size := range []int64{math.MaxInt64, 1 << 50} {
			w.Fails(Failure(cache.New(cache.Options{RAM: size})), db.ErrInvalid, "RAM")
			w.Fails(Failure(cache.New(cache.Options{Dir: w.TempDir(), Disk: size})), db.ErrInvalid, "Disk")
			w.Fails(Failure(w.Process(db.Options{CacheRAM: size}).TryOpen()), db.ErrInvalid, "RAM")
			w.Fails(Failure(w.Process(db.Options{CacheDir: w.TempDir(), CacheDisk: size}).TryOpen()), db.ErrInvalid, "Disk")
		}
		w.Open(defaults).MustClose()
		o := w.Process(defaults).CompactorOptions()
		o.Jobs = math.MaxInt
		w.Fails(Failure(compactor.RunOnce(w.Ctx, w.URL, o)), db.ErrInvalid, "Jobs")
	})
}

func TestLargestAndSmallestSizesWorkAndCostLittleUntilUsed(t *testing.T) {
	Story(t, func(w *World) {
		huge, err := db.NewBudget(db.Limits{Memory: 64 << 30, Requests: math.MaxInt, Compactions: math.MaxInt})
		w.OK(err)
		for _, o := range []db.Options{
			{CacheRAM: 4 << 40, CacheDisk: 16 << 40, Budget: huge, MemtableSize: 2 << 30},
			{CacheRAM: 1, CacheDisk: 1},
		} {
			w, want := w.Elsewhere(), Numbered(3000, "row", 100)
			o.CacheDir = w.TempDir()
			before := memoryInUse()
			d := w.Open(o)
			d.MustLoad(want)
			d.MustCompact(&db.CompactOptions{Full: true})
			for _, k := range want.Keys()[:100] {
				w.Expect(w.Get(d, k) == want[k], "row %s is wrong", k)
			}
			w.Same(w.Scan(d, all), want)
			uses(w, memoryInUse()-before, 48<<20)
			d.MustClose()
		}
	})
}
