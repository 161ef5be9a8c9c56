package contract

import (
	"flag"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var rounds = flag.Int("rounds", 200, "how many lives TestShortLivesStayCheap runs")

// monthly returns the bill for a month at the pace of usage over span.
func monthly(usage objstore.Usage, span time.Duration) float64 {
	return usage.Dollars() * 30 * 24 / span.Hours()
}

func TestIdleDatabaseCostsNextToNothing(t *testing.T) {
	Lengthy(t)
	t.Parallel()
	Story(t, func(w *World) {
		d := w.Open(defaults)
		d.MustLoad(Rows{"a": "1"})
		type handle struct {
			*Process
			stats  func() db.Stats
			budget float64 // dollars a month
		}
		handles := []handle{{d.Process, d.Stats, 0.40}}
		for range 2 {
			r := w.Follow(defaults)
			handles = append(handles, handle{r.Process, r.Stats, 1.50})
		}
		Pass(time.Hour)
		var edits []func() int
		for _, h := range handles {
			edits = append(edits, h.Link.Count(func(e storetest.Event) bool { return Changes(Anything)(e) && !Puts(Pins)(e) }))
		}
		hour := func() (each []objstore.Usage) {
			for _, h := range handles {
				each = append(each, h.stats().Requests)
			}
			Pass(time.Hour)
			for i, h := range handles {
				each[i] = h.stats().Requests.Sub(each[i])
			}
			return each
		}
		second := hour()
		Pass(21 * time.Hour)
		for i, last := range hour() {
			bill := monthly(last, time.Hour)
			w.Logf("handle %d, in an hour: %d GETs, %d PUTs, %d LISTs; $%.2f a month", i, last.Get.Requests, last.Put.Requests, last.List.Requests, bill)
			w.Expect(edits[i]() == 0, "it wrote something other than its pin")
			w.Expect(last.Put.Requests <= 3*12+1 && last.List.Requests <= 5, "it renews or lists at the pace of its polls")
			w.Expect(bill <= handles[i].budget && bill <= 1.02*monthly(second[i], time.Hour), "the bill is too high, or grows")
		}
	})
}

// A life is what short lives cost, on average.
type life struct{ openTrips, readGets, requests, lists, objects float64 }

func TestShortLivesStayCheap(t *testing.T) {
	Lengthy(t)
	Variants(t, map[string]func(i int) (freezes bool){
		"closing":  func(int) bool { return false },
		"freezing": func(int) bool { return true },
		"both":     func(i int) bool { return i%3 == 0 },
	}, func(w *World, freezes func(int) bool) {
		n := max(*rounds/4, 25)
		// However many lives there are, the database outgrows its first table early on.
		memtable := int64(n) * 400
		var quarters [4]life
		var peak int64
		before := memoryInUse()
		for i := range 4 * n {
			// The process is not registered with the test, so that its memory can go.
			p, began := w.Process(db.Options{Memory: 8 << 20, MemtableSize: memtable, CacheRAM: 8 << 20}).Slowed(RoundTrip), time.Now()
			opened, err := db.Open(w.Ctx, w.URL, &p.Options)
			w.OK(err)
			d, q := &Writer{DB: opened, Process: p}, &quarters[i/n]
			q.openTrips += float64(time.Since(began)/RoundTrip) / float64(n)

			d.MustPut(Key(i), Noise(Key(i), 100))
			fetched := p.Link.Count(Gets(Tables))
			w.Expect(w.Get(d, Key(i/2)) == Noise(Key(i/2), 100), "life %d reads a wrong row", i)
			q.readGets += float64(fetched()) / float64(n)
			d.MustPut("last", Key(i))
			if i%n == n-1 {
				peak = max(peak, memoryInUse()-before)
				q.objects = float64(len(w.Objects(Anything)) - len(w.Objects(Slots)))
			}
			if freezes(i) {
				d.Kill()
			} else {
				d.MustClose()
			}
			q.requests += float64(p.Link.Requests()) / float64(n)
			q.lists += float64(p.Link.Requests(storetest.List)) / float64(n)
			time.Sleep(time.Second)
		}
		for i, q := range quarters {
			w.Logf("lives to %5d: Open %.1f round trips, %.2f GETs a read, %.1f requests and %.2f LISTs a life, %.0f objects besides the WAL",
				(i+1)*n, q.openTrips, q.readGets, q.requests, q.lists, q.objects)
		}
		w.Logf("%d objects in the WAL; at most %.1f MiB in use, with the store", len(w.Objects(Slots)), float64(peak)/(1<<20))
		early, late := quarters[0], quarters[3]
		w.Expect(late.openTrips <= 1.2*early.openTrips+1 && late.requests <= 1.2*early.requests+1 && late.lists <= 1.2*early.lists+0.2 &&
			late.readGets <= 3 && late.objects <= 100, "the cost of a life grows")
		w.Expect(peak <= 64<<20, "a life needs too much memory")
		w.Expect(len(w.Scan(w.Open(defaults), all)) == 4*n+1, "rows are missing")
	})
}

func TestShortLivesPayOffALargeDebtAPartAtATime(t *testing.T) {
	Story(t, func(w *World) {
		o := db.Options{MemtableSize: 64 << 10, NoUpkeep: true}
		d, want := w.Open(o), Rows{}
		for run := range 18 {
			some := Rows{}
			for i := range 100 {
				some[Key(100*i+run)] = Noise(Key(i), 400)
			}
			d.MustWrite(some, nil)
			d.MustFlush()
			want = want.With(some)
		}
		debt := d.Stats().CompactionDebt
		d.MustClose()

		o.NoUpkeep = false
		var last db.Stats
		for life := range 20 {
			d := w.Process(o).Slowed(RoundTrip).Open()
			d.MustPut("life", Key(life))
			last = d.Stats()
			d.MustClose()
			w.Expect(last.Runs <= 22 && last.CompactedBytes < debt/2, "life %d found %d runs, and merged %d bytes of %d", life, last.Runs, last.CompactedBytes, debt)
		}
		w.Expect(last.CompactionDebt < debt/4, "%d bytes of %d are still to be merged", last.CompactionDebt, debt)
		w.Same(w.Scan(w.Open(o), all), want.With(Rows{"life": Key(19)}))
	})
}
