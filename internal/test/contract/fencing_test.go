package contract

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// withAndWithoutWAL are the two ways in which a write becomes durable.
var withAndWithoutWAL = map[string]db.Options{"with a WAL": {}, "without a WAL": {NoWAL: true}}

// keepWriting puts new keys from several clients until each has failed once. Its
// result waits for that, and returns the acknowledged rows.
func keepWriting(d *Writer, clients int, prefix string) (acknowledged func() Rows) {
	each := make([]Rows, clients)
	wait := Start(func() error {
		return Together(clients, func(c int) error {
			each[c] = Rows{}
			for i := 0; ; i++ {
				k := fmt.Sprintf("%s/%d/%d", prefix, c, i)
				if err := d.TryPut(k, Noise(k, 100)); err != nil {
					return err
				}
				each[c][k] = Noise(k, 100)
			}
		})
	})
	return func() Rows {
		_ = wait()
		acked := Rows{}
		for _, r := range each {
			acked = acked.With(r)
		}
		return acked
	}
}

// includes demands that r shows at least the rows in want.
func includes(w *World, r db.Readable, want Rows) {
	w.Helper()
	got := w.Scan(r, all)
	w.Same(got, got.With(want))
}

func TestFenced(t *testing.T) {
	t.Run("a busy writer acknowledges only what its successor sees", func(t *testing.T) {
		Variants(t, withAndWithoutWAL, func(w *World, o db.Options) {
			old := w.Process(o).Slowed(RoundTrip).Open()
			acknowledged := keepWriting(old, 8, "old")
			Pass(time.Second)
			successor := w.Process(o).Slowed(RoundTrip).Open()
			acked := acknowledged()
			w.Expect(len(acked) > 0, "the old writer wrote nothing")
			includes(w, successor, acked)
			w.Fails(old.Err(), db.ErrFenced)
		})
	})
	t.Run("an idle writer finds out within its poll interval", func(t *testing.T) {
		Variants(t, withAndWithoutWAL, func(w *World, o db.Options) {
			old := w.Open(o)
			old.MustPut("a", "1")
			snapshot, tx := old.MustSnapshot(), old.MustBegin(nil)
			w.Open(o).MustPut("a", "2")
			w.TakesAtMost(5*time.Second, func() { <-old.Done() })

			w.Fails(old.Err(), db.ErrFenced)
			for _, r := range []db.Readable{old, snapshot, tx} {
				w.Fails(Failure(r.Get(w.Ctx, []byte("a"))), db.ErrFenced)
				w.Fails(Failure(TryScan(w.Ctx, r, all, false)), db.ErrFenced)
			}
			w.Fails(old.TryPut("a", "3"), db.ErrFenced)
			old.MustClose()
			w.Holds(w.Open(o), Rows{"a": "2"})
		})
	})
	t.Run("Sync finds out at once", func(t *testing.T) {
		Story(t, func(w *World) {
			old := w.Open(defaults)
			w.Open(defaults)
			w.Fails(old.Sync(w.Ctx), db.ErrFenced)
		})
	})
}

func TestReplacedWriterThatWakesAfterGCCannotAcknowledge(t *testing.T) {
	Variants(t, map[string]bool{"its WAL is unflushed": false, "its WAL is flushed": true}, func(w *World, flushed bool) {
		a := w.Open(tiny)
		a.MustPut("a", "1")
		if flushed {
			a.MustFlush()
		}
		a.Link.Hold(Gets(Manifest))
		a.Link.Freeze()

		b := w.Open(tiny)
		b.MustPut("b", "2")
		b.MustClose()
		w.Collect()
		w.Open(tiny).Reopen().MustClose()
		Pass(time.Hour)
		w.Collect()

		a.Link.Thaw()
		w.Fails(a.TryPut("c", "3"), db.ErrFenced)
		w.Fails(a.TryPut("d", "4"), db.ErrFenced)
		w.Holds(w.Open(tiny), Rows{"a": "1", "b": "2"})
	})
}

func TestTakeoverRacesTheOldWritersFlushAndGC(t *testing.T) {
	type race struct {
		held       Request
		thirdOpens bool
	}
	Variants(t, map[string]race{
		"at the seal":                      {held: Puts(Slots)},
		"at the seal, with a third opener": {held: Puts(Slots), thirdOpens: true},
		"at the listing":                   {held: Lists(Slots).Replies()},
	}, func(w *World, c race) {
		a, acked := w.Open(tiny), Rows{"k0": "0"}
		a.MustPut("k0", "0")
		newcomer := w.Process(tiny)
		held := newcomer.Link.Strand(c.held)
		var b *Writer
		opened := Start(func() (err error) { b, err = newcomer.TryOpen(); return err })
		held.Await()
		renewals := newcomer.Link.Hold(Puts(Pins))

		for _, k := range []string{"k1", "k2", "k3"} {
			a.MustPut(k, "1")
			acked[k] = "1"
		}
		a.MustFlush()
		Pass(6 * time.Minute) // every pin has moved or lapsed
		w.Collect()
		w.Expect(len(w.Objects(Slots)) == 0, "GC left %v", w.Objects(Slots))
		earlier := []*Writer{a}
		if c.thirdOpens {
			third := w.Open(tiny)
			third.MustPut("k4", "1")
			acked["k4"], earlier = "1", append(earlier, third)
		}
		renewals.Release()
		held.Release()
		w.OK(opened())

		for i := range 10 {
			for _, d := range earlier {
				w.Fails(d.TryPut(Key(i), "late"), db.ErrFenced)
			}
		}
		w.Holds(b, acked)
		w.Holds(b.Reopen(), acked)
	})
}

