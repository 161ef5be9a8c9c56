package contract

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// TestHistoryStoresFourBytesForEachWritten overwrites 2.25 times the data, evenly, in memtables of
// a 128th of it. An hour of the benchmark's balanced workload has those proportions, but
// overwrites fewer rows.
func TestHistoryStoresFourBytesForEachWritten(t *testing.T) {
	Lengthy(t)
	Story(t, func(w *World) {
		const rows, size, perFlush = 20_000, 400, 160
		o := db.Options{Retention: -1, MemtableSize: 128 << 10}
		d := w.Open(o)
		d.MustLoad(Numbered(rows, "", size))
		d.MustCompact(nil)
		d.MustClose()
		w.Collect()
		data, random, written := w.Stored(Anything), rand.New(rand.NewPCG(1, 2)), 0
		o.Retention = 24 * time.Hour
		d = w.Open(o)
		var moments []db.Moment
		for i := range rows * 9 / 4 / perFlush {
			some := Rows{}
			for range perFlush {
				k := Key(random.IntN(rows))
				some[k] = Noise(fmt.Sprint(i, k), size)
			}
			written += len(some) * (len(Key(0)) + size)
			moments = append(moments, db.AtSeq(d.MustWrite(some, nil)))
			d.MustFlush()
			Pass(5 * time.Second)
		}
		w.Collect()
		ratio := float64(w.Stored(Anything)-data) / float64(written)
		t.Logf("%.2f bytes for each byte written", ratio)
		w.Expect(ratio <= 4, "that is too many")

		p := w.Process(db.Options{}).Slowed(RoundTrip)
		for i := 0; i < len(moments); i += 37 {
			w.TakesAtMost(time.Second, func() {
				r, err := openAt(p, moments[i])
				w.OK(err)
				w.OK(r.Close(w.Ctx))
			})
		}
	})
}

func TestAnyMomentOfAQuietDatabaseTakesTwoSeconds(t *testing.T) {
	Story(t, func(root *World) {
		w := root.Named("db")
		d := w.Open(db.Options{Retention: 24 * time.Hour})
		for i := range 700 {
			d.MustPut(Key(i), "v")
			if i%50 == 49 {
				d = d.Reopen()
			}
		}
		d.MustClose()
		d = w.Process(db.Options{}).Slowed(RoundTrip).Open()
		for seq := db.Seq(1); seq <= 700; seq += 99 {
			w.TakesAtMost(2*time.Second, func() {
				r, err := openAt(d.Process, db.AtSeq(seq))
				w.OK(err)
				w.OK(r.Close(w.Ctx))
			})
			w.TakesAtMost(2*time.Second, func() {
				w.OK(db.Clone(w.Ctx, root.URLOf(fmt.Sprint(seq)), db.Source{URL: w.URL, At: db.AtSeq(seq)}, &d.Options))
			})
			w.TakesAtMost(2*time.Second, func() { mustRestore(d, db.AtSeq(seq), db.Everything()) })
			w.Expect(len(w.Scan(d, db.Range{})) == int(seq), "the restore to write %d has other rows", seq)
		}
	})
}

func TestDurablePutMakesNoMoreRequestsWithHistory(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Retention: 24 * time.Hour})
		requests := d.Link.Count(func(e storetest.Event) bool { return !e.After })
		for i := range 100 {
			d.MustPut(Key(i), "v")
		}
		w.Expect(requests() == 100, "100 puts made %d requests", requests())
	})
}

// TestLongHistoryCostsWhatAShortOneDoes fills each retention with the same ingests, and then measures.
func TestLongHistoryCostsWhatAShortOneDoes(t *testing.T) {
	Lengthy(t)
	type cost struct{ open, root, upkeep int }
	measure := func(retention time.Duration) (c cost) {
		Story(t, func(w *World) {
			const pace = 20 * time.Minute
			w.Ctx = context.WithoutCancel(w.Ctx)
			d := w.Open(db.Options{Retention: retention, PollInterval: time.Hour, Lease: 24 * time.Hour, MaxStaleness: 24 * time.Hour})
			work := func(span time.Duration) {
				for i := range int(span / pace) {
					d.MustPut(Key(i%7), "put")
					w.OK(Failure(d.Ingest(w.Ctx, Rows{Key(i % 5): "ingested"}.Sorted())))
					Pass(pace)
				}
			}
			work(retention + retention/8)
			var upkeep atomic.Int64
			d.Link.At(func(e storetest.Event) bool { return !e.After }, func() { upkeep.Add(1) })
			work(48 * time.Hour)
			c.upkeep, c.root = int(upkeep.Load()), len(w.Read(Manifest))
			window, err := db.History(w.Ctx, w.URL, &d.Options)
			w.OK(err)
			w.Expect(window.To.Sub(window.From) >= retention, "the window is only %+v", window)
			r, err := openAt(d.Process, db.AtTime(time.Now().Add(-retention)))
			w.OK(err)
			w.Expect(len(w.Scan(r, db.Range{})) == 7, "the oldest moment has lost rows")
			w.OK(r.Close(w.Ctx))
			d.MustClose()

			p := w.Process(db.Options{})
			requests := p.Link.Count(func(e storetest.Event) bool { return !e.After })
			p.Open()
			c.open = requests()
		})
		t.Logf("%v: Open makes %d requests, the root has %d bytes, and two days take %d requests", retention, c.open, c.root, c.upkeep)
		return c
	}
	short, long := measure(time.Hour), measure(35*24*time.Hour)
	if long.open > short.open || long.upkeep > short.upkeep*11/10 || long.root > 12<<10 { // the root fills and empties as chapters are archived
		t.Errorf("35 days cost %+v, and an hour %+v", long, short)
	}
}
