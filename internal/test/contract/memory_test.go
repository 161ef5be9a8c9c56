package contract

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/objstore"
)

// memoryInUse returns the live heap, goroutine stacks, and the buffers lent outside the heap.
func memoryInUse() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc+m.StackInuse) + offheap.Lent()
}

// onDisk tells a story whose bucket is a folder, which does not count as memory.
func onDisk(t *testing.T, tell func(w *world)) {
	if testing.Short() {
		t.Skip("measures memory")
	}
	story(t, func(w *world) {
		bucket, err := objstore.Open(context.Background(), w.TempDir())
		w.ok(err)
		tell(newWorld(w.T, bucket))
	})
}

func TestMemoryStaysFlatUnderSteadyWritesAndAColdBurst(t *testing.T) {
	const n, inFlight = 2_000_000, 64
	nth := func(i int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(i)) }
	onDisk(t, func(w *world) {
		before := memoryInUse()
		d := w.open(db.Options{Memory: 16 << 20, CacheRAM: 4 << 20})
		var b db.Batch
		for i := 1; i <= n; i++ {
			b.Reset()
			b.Put(nth(i), nth(i))
			if _, err := d.Write(w.ctx, &b, noWait); err != nil || i%(n/4) == 0 {
				w.ok(err)
				pass(time.Second)
				used := memoryInUse() - before
				w.Logf("%.1f MiB after %d writes", float64(used)/(1<<20), i)
				w.expect(used <= 24<<20, "that is more than the budgets allow")
			}
		}
		d.close()

		budget, err := db.NewBudget(db.Limits{Requests: inFlight})
		w.ok(err)
		cold := func(clients int, pick func(i int) int) (requests int) {
			r := w.process(db.Options{Budget: budget}).follow()
			w.ok(r.Preload(w.ctx, all)) // the filters and indexes, since there is no disk tier
			fetched, atOnce := r.count(gets(tables)), r.peak(gets(tables))
			w.ok(together(clients, func(i int) error {
				if value, err := r.Get(w.ctx, nth(pick(i))); err != nil || string(value) != string(nth(pick(i))) {
					return fmt.Errorf("row %d is %x: %w", pick(i), value, err)
				}
				return nil
			}))
			w.expect(atOnce() <= inFlight, "%d requests were in flight", atOnce())
			return fetched()
		}
		popular := func(int) int { return n / 2 }
		crowd := cold(2500, popular)
		w.expect(crowd == 1, "2,500 gets of one key made %d requests", crowd)
		mixed := cold(5000, func(i int) int { return max(i%2*i*(n/5000), 1) })
		w.expect(mixed <= 2500+2500/10, "5,000 gets of 2,501 keys made %d requests", mixed)
	})
}

func TestCacheKeepsToItsBudgets(t *testing.T) {
	const n, size, ram, disk = 200_000, 1000, 8 << 20, 32 << 20
	// The margin is the 4 MiB of fetches that fill the disk tier, and as much again
	// for the manifest and for buffers that are only partly used.
	const margin = 8 << 20
	onDisk(t, func(w *world) {
		filler := []byte(noise("filler", n+size))
		d := w.open(defaults)
		w.ok(failure(d.Ingest(w.ctx, func(yield func(db.Row, error) bool) {
			for i := 0; i < n && yield(db.Row{Key: []byte(key(i)), Value: []byte(noise(key(i), 8) + string(filler[i:i+size]))}, nil); {
				i++
			}
		})))
		d.close()

		dir := w.TempDir()
		for _, disk := range []int64{disk, disk / 2} {
			before := memoryInUse()
			d = w.open(db.Options{Memory: 4 << 20, CacheRAM: ram, CacheDir: dir, CacheDisk: disk})
			w.ok(together(16, func(c int) error {
				for round := range 500 {
					i := rand.IntN(n)
					err := failure(d.Get(w.ctx, []byte(key(i))))
					if err == nil && round%50 == 0 {
						err = failure(tryScan(w.ctx, d, between(key(i), key(i+300)), c%2 == 0))
					}
					if err == nil && round%250 == c {
						if err = d.Put(w.ctx, []byte(key(i)), filler[:size]); err == nil {
							err = d.Compact(w.ctx, nil)
						}
					}
					if err != nil {
						return err
					}
				}
				return nil
			}))
			info, err := os.Stat(cacheFile(dir, "data"))
			w.ok(err)
			used := memoryInUse() - before
			w.Logf("%.1f MiB of memory and %.1f of disk", float64(used)/(1<<20), float64(info.Size())/(1<<20))
			w.expect(used <= ram+margin && info.Size() <= disk && info.Size() > disk/2, "the cache does not keep to its budgets")
			d.close()
		}
	})
}
