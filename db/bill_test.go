package db_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// TestMonthlyBill runs in simulated time, at 25 ms a request and S3's prices.
func TestMonthlyBill(t *testing.T) {
	for _, c := range []struct {
		writesPerSecond int
		putCap          float64
		span            time.Duration
		atMost          float64
	}{
		{0, 0, 24 * time.Hour, 0.40},
		{1, 0, time.Hour, 15},
		{100, 0, 2 * time.Minute, 610},
		{10_000, 0, 20 * time.Second, 620},
		{100, 10, 2 * time.Minute, 140},
	} {
		t.Run(fmt.Sprintf("%d a second, cap %v", c.writesPerSecond, c.putCap), func(t *testing.T) {
			if testing.Short() && c.writesPerSecond > 100 {
				t.Skip("too many writes for a short run")
			}
			synctest.Test(t, func(t *testing.T) {
				store := storetest.NewFaulty(objstore.NewMemory(), 1)
				store.SetFaults(storetest.Faults{Latency: 25 * time.Millisecond})
				d, err := db.OpenStore(t.Context(), store, &db.Options{MaxPutsPerSecond: c.putCap, Retention: 24 * time.Hour})
				must(t, err)
				before, start := d.Stats().Requests, time.Now()
				var writers sync.WaitGroup
				for i := range c.writesPerSecond * int(c.span.Seconds()) {
					time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(c.writesPerSecond))))
					writers.Go(func() {
						if err := d.Put(t.Context(), rowKey(nil, rand.IntN(1e6)), make([]byte, 100)); err != nil {
							t.Error(err)
						}
					})
				}
				time.Sleep(time.Until(start.Add(c.span)))
				monthly := d.Stats().Requests.Sub(before).Dollars() * 30 * 24 / c.span.Hours()
				t.Logf("$%.2f a month", monthly)
				if monthly > c.atMost {
					t.Errorf("that is more than $%.2f", c.atMost)
				}
				writers.Wait()
				must(t, d.Close(t.Context()))
			})
		})
	}
}
