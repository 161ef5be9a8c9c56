package contract

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestLargeValuesArePutOnce(t *testing.T) {
	for _, waits := range []bool{true, false} {
		Story(t, func(w *World) {
			const keys = 120
			draw, bytes := rand.New(rand.NewPCG(1, 2)), []byte(Noise("bytes", 2*document))
			d := w.Process(db.Options{MemtableSize: 2 << 20}).Slowed(RoundTrip).Open()
			var written, live int64
			for range 3 {
				order := draw.Perm(keys)
				w.OK(Together(4, func(client int) error {
					for _, i := range order[client*keys/4:][:keys/4] {
						var b db.Batch
						b.Put([]byte(Key(i)), bytes[:document+i*800])
						if _, err := d.Write(w.Ctx, &b, &db.WriteOptions{NoWait: !waits}); err != nil {
							return err
						}
					}
					return nil
				}))
				live = keys*document + 800*keys*(keys-1)/2
				written += live
			}
			Pass(10 * time.Minute)
			put, stored := float64(d.Stats().Requests.Put.Bytes)/float64(written), float64(w.Stored(Anything))/float64(live)
			w.Logf("%.3f bytes PUT for each written, and %.3f stored for each live", put, stored)
			w.Expect(put <= 1.3 && stored <= 1.3, "that is too much")
			w.Verify()
		})
	}
}

func TestUploadStandsInTheWayOfNoSmallWrite(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(manual), Rows{"small": "row", "large": Noise("large", document)}
		upload := d.Link.Hold(Puts(Values))
		large := Start(func() error { return d.TryPut("large", want["large"]) })
		upload.Await()
		w.OK(d.Put(w.Within(time.Second), []byte("small"), []byte("row")))
		w.Lacks(d, "large")
		upload.Release()
		w.OK(large())
		d.Kill()
		w.Holds(w.Open(manual), want)
	})
}

func TestWritesAfterALargeOneThatDidNotWaitAreNotDurableBeforeIt(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(manual).Holding(Puts(Values)).Open()
		d.MustWrite(Rows{"large": Noise("large", document)}, noWait)
		w.Get(d, "large")
		w.Fails(d.Put(w.Within(time.Second), []byte("small"), []byte("row")), db.ErrOutcomeUnknown)
		d.Kill()
		w.Holds(w.Open(manual), Rows{})
	})
}

func TestValuesThatOnlyTheWALNamesOutliveTheirWriter(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(manual), Rows{"a": Noise("a", document)}
		d.MustPut("a", want["a"])
		w.OK(Failure(d.Checkpoint(w.Ctx, "mark", 0)))
		d.Kill()
		w.Process(manual).Holding(Puts(Tables)).Open().Kill()
		Pass(time.Hour)
		w.Collect()
		object := w.Objects(Values)[0]
		w.Damage(object)
		blames(w, Failure(w.Process(manual).TryFollow()), object)
		blames(w, Failure(w.Process(manual).TryVerify()), object)
		w.Damage(object)

		d = w.Open(manual)
		w.Holds(d, want)
		w.OK(d.Delete(w.Ctx, []byte("a")))
		d.MustCompact(full)
		d.MustClose()
		w.Collect()
		w.Verify()
		o := w.Process(manual).Options
		r, err := db.OpenCheckpoint(w.Ctx, w.URL, "mark", &o)
		w.OK(err)
		w.Holds(r, want)
		w.OK(r.Close(w.Ctx))
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URL, "mark", &o))
		w.Collect()
		w.SameList(w.Objects(Values))
	})
}

func TestRetainedWALKeepsValuesThatWereOverwritten(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Retention: time.Hour})
		var want []string
		for i := range 3 {
			want = append(want, Noise(fmt.Sprint(i), document))
			d.MustPut("k", want[i])
		}
		w.OK(d.Delete(w.Ctx, []byte("k")))
		Pass(30 * time.Minute)
		w.Collect()
		feed, err := d.Feed(w.Ctx, 0)
		w.OK(err)
		for i := range want {
			c, err := feed.Next(w.Ctx)
			w.Expect(err == nil && string(c.Changes[0].Value) == want[i], "write %d is wrong in the feed: %v", i, err)
		}
		feed.Close()
		Pass(45 * time.Minute)
		w.SameList(w.Objects(Values))
	})
}

func TestValuesOfAFailedTransactionAreCollected(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(manual)
		tx := d.MustBegin(nil)
		w.Lacks(tx, "k")
		w.OK(tx.Put([]byte("k"), []byte(Noise("k", document))))
		d.MustPut("k", "first")
		w.Fails(Failure(tx.Commit(w.Ctx)), db.ErrConflict)
		Pass(time.Minute)
		w.Collect()
		w.SameList(w.Objects(Values))
		w.Holds(d, Rows{"k": "first"})
	})
}

func TestConcurrentLargeValuesShareTheirRequests(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Process(defaults).Slowed(RoundTrip).Open(), Numbered(100, "v", document)
		uploads, keys := d.Link.Count(Puts(Values)), want.Keys()
		w.OK(Together(len(keys), func(i int) error { return d.TryPut(keys[i], want[keys[i]]) }))
		d.MustFlush()
		w.Expect(uploads() <= 3, "%d values took %d PUTs", len(keys), uploads())
		w.Holds(w.Follow(defaults), want)
	})
}

func TestIdleWriterLetsGoOfTheValuesOfItsLastFlush(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{NoWAL: true, DefaultTTL: time.Minute})
		d.MustPut("k", Noise("k", document))
		Pass(2 * time.Minute)
		d.MustCompact(full)
		Pass(10 * time.Minute)
		w.SameList(w.Objects(Values))
	})
}

func TestLargeValuesKeepToTheCapOnPuts(t *testing.T) {
	Variants(t, map[string]int{"one writer": 1, "many": 8}, func(w *World, writers int) {
		const perSecond, seconds = 4, 20
		d, value := w.Process(db.Options{MaxPutsPerSecond: perSecond}).Slowed(RoundTrip).Open(), Noise("v", document)
		slots, values, end := d.Link.Count(Puts(Slots)), d.Link.Count(Puts(Values)), time.Now().Add(seconds*time.Second)
		w.OK(Together(writers, func(i int) (err error) {
			for err == nil && time.Now().Before(end) {
				err = d.TryPut(Key(i), value)
			}
			return err
		}))
		w.Expect(slots()+values() <= perSecond*(seconds+2) && slots() >= perSecond*seconds/3, "%d PUTs of slots, and %d of values", slots(), values())
	})
}
