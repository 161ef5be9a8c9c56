package contract

import (
	"errors"
	"maps"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// TestGoesOn is the promise that trouble which passes ends no handle.
func TestGoesOn(t *testing.T) {
	Variants(t, map[string]func() storetest.Faults{
		"the store restarts":        func() storetest.Faults { return storetest.Faults{Outage: true} },
		"the store is silent":       func() storetest.Faults { return storetest.Faults{Hang: 1} },
		"some requests are refused": func() storetest.Faults { return storetest.Faults{Refused: 0.3} },
		"every request is refused":  func() storetest.Faults { return storetest.Faults{Refused: 1} },
		"the store is full":         func() storetest.Faults { return storetest.Faults{Full: true} },
		"the link is thin":          func() storetest.Faults { return storetest.Faults{Link: storetest.NewLink(100_000)} },
	}, func(w *World, trouble func() storetest.Faults) {
		o := db.Options{MemtableSize: 64 << 10}
		d, r := w.Process(o).Slowed(RoundTrip).Open(), w.Process(o).Slowed(RoundTrip).Follow()
		standalone := w.Process(o).Slowed(RoundTrip)
		stop := runCompactor(standalone)
		feed, err := r.Feed(w.Ctx, 0)
		w.OK(err)
		defer feed.Close()

		want := Numbered(300, "v", 2000)
		load := Start(func() error {
			for _, k := range want.Keys() {
				if err := d.TryPut(k, want[k]); err != nil {
					return err
				}
			}
			return nil
		})
		Pass(2 * time.Second)
		everyone, faults := []*Process{d.Process, r.Process, standalone}, trouble()
		for _, p := range everyone {
			p.Link.SetFaults(faults)
		}
		Pass(3 * time.Minute)
		for _, p := range everyone {
			p.Slowed(RoundTrip)
		}

		w.TakesAtMost(time.Minute, func() { w.OK(load()) })
		w.OK(errors.Join(d.Err(), r.Err(), r.Sync(w.Ctx)))
		w.Holds(r, want)
		for _, k := range want.Keys() {
			c, err := feed.Next(w.Ctx)
			w.Expect(err == nil && string(c.Changes[0].Key) == k, "the feed gave %v, %v in place of %s", c.Seq, err, k)
		}
		w.OK(stop())
	})
}

func onSmallDisk(t *testing.T, capacity int64, tell func(w *World)) {
	synctest.Test(t, func(t *testing.T) { tell(NewWorld(t, storetest.WithCapacity(objstore.NewMemory(), capacity))) })
}

func TestOverwritesOnASmallDiskGoOn(t *testing.T) {
	for name, o := range map[string]db.Options{
		"with little memory": {Memory: 512 << 10}, "with more memory than disk": {}, "without upkeep of its own": {NoUpkeep: true},
	} {
		t.Run(name, func(t *testing.T) {
			onSmallDisk(t, 4<<20, func(w *World) {
				d, want := w.Open(o), Rows{}
				if o.NoUpkeep {
					runCompactor(w.Process(defaults))
				}
				for i := range 600 {
					r := Rows{}
					for j := range 10 {
						r[Key((i*10+j)%100)] = Noise(Key(i+j), 4000)
					}
					w.OK(Failure(d.Write(w.Within(time.Minute), r.Batch(), nil)))
					maps.Copy(want, r)
				}
				w.Holds(d.Reopen(), want)
			})
		})
	}
}

func TestDeletesFreeADiskThatIsFullOfLiveRows(t *testing.T) {
	onSmallDisk(t, 4<<20, func(w *World) {
		d, want := w.Open(db.Options{Memory: 1 << 20}), Rows{}
		for i := 0; ; i++ {
			r := Rows{Key(i): Noise(Key(i), 20_000)}
			if _, err := d.Write(w.Within(time.Minute), r.Batch(), nil); err != nil {
				w.Fails(err, objstore.ErrFull)
				w.Expect(!errors.Is(err, db.ErrOutcomeUnknown) && i > 150, "write %d failed with %v", i, err)
				break
			}
			maps.Copy(want, r)
		}
		w.Holds(w.Follow(defaults), want)
		w.OK(d.DeleteRange(w.Within(time.Second), Between(Key(0), Key(100))))
		for i := range 50 {
			w.OK(d.Put(w.Within(time.Minute), []byte(Key(i)), []byte(want[Key(i)])))
		}
	})
}

func TestFullStoreCanBeReadAndCollected(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(tiny), Numbered(500, "v", 200)
		d.MustLoad(want)
		d.MustCompact(full)
		d.MustPut("logged", "1")
		want["logged"] = "1"
		d.Kill()
		Pass(10 * time.Minute) // its pin lapses, and cannot be revoked by a write

		p := w.Process(defaults)
		p.Link.SetFaults(storetest.Faults{Full: true})
		var r *Reader
		w.TakesAtMost(time.Second, func() { r = p.Follow() })
		w.Holds(r, want)
		w.Expect(!r.Pinned(), "the reader claims to have a pin")
		before := w.Stored(Anything)
		_, _ = p.TryCollect() // it cannot record what it has deleted
		w.Expect(w.Stored(Anything) < before/2, "GC left %d of %d bytes", w.Stored(Anything), before)

		p.Link.SetFaults(storetest.Faults{})
		Pass(time.Minute)
		w.Expect(r.Pinned(), "the reader has not taken a pin since")
	})
}

