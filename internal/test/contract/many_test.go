package contract

import (
	"context"
	"flag"
	"runtime"
	"testing"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var databases = flag.Int("databases", 100, "how many databases TestManySmallDatabasesShareOneBudget opens")

// sharing returns the options of databases that share one budget and one cache.
func (w *world) sharing(limits db.Limits) db.Options {
	w.Helper()
	budget, err := db.NewBudget(limits)
	w.ok(err)
	return db.Options{Budget: budget, Cache: w.newCache(cache.Options{RAM: 16 << 20})}
}

// direct is a remote store that keeps no trace, which would count as memory.
type direct struct{ objstore.Store }

func (s direct) Traits() objstore.Traits { return objstore.Traits{URL: s.Store.Traits().URL} }

func TestManySmallDatabasesShareOneBudget(t *testing.T) {
	const memory = 32 << 20
	story(t, func(w *world) {
		o, opened := w.sharing(db.Limits{Memory: memory}), make([]*db.DB, scaled(*databases))
		before, goroutines := memoryInUse(), runtime.NumGoroutine()
		for i := range opened {
			d, err := db.OpenStore(w.ctx, direct{objstore.NewMemory()}, &o)
			w.ok(err)
			w.Cleanup(func() { w.ok(d.Close(context.Background())) })
			opened[i] = d
		}
		for round := range 10 {
			w.ok(together(len(opened), func(i int) error {
				return failure(opened[i].Write(w.ctx, rows{key(round): noise(key(i), 1000)}.batch(), nil))
			}))
			var held int64
			for _, d := range opened {
				held += d.Stats().Memory
			}
			w.expect(held <= memory, "writes hold %d bytes", held)
		}
		busy := memoryInUse() - before

		pass(time.Minute)
		n := len(opened)
		idle, goroutines := memoryInUse()-before, runtime.NumGoroutine()-goroutines
		for i, d := range opened {
			w.expect(w.get(d, key(9)) == noise(key(i), 1000), "database %d holds another's row", i)
			if i > 0 {
				w.ok(d.Close(w.ctx))
			}
		}
		usage := opened[0].Stats().Requests
		pass(time.Hour)
		bill := monthly(opened[0].Stats().Requests.Sub(usage), time.Hour)
		w.Logf("%d databases take %.1f MiB when busy; an idle one takes %d KiB with its store, %d goroutines and $%.2f a month",
			n, float64(busy)/(1<<20), int(idle)/n>>10, goroutines/n, bill)
		w.expect(testing.Short() || int(idle)/n <= 128<<10 && busy <= memory+int64(n)*128<<10, "they take too much memory")
		w.expect(goroutines/n <= 10 && bill <= 0.40, "an idle database costs too much")
	})
}

func TestOneDatabaseCannotStarveTheOthers(t *testing.T) {
	lengthy(t)
	flood := func(d *writer) (stop func()) {
		ctx, cancel := context.WithCancel(d.w.ctx)
		wait := start(func() error {
			return together(32, func(c int) error {
				for i := 0; ctx.Err() == nil; i++ {
					if c < 4 {
						_, _ = d.Write(ctx, rows{key(i*7919%500*4 + c): noise("flood", 4<<10)}.batch(), noWait)
					} else {
						_, _ = d.Get(ctx, []byte(key(i*c%2000)))
					}
					time.Sleep(20 * time.Millisecond)
				}
				return nil
			})
		})
		return func() { cancel(); _ = wait() }
	}
	variants(t, map[string]func(d *writer){
		"by flooding":            func(*writer) {},
		"when its uploads stall": func(d *writer) { d.hold(puts(tables)) },
		"when its store hangs":   func(d *writer) { d.link.SetFaults(storetest.Faults{Hang: 1}) },
		"when its compaction hangs": func(d *writer) {
			d.hold(gets(tables))
			start(func() error { return d.Compact(d.w.ctx, full) })
		},
	}, func(w *world, trouble func(d *writer)) {
		o := w.sharing(db.Limits{Memory: 1 << 20, Requests: 16})
		bully, victim := w.elsewhere().process(o).slowed(roundTrip).open(), w.process(o).slowed(roundTrip).open()
		bully.load(numbered(2000, "v", 200))
		defer flood(bully)()
		pass(time.Second)
		trouble(bully)
		pass(time.Second)

		want := rows{}
		for i := range 60 {
			want[key(i%7)] = noise(key(i), 8<<10)
			w.takesAtMost(4*roundTrip, func() { victim.put(key(i%7), want[key(i%7)]) })
			w.takesAtMost(time.Second, victim.flush)
		}
		w.takesAtMost(time.Second, func() { w.holds(victim, want) })
		for patience := w.within(30 * time.Second); victim.Stats().Compactions == 0; pass(time.Second) {
			w.expect(patience.Err() == nil, "the victim never gets to compact")
		}
		w.expect(victim.Stats().Stalls == 0, "%d of the victim's writes were held back", victim.Stats().Stalls)
	})
}
