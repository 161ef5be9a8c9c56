package table_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

func TestScansThatLoseTheirReadAheadStayRightAndLeakNothing(t *testing.T) {
	defer offheap.Poison()()
	for _, size := range []int{400, 30 << 10, 300 << 10} {
		synctest.Test(t, func(t *testing.T) {
			rows := 3 << 20 / size
			f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(rows, size)).cached(cache.Options{RAM: 1 << 20})
			f.delay = roundTrip
			r := f.loaded()
			var clients sync.WaitGroup
			for i := range 40 {
				clients.Go(func() {
					it := r.Iter(t.Context(), table.IterOptions{Reverse: i%2 == 1, Pace: table.Pace(i % 3)})
					defer it.Close()
					it.Seek(nil)
					for n := range rows {
						want := &f.rows[n]
						if i%2 == 1 {
							want = &f.rows[rows-1-n]
						}
						e := it.Next()
						if rand.N(rows) < 4 {
							time.Sleep(rand.N(3 * time.Second))
						}
						if !tabletest.Same(e, want) {
							t.Errorf("row %d of scan %d is wrong: %v", n, i, it.Err())
							return
						}
					}
				})
			}
			clients.Wait()
			if pool := f.env.Cache.Reads().Ahead; pool.Free() != pool.Limit() {
				t.Errorf("%d bytes are still reserved", pool.Limit()-pool.Free())
			}
		})
	}
}
