package cache_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/objstore"
)

// withSlowTable runs a test in a bubble, with and without a disk tier.
func withSlowTable(t *testing.T, size int, test func(*testing.T, *table, *cache.Object)) {
	for _, dir := range []string{"", t.TempDir()} {
		synctest.Test(t, func(t *testing.T) {
			tab := newTable(1, size)
			tab.delay = time.Second
			test(t, tab, tab.open(newCache(t, cache.Options{RAM: 8 * mib, Dir: dir})))
		})
	}
}

func TestConcurrentMissesShareOneFetch(t *testing.T) {
	withSlowTable(t, mib, func(t *testing.T, tab *table, o *cache.Object) {
		var readers sync.WaitGroup
		for range 500 {
			readers.Go(func() { tab.read(t, o, 5000, cache.Demand) })
		}
		readers.Wait()
		if tab.gets.Load() != 1 {
			t.Errorf("%d GETs", tab.gets.Load())
		}
	})
}

func TestAReaderThatGivesUpDoesNotFailTheOthers(t *testing.T) {
	withSlowTable(t, mib, func(t *testing.T, tab *table, o *cache.Object) {
		var readers sync.WaitGroup
		for _, patience := range []time.Duration{time.Second / 2, time.Second / 4} {
			readers.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				start := time.Now()
				err := o.Read(ctx, make([]byte, block), 0, cache.Demand)
				if !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != patience {
					t.Errorf("got %v after %v, want a timeout after %v", err, time.Since(start), patience)
				}
			})
			synctest.Wait()
		}
		for range 10 {
			readers.Go(func() { tab.read(t, o, 0, cache.Demand) })
		}
		readers.Wait()
		if tab.gets.Load() != 2 {
			t.Errorf("%d GETs, want one abandoned and one shared", tab.gets.Load())
		}
	})
}

func TestAStoresErrorReachesEveryReaderAndIsNotCached(t *testing.T) {
	withSlowTable(t, mib, func(t *testing.T, tab *table, o *cache.Object) {
		tab.err = objstore.ErrDenied
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() {
				if err := o.Read(t.Context(), make([]byte, block), 0, cache.Demand); !errors.Is(err, objstore.ErrDenied) {
					t.Errorf("got %v", err)
				}
			})
		}
		readers.Wait()
		tab.err = nil
		tab.read(t, o, 0, cache.Demand)
		if err := o.Read(t.Context(), make([]byte, block), mib-1, cache.Demand); !errors.Is(err, objstore.ErrShort) {
			t.Errorf("a read past the end gave %v", err)
		}
	})
}

func TestAReaderDoesNotInheritTheEndOfAnothersOutage(t *testing.T) {
	withSlowTable(t, mib, func(t *testing.T, tab *table, o *cache.Object) {
		tab.outage.Store(1)
		var readers sync.WaitGroup
		readers.Go(func() {
			if err := o.Read(t.Context(), make([]byte, block), 0, cache.Demand); !errors.Is(err, objstore.ErrUnavailable) {
				t.Errorf("got %v", err)
			}
		})
		time.Sleep(tab.delay / 2)
		tab.read(t, o, 0, cache.Demand)
		readers.Wait()
	})
}

func TestAColdBurstHoldsBoundedFetchMemory(t *testing.T) {
	withSlowTable(t, 32*mib, func(t *testing.T, tab *table, o *cache.Object) {
		var readers sync.WaitGroup
		for off := 0; off < len(tab.data); off += mib / 2 {
			readers.Go(func() { tab.read(t, o, off, cache.Demand) })
		}
		synctest.Wait()
		if inFlight := tab.fetched.Load(); inFlight > 4*mib+64*block || tab.gets.Load() != 64 {
			t.Errorf("%d bytes are in flight in %d GETs", inFlight, tab.gets.Load())
		}
		o.Close(true)
		readers.Wait()
	})
}
