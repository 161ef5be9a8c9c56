package contract

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// withAndWithoutWAL are the two ways in which a write becomes durable.
var withAndWithoutWAL = map[string]db.Options{"with a WAL": {}, "without a WAL": {NoWAL: true}}

// keepWriting puts new keys from several clients until each has failed once. Its
// result waits for that, and returns the acknowledged rows.
func (d *writer) keepWriting(clients int, prefix string) (acknowledged func() rows) {
	each := make([]rows, clients)
	wait := start(func() error {
		return together(clients, func(c int) error {
			each[c] = rows{}
			for i := 0; ; i++ {
				k := fmt.Sprintf("%s/%d/%d", prefix, c, i)
				if err := d.tryPut(k, noise(k, 100)); err != nil {
					return err
				}
				each[c][k] = noise(k, 100)
			}
		})
	})
	return func() rows {
		_ = wait()
		acked := rows{}
		for _, r := range each {
			acked = acked.with(r)
		}
		return acked
	}
}

// includes demands that r shows at least the rows in want.
func (w *world) includes(r db.Readable, want rows) {
	w.Helper()
	got := w.scan(r, all)
	w.same(got, got.with(want))
}

func TestFenced(t *testing.T) {
	t.Run("a busy writer acknowledges only what its successor sees", func(t *testing.T) {
		variants(t, withAndWithoutWAL, func(w *world, o db.Options) {
			old := w.process(o).slowed(roundTrip).open()
			acknowledged := old.keepWriting(8, "old")
			pass(time.Second)
			successor := w.process(o).slowed(roundTrip).open()
			acked := acknowledged()
			w.expect(len(acked) > 0, "the old writer wrote nothing")
			w.includes(successor, acked)
			w.fails(old.Err(), db.ErrFenced)
		})
	})
	t.Run("an idle writer finds out within its poll interval", func(t *testing.T) {
		variants(t, withAndWithoutWAL, func(w *world, o db.Options) {
			old := w.open(o)
			old.put("a", "1")
			snapshot, tx := old.snapshot(), old.begin(nil)
			w.open(o).put("a", "2")
			w.takesAtMost(5*time.Second, func() { <-old.Done() })

			w.fails(old.Err(), db.ErrFenced)
			for _, r := range []db.Readable{old, snapshot, tx} {
				w.fails(failure(r.Get(w.ctx, []byte("a"))), db.ErrFenced)
				w.fails(failure(tryScan(w.ctx, r, all, false)), db.ErrFenced)
			}
			w.fails(old.tryPut("a", "3"), db.ErrFenced)
			old.close()
			w.holds(w.open(o), rows{"a": "2"})
		})
	})
	t.Run("Sync finds out at once", func(t *testing.T) {
		story(t, func(w *world) {
			old := w.open(defaults)
			w.open(defaults)
			w.fails(old.Sync(w.ctx), db.ErrFenced)
		})
	})
}

func TestReplacedWriterThatWakesAfterGCCannotAcknowledge(t *testing.T) {
	variants(t, map[string]bool{"its WAL is unflushed": false, "its WAL is flushed": true}, func(w *world, flushed bool) {
		a := w.open(tiny)
		a.put("a", "1")
		if flushed {
			a.flush()
		}
		a.hold(gets(manifest))
		a.link.Freeze()

		b := w.open(tiny)
		b.put("b", "2")
		b.close()
		w.collect()
		w.open(tiny).reopen().close()
		pass(time.Hour)
		w.collect()

		a.link.Thaw()
		w.fails(a.tryPut("c", "3"), db.ErrFenced)
		w.fails(a.tryPut("d", "4"), db.ErrFenced)
		w.holds(w.open(tiny), rows{"a": "1", "b": "2"})
	})
}

func TestTakeoverRacesTheOldWritersFlushAndGC(t *testing.T) {
	type race struct {
		held       request
		thirdOpens bool
	}
	variants(t, map[string]race{
		"at the seal":                      {held: puts(slots)},
		"at the seal, with a third opener": {held: puts(slots), thirdOpens: true},
		"at the listing":                   {held: lists(slots).replies()},
	}, func(w *world, c race) {
		a, acked := w.open(tiny), rows{"k0": "0"}
		a.put("k0", "0")
		newcomer := w.process(tiny)
		held := newcomer.strand(c.held)
		var b *writer
		opened := start(func() (err error) { b, err = newcomer.tryOpen(); return err })
		held.await()
		renewals := newcomer.hold(puts(pins))

		for _, k := range []string{"k1", "k2", "k3"} {
			a.put(k, "1")
			acked[k] = "1"
		}
		a.flush()
		pass(6 * time.Minute) // every pin has moved or lapsed
		w.collect()
		w.expect(len(w.objects(slots)) == 0, "GC left %v", w.objects(slots))
		earlier := []*writer{a}
		if c.thirdOpens {
			third := w.open(tiny)
			third.put("k4", "1")
			acked["k4"], earlier = "1", append(earlier, third)
		}
		renewals.release()
		held.release()
		w.ok(opened())

		for i := range 10 {
			for _, d := range earlier {
				w.fails(d.tryPut(key(i), "late"), db.ErrFenced)
			}
		}
		w.holds(b, acked)
		w.holds(b.reopen(), acked)
	})
}

