package contract

import (
	"errors"
	"maps"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// TestGoesOn is the promise that trouble which passes ends no handle.
func TestGoesOn(t *testing.T) {
	variants(t, map[string]func() storetest.Faults{
		"the store restarts":        func() storetest.Faults { return storetest.Faults{Outage: true} },
		"the store is silent":       func() storetest.Faults { return storetest.Faults{Hang: 1} },
		"some requests are refused": func() storetest.Faults { return storetest.Faults{Refused: 0.3} },
		"every request is refused":  func() storetest.Faults { return storetest.Faults{Refused: 1} },
		"the store is full":         func() storetest.Faults { return storetest.Faults{Full: true} },
		"the link is thin":          func() storetest.Faults { return storetest.Faults{Link: storetest.NewLink(100_000)} },
	}, func(w *world, trouble func() storetest.Faults) {
		o := db.Options{MemtableSize: 64 << 10}
		d, r := w.process(o).slowed(roundTrip).open(), w.process(o).slowed(roundTrip).follow()
		standalone := w.process(o).slowed(roundTrip)
		stop := standalone.runCompactor()
		feed, err := r.Feed(w.ctx, 0)
		w.ok(err)
		defer feed.Close()

		want := numbered(300, "v", 2000)
		load := start(func() error {
			for _, k := range want.keys() {
				if err := d.tryPut(k, want[k]); err != nil {
					return err
				}
			}
			return nil
		})
		pass(2 * time.Second)
		everyone, faults := []*process{d.process, r.process, standalone}, trouble()
		for _, p := range everyone {
			p.link.SetFaults(faults)
		}
		pass(3 * time.Minute)
		for _, p := range everyone {
			p.slowed(roundTrip)
		}

		w.takesAtMost(time.Minute, func() { w.ok(load()) })
		w.ok(errors.Join(d.Err(), r.Err(), r.Sync(w.ctx)))
		w.holds(r, want)
		for _, k := range want.keys() {
			c, err := feed.Next(w.ctx)
			w.expect(err == nil && string(c.Changes[0].Key) == k, "the feed gave %v, %v in place of %s", c.Seq, err, k)
		}
		w.ok(stop())
	})
}

func onSmallDisk(t *testing.T, capacity int64, tell func(w *world)) {
	synctest.Test(t, func(t *testing.T) { tell(newWorld(t, storetest.WithCapacity(objstore.NewMemory(), capacity))) })
}

func TestOverwritesOnASmallDiskGoOn(t *testing.T) {
	for name, o := range map[string]db.Options{
		"with little memory": {Memory: 512 << 10}, "with more memory than disk": {}, "without upkeep of its own": {NoUpkeep: true},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallDisk(t, 4<<20, func(w *world) {
				d, want := w.open(o), rows{}
				if o.NoUpkeep {
					w.process(defaults).runCompactor()
				}
				for i := range 600 {
					r := rows{}
					for j := range 10 {
						r[key((i*10+j)%100)] = noise(key(i+j), 4000)
					}
					w.ok(failure(d.Write(w.within(time.Minute), r.batch(), nil)))
					maps.Copy(want, r)
				}
				w.holds(d.reopen(), want)
			})
		})
	}
}

func TestDeletesFreeADiskThatIsFullOfLiveRows(t *testing.T) {
	onSmallDisk(t, 4<<20, func(w *world) {
		d, want := w.open(db.Options{Memory: 1 << 20}), rows{}
		for i := 0; ; i++ {
			r := rows{key(i): noise(key(i), 20_000)}
			if _, err := d.Write(w.within(time.Minute), r.batch(), nil); err != nil {
				w.fails(err, objstore.ErrFull)
				w.expect(!errors.Is(err, db.ErrOutcomeUnknown) && i > 150, "write %d failed with %v", i, err)
				break
			}
			maps.Copy(want, r)
		}
		w.holds(w.follow(defaults), want)
		w.ok(d.DeleteRange(w.within(time.Second), between(key(0), key(100))))
		for i := range 50 {
			w.ok(d.Put(w.within(time.Minute), []byte(key(i)), []byte(want[key(i)])))
		}
	})
}

