package contract

import (
	"context"
	"flag"
	"runtime"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var databases = flag.Int("databases", 100, "how many databases TestManySmallDatabasesShareOneBudget opens")

// sharing returns the options of databases that share one budget and one cache.
func sharing(w *World, limits db.Limits) db.Options {
	w.Helper()
	budget, err := db.NewBudget(limits)
	w.OK(err)
	return db.Options{Budget: budget, Cache: newCache(w, cache.Options{RAM: 16 << 20})}
}

// direct is a remote store that keeps no trace, which would count as memory.
type direct struct{ objstore.Store }

func (s direct) Traits() objstore.Traits { return objstore.Traits{URL: s.Store.Traits().URL} }

func TestManySmallDatabasesShareOneBudget(t *testing.T) {
	const memory = 32 << 20
	Story(t, func(w *World) {
		o, opened := sharing(w, db.Limits{Memory: memory}), make([]*db.DB, Scaled(*databases))
		before, goroutines := memoryInUse(), runtime.NumGoroutine()
		for i := range opened {
			d, err := db.OpenStore(w.Ctx, direct{objstore.NewMemory()}, &o)
			w.OK(err)
			w.Cleanup(func() { w.OK(d.Close(context.Background())) })
			opened[i] = d
		}
		for round := range 10 {
			w.OK(Together(len(opened), func(i int) error {
				return Failure(opened[i].Write(w.Ctx, Rows{Key(round): Noise(Key(i), 1000)}.Batch(), nil))
			}))
			var held int64
			for _, d := range opened {
				held += d.Stats().Memory
			}
			w.Expect(held <= memory, "writes hold %d bytes", held)
		}
		busy := memoryInUse() - before

		Pass(time.Minute)
		n := len(opened)
		idle, goroutines := memoryInUse()-before, runtime.NumGoroutine()-goroutines
		for i, d := range opened {
			w.Expect(w.Get(d, Key(9)) == Noise(Key(i), 1000), "database %d holds another's row", i)
			if i > 0 {
				w.OK(d.Close(w.Ctx))
			}
		}
		usage := opened[0].Stats().Requests
		Pass(time.Hour)
		bill := monthly(opened[0].Stats().Requests.Sub(usage), time.Hour)
		w.Logf("%d databases take %.1f MiB when busy; an idle one takes %d KiB with its store, %d goroutines and $%.2f a month",
			n, float64(busy)/(1<<20), int(idle)/n>>10, goroutines/n, bill)
		w.Expect(testing.Short() || int(idle)/n <= 128<<10 && busy <= memory+int64(n)*128<<10, "they take too much memory")
		w.Expect(goroutines/n <= 10 && bill <= 0.40, "an idle database costs too much")
	})
}

func TestOneDatabaseCannotStarveTheOthers(t *testing.T) {
	Lengthy(t)
	flood := func(d *Writer) (stop func()) {
		ctx, cancel := context.WithCancel(d.World.Ctx)
		wait := Start(func() error {
			return Together(32, func(c int) error {
				for i := 0; ctx.Err() == nil; i++ {
					if c < 4 {
						_, _ = d.Write(ctx, Rows{Key(i*7919%500*4 + c): Noise("flood", 4<<10)}.Batch(), noWait)
					} else {
						_, _ = d.Get(ctx, []byte(Key(i*c%2000)))
					}
					time.Sleep(20 * time.Millisecond)
				}
				return nil
			})
		})
		return func() { cancel(); _ = wait() }
	}
	Variants(t, map[string]func(d *Writer){
		"by flooding":            func(*Writer) {},
		"when its uploads stall": func(d *Writer) { d.Link.Hold(Puts(Tables)) },
		"when its store hangs":   func(d *Writer) { d.Link.SetFaults(storetest.Faults{Hang: 1}) },
		"when its compaction hangs": func(d *Writer) {
			d.Link.Hold(Gets(Tables))
			Start(func() error { return d.Compact(d.World.Ctx, full) })
		},
	}, func(w *World, trouble func(d *Writer)) {
		o := sharing(w, db.Limits{Memory: 1 << 20, Requests: 16})
		bully, victim := w.Elsewhere().Process(o).Slowed(RoundTrip).Open(), w.Process(o).Slowed(RoundTrip).Open()
		bully.MustLoad(Numbered(2000, "v", 200))
		defer flood(bully)()
		Pass(time.Second)
		trouble(bully)
		Pass(time.Second)

		want := Rows{}
		for i := range 60 {
			want[Key(i%7)] = Noise(Key(i), 8<<10)
			w.TakesAtMost(4*RoundTrip, func() { victim.MustPut(Key(i%7), want[Key(i%7)]) })
			w.TakesAtMost(time.Second, victim.MustFlush)
		}
		w.TakesAtMost(time.Second, func() { w.Holds(victim, want) })
		for patience := w.Within(30 * time.Second); victim.Stats().Compactions == 0; Pass(time.Second) {
			w.Expect(patience.Err() == nil, "the victim never gets to compact")
		}
		w.Expect(victim.Stats().Stalls == 0, "%d of the victim's writes were held back", victim.Stats().Stalls)
	})
}