func TestOpenersThatRaceLeaveOneWriter(t *testing.T) {
	variants(t, map[string]bool{"to create": false, "to take over": true}, func(w *world, exists bool) {
		if exists {
			w.open(defaults)
		}
		opened, acked := make([]*writer, 8), make([]bool, 8)
		w.ok(together(len(opened), func(i int) (err error) {
			p := w.process(defaults)
			p.link.SetFaults(storetest.Faults{Latency: time.Duration(i) * time.Millisecond, Delay: roundTrip})
			if opened[i], err = p.tryOpen(); err == nil {
				err = opened[i].tryPut(key(i), "1")
			}
			acked[i] = err == nil
			if errors.Is(err, db.ErrFenced) {
				return nil
			}
			return err
		}))
		want, alive := rows{}, 0
		for i, d := range opened {
			if acked[i] {
				want[key(i)] = "1"
			}
			if d != nil && d.Sync(w.ctx) == nil {
				alive++
			}
		}
		w.expect(alive == 1, "%d writers are alive", alive)
		w.includes(w.open(defaults), want)
	})
}

func TestSlowNewcomerOutrunsAFastWriter(t *testing.T) {
	lengthy(t)
	const slow, rounds = 250 * time.Millisecond, 120
	variants(t, map[string]db.Options{
		"with a WAL":    {MemtableSize: 4 << 10, MaxPutsPerSecond: 200},
		"without a WAL": {MemtableSize: 4 << 10, NoWAL: true},
	}, func(w *world, o db.Options) {
		fast := w.process(o).slowed(5 * time.Millisecond).open()
		acknowledged := fast.keepWriting(4, "fast")
		pass(time.Second)
		var newcomer *writer
		began := time.Now()
		w.takesAtMost(rounds*slow, func() { newcomer = w.process(tiny).slowed(slow).open() })
		w.Logf("the takeover took %d round trips", time.Since(began)/slow)
		w.includes(newcomer, acknowledged())
	})
}

func TestOldGenerationCannotFenceANewOne(t *testing.T) {
	story(t, func(w *world) {
		current := w.open(db.Options{Generation: 7})
		for _, generation := range []uint64{0, 6} {
			w.fails(failure(w.process(db.Options{Generation: generation}).tryOpen()), db.ErrFenced, "generation")
		}
		current.put("a", "1")
		current.close()
		w.fails(failure(w.process(db.Options{Generation: 6}).tryOpen()), db.ErrFenced)
		w.holds(w.open(db.Options{Generation: 7}), rows{"a": "1"})
	})
}

func TestLiveWriterIsRefusedUntilItsLeaseEnds(t *testing.T) {
	story(t, func(w *world) {
		polite := db.Options{RefuseLiveWriter: true, Lease: time.Minute}
		first := w.open(polite)
		for range 5 {
			w.fails(failure(w.process(polite).tryOpen()), db.ErrConflict, "live writer")
			first.put("a", "1")
			pass(time.Minute)
		}
		first.kill()
		live, ok := errors.AsType[*db.LiveWriterError](failure(w.process(polite).tryOpen()))
		w.expect(ok && time.Until(live.LeaseEnds) <= time.Minute+2*time.Second, "got %v", live)
		pass(time.Until(live.LeaseEnds) + 2*time.Second)
		w.holds(w.open(polite).reopen(), rows{"a": "1"})
	})
}

func TestRefusedOpenLeavesTheWriterAlone(t *testing.T) {
	variants(t, map[string]db.Options{
		"another merge operator": {MergeOperator: db.Append()},
		"another WAL store":      {WALStore: "mem://"},
		"a malformed key":        {Keyring: &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": {1}}}},
	}, func(w *world, o db.Options) {
		d := w.open(db.Options{MergeOperator: db.Int64Add()})
		d.put("a", "1")
		w.fails(failure(w.process(o).tryOpen()), db.ErrInvalid)
		d.put("b", "2")
		w.ok(d.Sync(w.ctx))
	})
}

func TestNextWritersClockIsBehind(t *testing.T) {
	variants(t, map[string]time.Duration{"the store's clock is right": 0, "the store's clock was fast too": time.Hour}, func(w *world, skew time.Duration) {
		var offset atomic.Int64
		o := tiny
		o.Now = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
		offset.Store(int64(time.Hour))
		fast := w.process(o)
		fast.link.SetFaults(storetest.Faults{Skew: skew})
		a := fast.open()
		a.put("k", "1")
		w.ok(a.PutExpiring(w.ctx, []byte("t"), []byte("brief"), db.TTL(time.Second)))
		pass(2 * time.Second)
		w.lacks(a, "t")
		a.put("last", "1")
		a.kill()

		offset.Store(0)
		want := rows{"k": "2", "last": "1"}
		w.takesAtMost(5*time.Second, func() {
			b := w.open(o)
			for range 3 {
				b.put("k", "2")
				w.holds(b, want)
				offset.Add(-int64(time.Minute))
			}
			b.compact(full)
			w.holds(b, want)
			w.holds(b.reopen(), want)
		})
	})
}