func TestWriterOpensOnADiskThatIsFullOfGarbage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := storetest.WithCapacity(objstore.NewMemory(), 1<<30)
		w := NewWorld(t, disk)
		d, want := w.Open(tiny), Numbered(500, "v", 200)
		d.MustLoad(want)
		d.MustClose()
		disk.SetCapacity(w.Stored(Anything))
		w.Holds(w.Open(tiny), want)
	})
}

func TestManyLargeWritesKeepToTheMemoryLimit(t *testing.T) {
	Story(t, func(w *World) {
		const memory, size = 8 << 20, 256 << 10
		d, value := w.Process(db.Options{Memory: memory, NoUpkeep: true}).Slowed(RoundTrip).Open(), make([]byte, size)
		held := d.Link.Hold(Puts(Slots))
		var before, during runtime.MemStats
		runtime.ReadMemStats(&before)
		load := Start(func() error { return Together(300, func(i int) error { return d.Put(w.Ctx, []byte(Key(i)), value) }) })
		Pass(time.Second)
		runtime.ReadMemStats(&during)
		w.Expect(d.Stats().Memory <= memory*5/4, "writes hold %d bytes", d.Stats().Memory)
		w.Expect(during.TotalAlloc-before.TotalAlloc < 300*size/2, "waiting writes were copied: %d bytes", during.TotalAlloc-before.TotalAlloc)

		// One that is larger than all the memory gets its turn among the others.
		huge := Start(func() error { return d.Put(w.Ctx, []byte("huge"), make([]byte, 2*memory)) })
		held.Release()
		w.OK(errors.Join(load(), huge()))
	})
}

func TestOneWriteASecondToAName(t *testing.T) {
	load := func(d *Writer, until time.Time) (batches int) {
		for ; time.Now().Before(until); batches++ {
			d.MustWrite(Rows{Key(batches * 7919 % 5000): Noise("v", 4000)}, noWait)
			time.Sleep(4 * time.Millisecond)
		}
		return batches
	}
	o, rates := db.Options{Memory: 4 << 20, NoCompression: true}, map[time.Duration]int{}
	for _, gap := range []time.Duration{0, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			w := NewWorld(t, storetest.WithRewriteGap(objstore.NewMemory(), gap))
			var d *Writer
			w.TakesAtMost(3700*time.Millisecond, func() { d = w.Process(o).Slowed(RoundTrip).Open() })
			busy := Start(func() error {
				rates[gap] = load(d, time.Now().Add(40*time.Second))
				return nil
			})
			for _, name := range []string{"a", "b", "c"} {
				Pass(3300 * time.Millisecond)
				p := w.Process(defaults).Slowed(RoundTrip)
				w.TakesAtMost(7*time.Second, func() { w.OK(Failure(db.CreateCheckpoint(w.Ctx, w.URL, name, 0, &p.Options))) })
			}
			w.OK(busy())
			w.Logf("with a gap of %v: %d batches, %d retries", gap, rates[gap], d.Stats().Requests.Retries)
		})
	}
	if rates[time.Second] < rates[0]*3/4 {
		t.Errorf("the limit slows a writer from %d batches to %d", rates[0], rates[time.Second])
	}
}

func TestOpenListsFewForeignObjects(t *testing.T) {
	Story(t, func(w *World) {
		for i := range 10_000 {
			w.Overwrite("photos/"+Key(i), nil)
		}
		p := w.Process(defaults)
		p.Link.SetFaults(storetest.Faults{PageSize: 1000})
		listings := p.Link.Count(Lists(Anything))
		p.Open().MustPut("k", "v")
		w.Expect(listings() <= 2, "Open made %d listings", listings())
	})
}
