package contract

import (
	"flag"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var rounds = flag.Int("rounds", 200, "how many lives TestShortLivesStayCheap runs")

// monthly returns the bill for a month at the pace of usage over span.
func monthly(usage objstore.Usage, span time.Duration) float64 {
	return usage.Dollars() * 30 * 24 / span.Hours()
}

func TestIdleDatabaseCostsNextToNothing(t *testing.T) {
	lengthy(t)
	t.Parallel()
	story(t, func(w *world) {
		d := w.open(defaults)
		d.load(rows{"a": "1"})
		type handle struct {
			*process
			stats  func() db.Stats
			budget float64 // dollars a month
		}
		handles := []handle{{d.process, d.Stats, 0.40}}
		for range 3 {
			r := w.follow(defaults)
			handles = append(handles, handle{r.process, r.Stats, 1.50})
		}
		pass(time.Hour)
		var edits []func() int
		for _, h := range handles {
			edits = append(edits, h.count(func(e storetest.Event) bool { return changes(anything)(e) && !puts(pins)(e) }))
		}
		hour := func() (each []objstore.Usage) {
			for _, h := range handles {
				each = append(each, h.stats().Requests)
			}
			pass(time.Hour)
			for i, h := range handles {
				each[i] = h.stats().Requests.Sub(each[i])
			}
			return each
		}
		second := hour()
		pass(21 * time.Hour)
		for i, last := range hour() {
			bill := monthly(last, time.Hour)
			w.Logf("handle %d, in an hour: %d GETs, %d PUTs, %d LISTs; $%.2f a month", i, last.Get.Requests, last.Put.Requests, last.List.Requests, bill)
			w.expect(edits[i]() == 0, "it wrote something other than its pin")
			w.expect(last.Put.Requests <= 3*12+1 && last.List.Requests <= 5, "it renews or lists at the pace of its polls")
			w.expect(bill <= handles[i].budget && bill <= 1.02*monthly(second[i], time.Hour), "the bill is too high, or grows")
		}
	})
}

// A life is what short lives cost, on average.
type life struct{ openTrips, readGets, requests, lists, objects float64 }

func TestShortLivesStayCheap(t *testing.T) {
	lengthy(t)
	variants(t, map[string]func(i int) (freezes bool){
		"closing":  func(int) bool { return false },
		"freezing": func(int) bool { return true },
		"both":     func(i int) bool { return i%3 == 0 },
	}, func(w *world, freezes func(int) bool) {
		n := max(*rounds/4, 25)
		// However many lives there are, the database outgrows its first table early on.
		memtable := int64(n) * 400
		var quarters [4]life
		var peak int64
		before := memoryInUse()
		for i := range 4 * n {
			// The process is not registered with the test, so that its memory can go.
			p, began := w.process(db.Options{Memory: 8 << 20, MemtableSize: memtable, CacheRAM: 8 << 20}).slowed(roundTrip), time.Now()
			opened, err := db.Open(w.ctx, w.url, &p.Options)
			w.ok(err)
			d, q := &writer{opened, p}, &quarters[i/n]
			q.openTrips += float64(time.Since(began)/roundTrip) / float64(n)

			d.put(key(i), noise(key(i), 100))
			fetched := p.count(gets(tables))
			w.expect(w.get(d, key(i/2)) == noise(key(i/2), 100), "life %d reads a wrong row", i)
			q.readGets += float64(fetched()) / float64(n)
			d.put("last", key(i))
			if i%n == n-1 {
				peak = max(peak, memoryInUse()-before)
				q.objects = float64(len(w.objects(anything)) - len(w.objects(slots)))
			}
			if freezes(i) {
				d.kill()
			} else {
				d.close()
			}
			q.requests += float64(p.link.Requests()) / float64(n)
			q.lists += float64(p.link.Requests(storetest.List)) / float64(n)
			time.Sleep(time.Second)
		}
		for i, q := range quarters {
			w.Logf("lives to %5d: Open %.1f round trips, %.2f GETs a read, %.1f requests and %.2f LISTs a life, %.0f objects besides the WAL",
				(i+1)*n, q.openTrips, q.readGets, q.requests, q.lists, q.objects)
		}
		w.Logf("%d objects in the WAL; at most %.1f MiB in use, with the store", len(w.objects(slots)), float64(peak)/(1<<20))
		early, late := quarters[0], quarters[3]
		w.expect(late.openTrips <= 1.2*early.openTrips+1 && late.requests <= 1.2*early.requests+1 && late.lists <= 1.2*early.lists+0.2 &&
			late.readGets <= 3 && late.objects <= 100, "the cost of a life grows")
		w.expect(peak <= 64<<20, "a life needs too much memory")
		w.expect(len(w.scan(w.open(defaults), all)) == 4*n+1, "rows are missing")
	})
}

func TestShortLivesPayOffALargeDebtAPartAtATime(t *testing.T) {
	story(t, func(w *world) {
		o := db.Options{MemtableSize: 64 << 10, NoUpkeep: true}
		d, want := w.open(o), rows{}
		for run := range 18 {
			some := rows{}
			for i := range 100 {
				some[key(100*i+run)] = noise(key(i), 400)
			}
			d.write(some, nil)
			d.flush()
			want = want.with(some)
		}
		debt := d.Stats().CompactionDebt
		d.close()

		o.NoUpkeep = false
		var last db.Stats
		for life := range 20 {
			d := w.process(o).slowed(roundTrip).open()
			d.put("life", key(life))
			last = d.Stats()
			d.close()
			w.expect(last.Runs <= 22 && last.CompactedBytes < debt/2, "life %d found %d runs, and merged %d bytes of %d", life, last.Runs, last.CompactedBytes, debt)
		}
		w.expect(last.CompactionDebt < debt/4, "%d bytes of %d are still to be merged", last.CompactionDebt, debt)
		w.same(w.scan(w.open(o), all), want.with(rows{"life": key(19)}))
	})
}