func TestFullStoreCanBeReadAndCollected(t *testing.T) {
	story(t, func(w *world) {
		d, want := w.open(tiny), numbered(500, "v", 200)
		d.load(want)
		d.compact(full)
		d.put("logged", "1")
		want["logged"] = "1"
		d.kill()
		pass(10 * time.Minute) // its pin lapses, and cannot be revoked by a write

		p := w.process(defaults)
		p.link.SetFaults(storetest.Faults{Full: true})
		var r *reader
		w.takesAtMost(time.Second, func() { r = p.follow() })
		w.holds(r, want)
		w.expect(!r.Pinned(), "the reader claims to have a pin")
		before := w.stored(anything)
		_, _ = p.tryCollect() // it cannot record what it has deleted
		w.expect(w.stored(anything) < before/2, "GC left %d of %d bytes", w.stored(anything), before)

		p.link.SetFaults(storetest.Faults{})
		pass(time.Minute)
		w.expect(r.Pinned(), "the reader has not taken a pin since")
	})
}

func TestWriterOpensOnADiskThatIsFullOfGarbage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := storetest.WithCapacity(objstore.NewMemory(), 1<<30)
		w := newWorld(t, disk)
		d, want := w.open(tiny), numbered(500, "v", 200)
		d.load(want)
		d.close()
		disk.SetCapacity(w.stored(anything))
		w.holds(w.open(tiny), want)
	})
}

func TestManyLargeWritesKeepToTheMemoryLimit(t *testing.T) {
	story(t, func(w *world) {
		const memory, size = 8 << 20, 256 << 10
		d, value := w.process(db.Options{Memory: memory, NoUpkeep: true}).slowed(roundTrip).open(), make([]byte, size)
		held := d.hold(puts(slots))
		var before, during runtime.MemStats
		runtime.ReadMemStats(&before)
		load := start(func() error { return together(300, func(i int) error { return d.Put(w.ctx, []byte(key(i)), value) }) })
		pass(time.Second)
		runtime.ReadMemStats(&during)
		w.expect(d.Stats().Memory <= memory*5/4, "writes hold %d bytes", d.Stats().Memory)
		w.expect(during.TotalAlloc-before.TotalAlloc < 300*size/2, "waiting writes were copied: %d bytes", during.TotalAlloc-before.TotalAlloc)

		// One that is larger than all the memory gets its turn among the others.
		huge := start(func() error { return d.Put(w.ctx, []byte("huge"), make([]byte, 2*memory)) })
		held.release()
		w.ok(errors.Join(load(), huge()))
	})
}

func TestOneWriteASecondToAName(t *testing.T) {
	load := func(d *writer, until time.Time) (batches int) {
		for ; time.Now().Before(until); batches++ {
			d.write(rows{key(batches * 7919 % 5000): noise("v", 4000)}, noWait)
			time.Sleep(4 * time.Millisecond)
		}
		return batches
	}
	o, rates := db.Options{Memory: 4 << 20, NoCompression: true}, map[time.Duration]int{}
	for _, gap := range []time.Duration{0, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, storetest.WithRewriteGap(objstore.NewMemory(), gap))
			var d *writer
			w.takesAtMost(3700*time.Millisecond, func() { d = w.process(o).slowed(roundTrip).open() })
			busy := start(func() error {
				rates[gap] = load(d, time.Now().Add(40*time.Second))
				return nil
			})
			for _, name := range []string{"a", "b", "c"} {
				pass(3300 * time.Millisecond)
				p := w.process(defaults).slowed(roundTrip)
				w.takesAtMost(7*time.Second, func() { w.ok(failure(db.CreateCheckpoint(w.ctx, w.url, name, 0, &p.Options))) })
			}
			w.ok(busy())
			w.Logf("with a gap of %v: %d batches, %d retries", gap, rates[gap], d.Stats().Requests.Retries)
		})
	}
	if rates[time.Second] < rates[0]*3/4 {
		t.Errorf("the limit slows a writer from %d batches to %d", rates[0], rates[time.Second])
	}
}

func TestOpenListsFewForeignObjects(t *testing.T) {
	story(t, func(w *world) {
		for i := range 10_000 {
			w.overwrite("photos/"+key(i), nil)
		}
		p := w.process(defaults)
		p.link.SetFaults(storetest.Faults{PageSize: 1000})
		listings := p.count(lists(anything))
		p.open().put("k", "v")
		w.expect(listings() <= 2, "Open made %d listings", listings())
	})
}