func TestOpenersThatRaceLeaveOneWriter(t *testing.T) {
	Variants(t, map[string]bool{"to create": false, "to take over": true}, func(w *World, exists bool) {
		if exists {
			w.Open(defaults)
		}
		opened, acked := make([]*Writer, 8), make([]bool, 8)
		w.OK(Together(len(opened), func(i int) (err error) {
			p := w.Process(defaults)
			p.Link.SetFaults(storetest.Faults{Latency: time.Duration(i) * time.Millisecond, Delay: RoundTrip})
			if opened[i], err = p.TryOpen(); err == nil {
				err = opened[i].TryPut(Key(i), "1")
			}
			acked[i] = err == nil
			if errors.Is(err, db.ErrFenced) {
				return nil
			}
			return err
		}))
		want, alive := Rows{}, 0
		for i, d := range opened {
			if acked[i] {
				want[Key(i)] = "1"
			}
			if d != nil && d.Sync(w.Ctx) == nil {
				alive++
			}
		}
		w.Expect(alive == 1, "%d writers are alive", alive)
		includes(w, w.Open(defaults), want)
	})
}

func TestSlowNewcomerOutrunsAFastWriter(t *testing.T) {
	Lengthy(t)
	const slow, rounds = 250 * time.Millisecond, 120
	Variants(t, map[string]db.Options{
		"with a WAL":    {MemtableSize: 4 << 10, MaxPutsPerSecond: 200},
		"without a WAL": {MemtableSize: 4 << 10, NoWAL: true},
	}, func(w *World, o db.Options) {
		fast := w.Process(o).Slowed(5 * time.Millisecond).Open()
		acknowledged := keepWriting(fast, 4, "fast")
		Pass(time.Second)
		var newcomer *Writer
		began := time.Now()
		w.TakesAtMost(rounds*slow, func() { newcomer = w.Process(tiny).Slowed(slow).Open() })
		w.Logf("the takeover took %d round trips", time.Since(began)/slow)
		includes(w, newcomer, acknowledged())
	})
}

func TestOldGenerationCannotFenceANewOne(t *testing.T) {
	Story(t, func(w *World) {
		current := w.Open(db.Options{Generation: 7})
		for _, generation := range []uint64{0, 6} {
			w.Fails(Failure(w.Process(db.Options{Generation: generation}).TryOpen()), db.ErrFenced, "generation")
		}
		current.MustPut("a", "1")
		current.MustClose()
		w.Fails(Failure(w.Process(db.Options{Generation: 6}).TryOpen()), db.ErrFenced)
		w.Holds(w.Open(db.Options{Generation: 7}), Rows{"a": "1"})
	})
}

func TestLiveWriterIsRefusedUntilItsLeaseEnds(t *testing.T) {
	Story(t, func(w *World) {
		polite := db.Options{RefuseLiveWriter: true, Lease: time.Minute}
		first := w.Open(polite)
		for range 5 {
			w.Fails(Failure(w.Process(polite).TryOpen()), db.ErrConflict, "live writer")
			first.MustPut("a", "1")
			Pass(time.Minute)
		}
		first.Kill()
		live, ok := errors.AsType[*db.LiveWriterError](Failure(w.Process(polite).TryOpen()))
		w.Expect(ok && time.Until(live.LeaseEnds) <= time.Minute+2*time.Second, "got %v", live)
		Pass(time.Until(live.LeaseEnds) + 2*time.Second)
		w.Holds(w.Open(polite).Reopen(), Rows{"a": "1"})
	})
}

func TestRefusedOpenLeavesTheWriterAlone(t *testing.T) {
	Variants(t, map[string]db.Options{
		"another merge operator": {MergeOperator: db.Append()},
		"another WAL store":      {WALStore: "mem://"},
		"a malformed key":        {Keyring: &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": {1}}}},
	}, func(w *World, o db.Options) {
		d := w.Open(db.Options{MergeOperator: db.Int64Add()})
		d.MustPut("a", "1")
		w.Fails(Failure(w.Process(o).TryOpen()), db.ErrInvalid)
		d.MustPut("b", "2")
		w.OK(d.Sync(w.Ctx))
	})
}

func TestNextWritersClockIsBehind(t *testing.T) {
	Variants(t, map[string]time.Duration{"the store's clock is right": 0, "the store's clock was fast too": time.Hour}, func(w *World, skew time.Duration) {
		var offset atomic.Int64
		o := tiny
		o.Now = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
		offset.Store(int64(time.Hour))
		fast := w.Process(o)
		fast.Link.SetFaults(storetest.Faults{Skew: skew})
		a := fast.Open()
		a.MustPut("k", "1")
		w.OK(a.PutExpiring(w.Ctx, []byte("t"), []byte("brief"), db.TTL(time.Second)))
		Pass(2 * time.Second)
		w.Lacks(a, "t")
		a.MustPut("last", "1")
		a.Kill()

		offset.Store(0)
		want := Rows{"k": "2", "last": "1"}
		w.TakesAtMost(5*time.Second, func() {
			b := w.Open(o)
			for range 3 {
				b.MustPut("k", "2")
				w.Holds(b, want)
				offset.Add(-int64(time.Minute))
			}
			b.MustCompact(full)
			w.Holds(b, want)
			w.Holds(b.Reopen(), want)
		})
	})
}
