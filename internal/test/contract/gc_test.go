package contract

import (
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// pinsMove is long enough for every live process to renew its pin, and for the pin
// of every dead one to lapse.
const pinsMove = 6 * time.Minute

var skews = map[string]time.Duration{"a day ahead": 24 * time.Hour, "a day behind": -24 * time.Hour}

// skewed returns a process whose clock is ahead of the store's by skew.
func (w *world) skewed(skew time.Duration) *process {
	p := w.process(defaults)
	p.link.SetFaults(storetest.Faults{Skew: -skew})
	return p
}

// survivors returns those of the objects that are still stored.
func (w *world) survivors(names []string) []string {
	stored := w.sizes(anything)
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { _, ok := stored[name]; return !ok })
}

func TestClockFreeGC(t *testing.T) {
	variants(t, skews, func(w *world, skew time.Duration) {
		d := w.open(uncached)
		version := func(label string) rows {
			r := numbered(300, label, 100)
			d.load(r)
			d.compact(full)
			return r
		}
		checkpointed := version("checkpointed")
		w.ok(failure(d.Checkpoint(w.ctx, "mark", 0)))
		cloned, clone := version("cloned"), *w
		clone.url = w.url + "/clone"
		w.ok(db.Clone(w.ctx, clone.url, db.Source{URL: w.url}, &d.Options))
		pinned := version("pinned")
		snapshot, err := w.follow(uncached).Snapshot(nil)
		w.ok(err)
		live := version("live")
		d.write(rows{"unpublished": "1"}, nil)
		swap := d.hold(puts(manifest))
		flushed := start(func() error { return d.Flush(w.ctx) })
		swap.await()

		for range 3 {
			w.ok(failure(w.skewed(skew).tryCollect()))
			pass(pinsMove)
		}

		swap.release()
		w.ok(flushed())
		w.holds(snapshot, pinned)
		w.holds(d.reopen(), live.with(rows{"unpublished": "1"}))
		w.holds(clone.open(uncached), cloned)
		checkpoint, err := db.OpenCheckpoint(w.ctx, w.url, "mark", &w.process(uncached).Options)
		w.ok(err)
		w.holds(checkpoint, checkpointed)
		w.ok(checkpoint.Close(w.ctx))
	})
}

func TestCheckpointsLifetimeRunsByTheStoresClock(t *testing.T) {
	variants(t, skews, func(w *world, skew time.Duration) {
		d, want := w.open(db.Options{Now: func() time.Time { return time.Now().Add(skew) }}), numbered(100, "v", 100)
		d.load(want)
		kept := w.objects(tables)
		w.ok(failure(d.Checkpoint(w.ctx, "hour", time.Hour)))
		d.compact(full)
		pass(59 * time.Minute)
		w.expect(slices.Equal(w.survivors(kept), kept), "GC took the checkpoint's tables early")
		pass(pinsMove)
		w.expect(len(w.survivors(kept)) == 0, "GC keeps the tables of an expired checkpoint")
	})
}

func TestSlowScanOutlivesCompactionAndGC(t *testing.T) {
	lengthy(t)
	variants(t, map[string]func(d *writer) (db.Readable, func()){
		"on the writer": func(d *writer) (db.Readable, func()) { return d, func() {} },
		"on a snapshot": func(d *writer) (db.Readable, func()) { s := d.snapshot(); return s, s.Close },
		"on a reader":   func(d *writer) (db.Readable, func()) { return d.w.follow(uncached), func() {} },
		"in a transaction": func(d *writer) (db.Readable, func()) {
			tx := d.begin(nil)
			return tx, func() { d.w.ok(tx.Rollback(d.w.ctx)) }
		},
	}, func(w *world, view func(d *writer) (db.Readable, func())) {
		d, old := w.open(uncached), numbered(1000, "old", 160)
		d.load(old)
		d.compact(full)
		w.collect()
		pass(pinsMove)
		w.collect()
		oldTables := w.objects(tables)
		w.expect(len(oldTables) >= 10, "only %d tables", len(oldTables))
		r, release := view(d)
		finish := w.begunScan(r)

		for _, label := range []string{"newer", "newest"} {
			d.load(numbered(1000, label, 160))
			d.compact(full)
			pass(pinsMove)
			w.expect(w.collect().Tables > 0, "the scan keeps later garbage too")
		}
		got, err := finish()
		w.ok(err)
		w.same(got, old)

		release()
		pass(pinsMove)
		w.collect()
		w.expect(len(w.survivors(oldTables)) == 0, "GC left %v", w.survivors(oldTables))
	})
}

