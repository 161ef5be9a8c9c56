package contract

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// pinsMove is long enough for every live process to renew its pin, and for the pin
// of every dead one to lapse.
const pinsMove = 6 * time.Minute

var skews = map[string]time.Duration{"a day ahead": 24 * time.Hour, "a day behind": -24 * time.Hour}

// skewed returns a process whose clock is ahead of the store's by skew.
func skewed(w *World, skew time.Duration) *Process {
	p := w.Process(defaults)
	p.Link.SetFaults(storetest.Faults{Skew: -skew})
	return p
}

// survivors returns those of the objects that are still stored.
func survivors(w *World, names []string) []string {
	stored := w.Sizes(Anything)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, ok := stored[name]; return !ok })
}

func TestClockFreeGC(t *testing.T) {
	Variants(t, skews, func(w *World, skew time.Duration) {
		d := w.Open(uncached)
		version := func(label string) Rows {
			r := Numbered(300, label, 100)
			d.MustLoad(r)
			d.MustCompact(full)
			return r
		}
		checkpointed := version("checkpointed")
		w.OK(Failure(d.Checkpoint(w.Ctx, "mark", 0)))
		cloned, clone := version("cloned"), *w
		clone.URL = w.URL + "/clone"
		w.OK(db.Clone(w.Ctx, clone.URL, db.Source{URL: w.URL}, &d.Options))
		pinned := version("pinned")
		snapshot, err := w.Follow(uncached).Snapshot(nil)
		w.OK(err)
		live := version("live")
		d.MustWrite(Rows{"unpublished": "1"}, nil)
		swap := d.Link.Hold(Puts(Manifest))
		flushed := Start(func() error { return d.Flush(w.Ctx) })
		swap.Await()

		for range 3 {
			w.OK(Failure(skewed(w, skew).TryCollect()))
			Pass(pinsMove)
		}

		swap.Release()
		w.OK(flushed())
		w.Holds(snapshot, pinned)
		w.Holds(d.Reopen(), live.With(Rows{"unpublished": "1"}))
		w.Holds(clone.Open(uncached), cloned)
		checkpoint, err := db.OpenCheckpoint(w.Ctx, w.URL, "mark", &w.Process(uncached).Options)
		w.OK(err)
		w.Holds(checkpoint, checkpointed)
		w.OK(checkpoint.Close(w.Ctx))
	})
}

func TestCheckpointsLifetimeRunsByTheStoresClock(t *testing.T) {
	Variants(t, skews, func(w *World, skew time.Duration) {
		d, want := w.Open(db.Options{Now: func() time.Time { return time.Now().Add(skew) }}), Numbered(100, "v", 100)
		d.MustLoad(want)
		kept := w.Objects(Tables)
		w.OK(Failure(d.Checkpoint(w.Ctx, "hour", time.Hour)))
		d.MustCompact(full)
		Pass(59 * time.Minute)
		w.Expect(slices.Equal(survivors(w, kept), kept), "GC took the checkpoint's tables early")
		Pass(pinsMove)
		w.Expect(len(survivors(w, kept)) == 0, "GC keeps the tables of an expired checkpoint")
	})
}

func TestSlowScanOutlivesCompactionAndGC(t *testing.T) {
	Lengthy(t)
	Variants(t, map[string]func(d *Writer) (db.Readable, func()){
		"on the writer": func(d *Writer) (db.Readable, func()) { return d, func() {} },
		"on a snapshot": func(d *Writer) (db.Readable, func()) { s := d.MustSnapshot(); return s, s.Close },
		"on a reader":   func(d *Writer) (db.Readable, func()) { return d.World.Follow(uncached), func() {} },
		"in a transaction": func(d *Writer) (db.Readable, func()) {
			tx := d.MustBegin(nil)
			return tx, func() { d.World.OK(tx.Rollback(d.World.Ctx)) }
		},
	}, func(w *World, view func(d *Writer) (db.Readable, func())) {
		d, old := w.Open(uncached), Numbered(1000, "old", 160)
		d.MustLoad(old)
		d.MustCompact(full)
		w.Collect()
		Pass(pinsMove)
		w.Collect()
		oldTables := w.Objects(Tables)
		w.Expect(len(oldTables) >= 10, "only %d tables", len(oldTables))
		r, release := view(d)
		finish := w.BegunScan(r)

		for _, label := range []string{"newer", "newest"} {
			d.MustLoad(Numbered(1000, label, 160))
			d.MustCompact(full)
			Pass(pinsMove)
			w.Expect(w.Collect().Tables > 0, "the scan keeps later garbage too")
		}
		got, err := finish()
		w.OK(err)
		w.Same(got, old)

		release()
		Pass(pinsMove)
		w.Collect()
		w.Expect(len(survivors(w, oldTables)) == 0, "GC left %v", survivors(w, oldTables))
	})
}

