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
	. "github.com/slatekv/slatekv/internal/test/harness"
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
func onDisk(t *testing.T, tell func(w *World)) {
	if testing.Short() {
		t.Skip("measures memory")
	}
	Story(t, func(w *World) {
		bucket, err := objstore.Open(context.Background(), w.TempDir())
		w.OK(err)
		tell(NewWorld(w.TB, bucket))
	})
}

func TestMemoryStaysFlatUnderSteadyWritesAndAColdBurst(t *testing.T) {
	const n, inFlight = 2_000_000, 64
	nth := func(i int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(i)) }
	onDisk(t, func(w *World) {
		before := memoryInUse()
		d := w.Open(db.Options{Memory: 16 << 20, CacheRAM: 4 << 20})
		var b db.Batch
		for i := 1; i <= n; i++ {
			b.Reset()
			b.Put(nth(i), nth(i))
			if _, err := d.Write(w.Ctx, &b, noWait); err != nil || i%(n/4) == 0 {
				w.OK(err)
				Pass(time.Second)
				used := memoryInUse() - before
				w.Logf("%.1f MiB after %d writes", float64(used)/(1<<20), i)
				w.Expect(used <= 24<<20, "that is more than the budgets allow")
			}
		}
		d.MustClose()

		budget, err := db.NewBudget(db.Limits{Requests: inFlight})
		w.OK(err)
		cold := func(clients int, pick func(i int) int) (requests int) {
			r := w.Process(db.Options{Budget: budget}).Follow()
			w.OK(r.Preload(w.Ctx, all)) // the filters and indexes, since there is no disk tier
			fetched, atOnce := r.Link.Count(Gets(Tables)), r.Link.Peak(Gets(Tables))
			w.OK(Together(clients, func(i int) error {
				if value, err := r.Get(w.Ctx, nth(pick(i))); err != nil || string(value) != string(nth(pick(i))) {
					return fmt.Errorf("row %d is %x: %w", pick(i), value, err)
				}
				return nil
			}))
			w.Expect(atOnce() <= inFlight, "%d requests were in flight", atOnce())
			return fetched()
		}
		popular := func(int) int { return n / 2 }
		crowd := cold(2500, popular)
		w.Expect(crowd == 1, "2,500 gets of one key made %d requests", crowd)
		mixed := cold(5000, func(i int) int { return max(i%2*i*(n/5000), 1) })
		w.Expect(mixed <= 2500+2500/10, "5,000 gets of 2,501 keys made %d requests", mixed)
	})
}

func TestCacheKeepsToItsBudgets(t *testing.T) {
	const n, size, ram, disk = 200_000, 1000, 8 << 20, 32 << 20
	// The margin is the 4 MiB of fetches that fill the disk tier, and as much again
	// for the manifest and for buffers that are only partly used.
	const margin = 8 << 20
	onDisk(t, func(w *World) {
		filler := []byte(Noise("filler", n+size))
		d := w.Open(defaults)
		w.OK(Failure(d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
			for i := 0; i < n && yield(db.Row{Key: []byte(Key(i)), Value: []byte(Noise(Key(i), 8) + string(filler[i:i+size]))}, nil); {
				i++
			}
		})))
		d.MustClose()

		dir := w.TempDir()
		for _, disk := range []int64{disk, disk / 2} {
			before := memoryInUse()
			d = w.Open(db.Options{Memory: 4 << 20, CacheRAM: ram, CacheDir: dir, CacheDisk: disk})
			w.OK(Together(16, func(c int) error {
				for round := range 500 {
					i := rand.IntN(n)
					err := Failure(d.Get(w.Ctx, []byte(Key(i))))
					if err == nil && round%50 == 0 {
						err = Failure(TryScan(w.Ctx, d, Between(Key(i), Key(i+300)), c%2 == 0))
					}
					if err == nil && round%250 == c {
						if err = d.Put(w.Ctx, []byte(Key(i)), filler[:size]); err == nil {
							err = d.Compact(w.Ctx, nil)
						}
					}
					if err != nil {
						return err
					}
				}
				return nil
			}))
			info, err := os.Stat(cacheFile(dir, "data"))
			w.OK(err)
			used := memoryInUse() - before
			w.Logf("%.1f MiB of memory and %.1f of disk", float64(used)/(1<<20), float64(info.Size())/(1<<20))
			w.Expect(used <= ram+margin && info.Size() <= disk && info.Size() > disk/2, "the cache does not keep to its budgets")
			d.MustClose()
		}
	})
}