func TestGCSparesTablesThatAreNotYetPublished(t *testing.T) {
	// A nil request lets GC finish before the tables are published.
	for when, pause := range map[string]request{
		"after GC":                    nil,
		"before GC lists":             lists(tables),
		"after GC lists":              lists(tables).replies(),
		"after GC reads the manifest": lists(pins),
		"before GC edits":             puts(manifest),
	} {
		t.Run("published "+when, func(t *testing.T) {
			variants(t, skews, func(w *world, skew time.Duration) {
				d, want := w.open(tiny), numbered(300, "new", 100)
				d.load(numbered(300, "old", 100))
				d.load(want)
				pass(pinsMove)

				standalone := w.process(tiny)
				uploads := standalone.count(puts(tables))
				result := standalone.hold(func(e storetest.Event) bool { return uploads() > 0 && puts(manifest)(e) })
				compacted := start(standalone.compactAll)
				result.await()
				d.put("last", "1")
				swap := d.hold(puts(manifest))
				flushed := start(func() error { return d.Flush(w.ctx) })
				swap.await()

				collector := w.skewed(skew)
				paused := collector.hold(func(e storetest.Event) bool { return pause != nil && pause(e) })
				collected := start(func() error { return failure(collector.tryCollect()) })
				if pause == nil {
					w.ok(collected())
				} else {
					paused.await()
				}
				result.release()
				swap.release()
				w.ok(errors.Join(compacted(), flushed()))
				paused.release()
				w.ok(collected())

				w.verify()
				w.holds(d.reopen(), want.with(rows{"last": "1"}))
			})
		})
	}
}

func TestUnreadablePinStopsGC(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(tiny)
		d.load(numbered(100, "old", 100))
		d.compact(full)
		pass(pinsMove)
		before := w.objects(anything)
		blind := w.process(defaults)
		blind.refuse(gets(pins), objstore.ErrDenied)
		w.fails(failure(blind.tryCollect()), objstore.ErrDenied)
		w.expect(slices.Equal(w.objects(anything), before), "GC deleted without reading the pins")
		w.expect(w.collect().Tables > 0, "there was nothing to delete")
	})
}

func TestGCTouchesOnlyItsOwnNames(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(tiny)
		d.load(numbered(100, "v", 100))
		table, slot, pin := w.objects(tables)[0], w.objects(slots)[0], w.objects(pins)[0]
		foreign := []string{"notes.txt", "MANIFEST.bak", table + ".bak", slot + "~", pin + ".txt", "photos/" + table}
		for _, name := range foreign {
			w.overwrite(name, []byte("somebody else's"))
		}
		d.compact(full)
		d.close()
		w.collect()
		w.expect(len(w.survivors([]string{table, slot})) == 0, "GC left its own garbage")
		w.expect(slices.Equal(w.survivors(foreign), foreign), "only %v are left", w.survivors(foreign))
	})
}