func TestGCSparesTablesThatAreNotYetPublished(t *testing.T) {
	// A nil request lets GC finish before the tables are published.
	for when, pause := range map[string]Request{
		"after GC":                    nil,
		"before GC lists":             Lists(Tables),
		"after GC lists":              Lists(Tables).Replies(),
		"after GC reads the manifest": Lists(Pins),
		"before GC edits":             Puts(Manifest),
	} {
		t.Run("published "+when, func(t *testing.T) {
			Variants(t, skews, func(w *World, skew time.Duration) {
				d, want := w.Open(tiny), Numbered(300, "new", 100)
				d.MustLoad(Numbered(300, "old", 100))
				d.MustLoad(want)
				Pass(pinsMove)

				standalone := w.Process(tiny)
				uploads := standalone.Link.Count(Puts(Tables))
				result := standalone.Link.Hold(func(e storetest.Event) bool { return uploads() > 0 && Puts(Manifest)(e) })
				compacted := Start(standalone.CompactAll)
				result.Await()
				d.MustPut("last", "1")
				swap := d.Link.Hold(Puts(Manifest))
				flushed := Start(func() error { return d.Flush(w.Ctx) })
				swap.Await()

				collector := skewed(w, skew)
				paused := collector.Link.Hold(func(e storetest.Event) bool { return pause != nil && pause(e) })
				collected := Start(func() error { return Failure(collector.TryCollect()) })
				if pause == nil {
					w.OK(collected())
				} else {
					paused.Await()
				}
				result.Release()
				swap.Release()
				w.OK(errors.Join(compacted(), flushed()))
				paused.Release()
				w.OK(collected())

				w.Verify()
				w.Holds(d.Reopen(), want.With(Rows{"last": "1"}))
			})
		})
	}
}

func TestUnreadablePinStopsGC(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(tiny)
		d.MustLoad(Numbered(100, "old", 100))
		d.MustCompact(full)
		Pass(pinsMove)
		before := w.Objects(Anything)
		blind := w.Process(defaults)
		blind.Link.Refuse(Gets(Pins), objstore.ErrDenied)
		w.Fails(Failure(blind.TryCollect()), objstore.ErrDenied)
		w.Expect(slices.Equal(w.Objects(Anything), before), "GC deleted without reading the pins")
		w.Expect(w.Collect().Tables > 0, "there was nothing to delete")
	})
}

func TestGCTouchesOnlyItsOwnNames(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(tiny)
		d.MustLoad(Numbered(100, "v", 100))
		table, slot, pin := w.Objects(Tables)[0], w.Objects(Slots)[0], w.Objects(Pins)[0]
		foreign := []string{"notes.txt", "MANIFEST.bak", table + ".bak", slot + "~", pin + ".txt", "photos/" + table}
		for _, name := range foreign {
			w.Overwrite(name, []byte("somebody else's"))
		}
		d.MustCompact(full)
		d.MustClose()
		w.Collect()
		w.Expect(len(survivors(w, []string{table, slot})) == 0, "GC left its own garbage")
		w.Expect(slices.Equal(survivors(w, foreign), foreign), "only %v are left", survivors(w, foreign))
	})
}