func TestSpaceComesBackByItself(t *testing.T) {
	lengthy(t)
	const n, small = 5000, 256 << 10
	everyTenth := func(i int) bool { return i%10 == 0 }
	type removal struct {
		stays  func(i int) bool
		expiry db.Expiry // of the rows that do not stay
		remove func(b *db.Batch, i int)
	}
	variants(t, map[string]removal{
		"after deletes": {stays: everyTenth, remove: func(b *db.Batch, i int) { b.Delete([]byte(key(i))) }},
		"after range deletes": {stays: func(i int) bool { return i%100 < 10 }, remove: func(b *db.Batch, i int) {
			if i%100 == 10 {
				b.DeleteRange(between(key(i), key(i+90)))
			}
		}},
		"after expiry": {stays: everyTenth, expiry: db.TTL(time.Hour), remove: func(*db.Batch, int) {}},
	}, func(w *world, c removal) {
		d, live := w.open(db.Options{MemtableSize: small}), rows{}
		var removals db.Batch
		for i := range n {
			var b db.Batch
			if value := noise(key(i), 400); c.stays(i) {
				b.Put([]byte(key(i)), []byte(value))
				live[key(i)] = value
			} else {
				b.PutExpiring([]byte(key(i)), []byte(value), c.expiry)
				c.remove(&removals, i)
			}
			w.ok(failure(d.Write(w.ctx, &b, noWait)))
		}
		pass(time.Hour - time.Minute)
		w.ok(failure(d.Write(w.ctx, &removals, nil)))
		pass(5 * time.Minute)

		ratio := float64(w.stored(anything)) / float64(len(live)*(len(key(0))+400))
		w.Logf("the store holds %.2f times the live data", ratio)
		w.expect(ratio <= 1.3, "that is too much")
		w.holds(d, live)
	})
}

func TestWhollyCoveredTablesAreDroppedUnread(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(tiny)
		w.ok(failure(d.Ingest(w.ctx, numbered(5000, "v", 200).sorted())))
		d = d.reopen()
		before := w.stored(tables)
		logged := d.Stats().Requests.Put.Bytes
		w.ok(d.DeleteRange(w.ctx, between(key(10), key(4990))))
		w.expect(d.Stats().Requests.Put.Bytes-logged < 1000, "the range delete wrote more than a small slot")
		d.close()

		standalone := w.process(tiny)
		read := standalone.count(gets(tables))
		w.ok(standalone.compactOnce())
		w.collect()
		w.expect(read() <= 10, "compaction made %d reads of tables", read())
		w.expect(w.stored(tables) < before/20, "%d bytes of %d are left", w.stored(tables), before)
		w.expect(len(w.scan(w.open(tiny), all)) == 20, "want the 20 rows outside the range")
	})
}

func TestForgottenSnapshotShowsInStats(t *testing.T) {
	story(t, func(w *world) {
		d, old := w.open(db.Options{CacheRAM: 1}), numbered(100, "old", 100)
		d.load(old)
		forgotten := d.snapshot()
		d.load(numbered(100, "new", 100))
		d.compact(full)
		pass(time.Hour)
		s := d.Stats()
		w.expect(s.Snapshots == 1 && s.OldestSnapshot >= time.Hour && s.GarbageBytes > 10_000, "got %+v", s)
		w.holds(forgotten, old)

		forgotten.Close()
		pass(pinsMove)
		s = d.Stats()
		w.expect(s.Snapshots == 0 && s.OldestSnapshot == 0 && s.GarbageBytes == 0, "got %+v", s)
	})
}

func TestManyCheckpointsKeepOnlyTheirOwnWAL(t *testing.T) {
	lengthy(t)
	const checkpoints = 300
	story(t, func(w *world) {
		d := w.open(defaults)
		for i := range checkpoints {
			d.put("k", key(i))
			w.ok(failure(d.Checkpoint(w.ctx, key(i), 0)))
			d.flush()
		}
		for i := range 50 {
			d.load(rows{"k": key(i)})
		}
		pass(pinsMove)
		w.expect(len(w.objects(slots)) == checkpoints, "%d slots are kept", len(w.objects(slots)))
	})
}

func TestLongestLeaseDoesNotLapse(t *testing.T) {
	story(t, func(w *world) {
		w.open(db.Options{Lease: math.MaxInt64})
		w.expect(w.collect().Pins == 0, "GC revoked the pin")
	})
}

func TestDetachHoldsItsPinForTheGivenLease(t *testing.T) {
	story(t, func(w *world) {
		d, clone := w.open(tiny), *w
		d.load(rows{"a": "1"})
		clone.url += "/clone"
		w.ok(db.Clone(w.ctx, clone.url, db.Source{URL: w.url}, &d.Options))
		doomed := w.process(db.Options{Lease: time.Second})
		doomed.dieAt(puts(tables))
		w.fails(db.Detach(w.ctx, clone.url, &doomed.Options), storetest.ErrKilled)
		pass(3 * time.Second)
		w.expect(clone.collect().Pins == 1, "the pin has not lapsed")
	})
}