func TestSpaceComesBackByItself(t *testing.T) {
	Lengthy(t)
	const n, small = 5000, 256 << 10
	everyTenth := func(i int) bool { return i%10 == 0 }
	type removal struct {
		stays  func(i int) bool
		expiry db.Expiry // of the rows that do not stay
		remove func(b *db.Batch, i int)
	}
	Variants(t, map[string]removal{
		"after deletes": {stays: everyTenth, remove: func(b *db.Batch, i int) { b.Delete([]byte(Key(i))) }},
		"after range deletes": {stays: func(i int) bool { return i%100 < 10 }, remove: func(b *db.Batch, i int) {
			if i%100 == 10 {
				b.DeleteRange(Between(Key(i), Key(i+90)))
			}
		}},
		"after expiry": {stays: everyTenth, expiry: db.TTL(time.Hour), remove: func(*db.Batch, int) {}},
	}, func(w *World, c removal) {
		d, live := w.Open(db.Options{MemtableSize: small}), Rows{}
		var removals db.Batch
		for i := range n {
			var b db.Batch
			if value := Noise(Key(i), 400); c.stays(i) {
				b.Put([]byte(Key(i)), []byte(value))
				live[Key(i)] = value
			} else {
				b.PutExpiring([]byte(Key(i)), []byte(value), c.expiry)
				c.remove(&removals, i)
			}
			w.OK(Failure(d.Write(w.Ctx, &b, noWait)))
		}
		Pass(time.Hour - time.Minute)
		w.OK(Failure(d.Write(w.Ctx, &removals, nil)))
		Pass(5 * time.Minute)

		ratio := float64(w.Stored(Anything)) / float64(len(live)*(len(Key(0))+400))
		w.Logf("the store holds %.2f times the live data", ratio)
		w.Expect(ratio <= 1.3, "that is too much")
		w.Holds(d, live)
	})
}

func TestWhollyCoveredTablesAreDroppedUnread(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(tiny)
		w.OK(Failure(d.Ingest(w.Ctx, Numbered(5000, "v", 200).Sorted())))
		d = d.Reopen()
		before := w.Stored(Tables)
		logged := d.Stats().Requests.Put.Bytes
		w.OK(d.DeleteRange(w.Ctx, Between(Key(10), Key(4990))))
		w.Expect(d.Stats().Requests.Put.Bytes-logged < 1000, "the range delete wrote more than a small slot")
		d.MustClose()

		standalone := w.Process(tiny)
		read := standalone.Link.Count(Gets(Tables))
		w.OK(standalone.CompactOnce())
		w.Collect()
		w.Expect(read() <= 10, "compaction made %d reads of tables", read())
		w.Expect(w.Stored(Tables) < before/20, "%d bytes of %d are left", w.Stored(Tables), before)
		w.Expect(len(w.Scan(w.Open(tiny), all)) == 20, "want the 20 rows outside the range")
	})
}

func TestForgottenSnapshotShowsInStats(t *testing.T) {
	Story(t, func(w *World) {
		d, old := w.Open(db.Options{CacheRAM: 1}), Numbered(100, "old", 100)
		d.MustLoad(old)
		forgotten := d.MustSnapshot()
		d.MustLoad(Numbered(100, "new", 100))
		d.MustCompact(full)
		Pass(time.Hour)
		s := d.Stats()
		w.Expect(s.Snapshots == 1 && s.OldestSnapshot >= time.Hour && s.GarbageBytes > 10_000, "got %+v", s)
		w.Holds(forgotten, old)

		forgotten.Close()
		Pass(pinsMove)
		s = d.Stats()
		w.Expect(s.Snapshots == 0 && s.OldestSnapshot == 0 && s.GarbageBytes == 0, "got %+v", s)
	})
}

func TestManyCheckpointsKeepOnlyTheirOwnWAL(t *testing.T) {
	Lengthy(t)
	const checkpoints = 300
	Story(t, func(w *World) {
		d := w.Open(defaults)
		for i := range checkpoints {
			d.MustPut("k", Key(i))
			w.OK(Failure(d.Checkpoint(w.Ctx, Key(i), 0)))
			d.MustFlush()
		}
		for i := range 50 {
			d.MustLoad(Rows{"k": Key(i)})
		}
		Pass(pinsMove)
		w.Expect(len(w.Objects(Slots)) == checkpoints, "%d slots are kept", len(w.Objects(Slots)))
	})
}

func TestLongestLeaseDoesNotLapse(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(db.Options{Lease: math.MaxInt64})
		w.Expect(w.Collect().Pins == 0, "GC revoked the pin")
	})
}

func TestDetachHoldsItsPinForTheGivenLease(t *testing.T) {
	Story(t, func(w *World) {
		d, clone := w.Open(tiny), *w
		d.MustLoad(Rows{"a": "1"})
		clone.URL += "/clone"
		w.OK(db.Clone(w.Ctx, clone.URL, db.Source{URL: w.URL}, &d.Options))
		doomed := w.Process(db.Options{Lease: time.Second})
		doomed.Link.DieAt(Puts(Tables))
		w.Fails(db.Detach(w.Ctx, clone.URL, &doomed.Options), storetest.ErrKilled)
		Pass(3 * time.Second)
		w.Expect(clone.Collect().Pins == 1, "the pin has not lapsed")
	})
}
