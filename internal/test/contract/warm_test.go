package contract

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// Each block holds one row, so that the first get of a row is a miss. One row in three is hot.
const storedRows, hotRows = 7500, 2500

var hotOptions = db.Options{BlockSize: 256, NoUpkeep: true, MergeOperator: db.Append()}

func hotKey(i int) string { return "row" + Key(3*i) }

func loadRows(w *World, o db.Options) (*Writer, Rows) { return loadRowsOf(w, o, 300) }

func loadRowsOf(w *World, o db.Options, size int) (*Writer, Rows) {
	rows, d := Rows{}, w.Open(o)
	for i := range storedRows {
		rows["row"+Key(i)] = Noise(Key(i), size)
	}
	w.OK(Failure(d.Ingest(w.Ctx, rows.Sorted())))
	return d, rows
}

// readHot gets the hot rows from first to end-1, and demands what rows has for them.
func readHot(w *World, r db.Readable, rows Rows, first, end int) {
	w.Helper()
	for i := first; i < end; i++ {
		if want, ok := rows[hotKey(i)]; ok {
			w.Expect(w.Get(r, hotKey(i)) == want, "%s is wrong", hotKey(i))
		} else {
			w.Lacks(r, hotKey(i))
		}
	}
}

// leaveHotList runs a reader that reads every hot row, and lives long enough to say so.
func leaveHotList(w *World, o db.Options, rows Rows) {
	r := w.Follow(o)
	readHot(w, r, rows, 0, hotRows)
	Pass(90 * time.Second)
	w.OK(r.Close(w.Ctx))
	w.Expect(len(w.Objects(HotList)) == 1, "no hot list was stored")
}

// startAndRead has a new reader miss 1,100 times and wait. It returns the requests for tables
// during the wait, and those that the other hot rows then need.
func startAndRead(w *World, o db.Options, rows Rows) (bulk, later int) {
	r := w.Follow(o)
	readHot(w, r, rows, 0, 1100)
	gets := r.Link.Count(Gets(Tables))
	Pass(11 * time.Second)
	bulk = gets()
	readHot(w, r, rows, 1100, hotRows)
	w.OK(r.Close(w.Ctx))
	return bulk, gets() - bulk
}

func TestANewProcessStartsWarm(t *testing.T) {
	Variants(t, map[string]*db.Keyring{"in clear": nil, "encrypted": keyring("one")}, func(w *World, keys *db.Keyring) {
		o := hotOptions
		o.Keyring = keys
		d, rows := loadRows(w, o)
		leaveHotList(w, o, rows)
		w.Expect(bytes.Contains(w.Read(w.Objects(HotList)[0]), []byte("rowk")) == (keys == nil), "keys must show only in clear")
		w.OK(d.Compact(w.Ctx, nil))
		w.Collect()
		w.OK(Failure(d.TryVerify()))

		bulk, later := startAndRead(w, o, rows)
		w.Expect(bulk > 0 && bulk <= 5 && later == 0, "%d requests in bulk, and then %d misses", bulk, later)

		w.OK(d.Close(w.Ctx))
		w.OK(db.Destroy(w.Ctx, w.URL, &d.Options))
		w.SameList(w.Objects(HotList))
	})
}

func TestRestoredRowsAreCurrent(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		b := new(db.Batch)
		b.Put([]byte(hotKey(1200)), []byte("new"))
		b.Put([]byte(hotKey(1201)), []byte(Noise("large", 200<<10)))
		b.Merge([]byte(hotKey(1202)), []byte("more"))
		b.Delete([]byte(hotKey(1203)))
		b.DeleteRange(Between(hotKey(1204), hotKey(1206)))
		w.OK(Failure(d.Write(w.Ctx, b, nil)))
		w.OK(d.Flush(w.Ctx))
		rows[hotKey(1200)], rows[hotKey(1201)] = "new", Noise("large", 200<<10)
		rows[hotKey(1202)] += "more"
		for i := 1203; i < 1206; i++ {
			delete(rows, hotKey(i))
		}
		w.OK(d.Close(w.Ctx))

		// A flush overtakes the sweep, which holds the old value of a row.
		d = w.Open(hotOptions)
		readHot(w, d, rows, 0, 1100)
		sweep := d.Link.Hold(Gets(Tables).Replies().Nth(1))
		sweep.Await()
		w.Flushed(d.DB, hotKey(2000)+"=newer")
		rows[hotKey(2000)] = "newer"
		sweep.Release()
		Pass(time.Second)
		gets := d.Link.Count(Gets(Tables))
		readHot(w, d, rows, 1100, hotRows)
		w.Expect(gets() <= 8, "%d misses", gets())
	})
}

func TestBriefAndIdleProcessesPayNothingToStartWarm(t *testing.T) {
	Story(t, func(w *World) {
		_, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		for _, life := range []struct {
			reads int
			time  time.Duration
		}{{hotRows, 9 * time.Second}, {900, time.Hour}} {
			r := w.Follow(hotOptions)
			gets, lists, puts := r.Link.Count(Gets(HotList)), r.Link.Count(Lists(HotList)), r.Link.Count(Puts(HotList))
			readHot(w, r, rows, 0, life.reads)
			Pass(life.time)
			w.OK(r.Close(w.Ctx))
			w.Expect(gets()+lists()+puts() == 0, "%+v: %d, %d and %d requests", life, gets(), lists(), puts())
		}

		noPin := hotOptions
		noPin.NoPin = true
		for o, want := range map[*db.Options]int{&hotOptions: 1, &noPin: 0} {
			r := w.Follow(*o)
			puts := r.Link.Count(Puts(HotList))
			readHot(w, r, rows, 0, 1100)
			Pass(time.Hour)
			w.OK(r.Close(w.Ctx))
			w.Expect(puts() == want, "NoPin %v: %d stores in an idle hour", o.NoPin, puts())
		}
	})
}

func TestMissesPayForEachBulkRequest(t *testing.T) {
	Story(t, func(w *World) {
		o := hotOptions
		o.MemtableSize = 300 << 10
		_, rows := loadRowsOf(w, o, 2000)
		leaveHotList(w, o, rows)
		tables := len(w.Objects(".sst"))
		w.Expect(8*tables > 1100 && 8*tables < 2000, "%d tables", tables)
		r := w.Follow(o)
		readHot(w, r, rows, 0, 1100)
		w.OK(r.Preload(w.Ctx, all))
		gets := r.Link.Count(Gets(Tables))
		Pass(20 * time.Second)
		w.Expect(gets() == 0, "%d requests before they were paid for", gets())
		readHot(w, r, rows, 1100, 2000)
		Pass(time.Second)
		paid := gets()
		readHot(w, r, rows, 2000, hotRows)
		w.Expect(paid <= 900+2000/4 && gets() == paid, "%d requests, and then %d misses", paid, gets()-paid)
	})
}

func TestABadHotListCostsOnlySpeed(t *testing.T) {
	Story(t, func(w *World) {
		_, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		w.Damage(w.Objects(HotList)[0])
		w.Collect()
		w.Verify()
		bulk, later := startAndRead(w, hotOptions, rows)
		w.Expect(bulk == 0 && later > 1000, "%d requests in bulk, and then %d misses", bulk, later)
	})
}

func TestWarmingAnExpiredViewReportsNoDamage(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		var log bytes.Buffer
		p := w.Process(hotOptions)
		p.Logger, p.NoPin, p.PollInterval = slog.New(slog.NewTextHandler(&log, nil)), true, time.Hour
		r, err := db.OpenReader(w.Ctx, w.URL, &p.Options)
		w.OK(err)
		readHot(w, r, rows, 0, 1100)
		p.Link.Once(Gets(Tables), func() {
			old := w.Objects(Tables)
			w.OK(d.Compact(w.Ctx, &db.CompactOptions{Full: true}))
			w.Remove(old...)
		})
		Pass(time.Minute)
		w.OK(r.Close(w.Ctx))
		w.Expect(strings.Contains(log.String(), db.ErrExpired.Error()), "the log says %q", &log)
	})
}

func TestCloseDoesNotWaitForWarming(t *testing.T) {
	Story(t, func(w *World) {
		_, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		r := w.Follow(hotOptions)
		readHot(w, r, rows, 0, 1100)
		r.Link.Hold(Gets(Tables)).Await()
		w.TakesAtMost(0, func() { w.OK(r.Close(w.Ctx)) })

		r = w.Follow(hotOptions)
		readHot(w, r, rows, 0, 1100)
		r.Link.Hold(Puts(HotList)).Await()
		w.TakesAtMost(3*time.Second, func() { w.OK(r.Close(w.Ctx)) })
	})
}

func TestCloseStoresTheHotList(t *testing.T) {
	type handle struct {
		open   func(*World) db.Handle
		stores bool
	}
	Variants(t, map[string]handle{
		"reader": {func(w *World) db.Handle { return w.Follow(hotOptions).Reader }, true},
		"writer": {func(w *World) db.Handle { return w.Open(hotOptions).DB }, true},
		"node":   {func(w *World) db.Handle { return w.Join(NewNetwork(), "a", hotOptions).DB }, true},
		"fenced writer": {func(w *World) db.Handle {
			d := w.Open(hotOptions)
			d.Link.Once(Gets(HotList), func() { w.Open(hotOptions) })
			return d.DB
		}, false},
	}, func(w *World, c handle) {
		d, rows := loadRows(w, hotOptions)
		w.OK(d.Close(w.Ctx))
		h := c.open(w)
		opened := time.Now()
		w.OK(Together(50, func(i int) error {
			readHot(w, h, rows, 25*i, 25*i+25)
			return nil
		}))
		Pass(65*time.Second - time.Since(opened))
		w.SameList(w.Objects(HotList))
		_ = h.Close(w.Ctx) // the fenced writer's fails
		w.Expect(len(w.Objects(HotList)) == 1 == c.stores, "stored: %v", w.Objects(HotList))
	})
}

func TestWarmingLeavesAThinLinkAlone(t *testing.T) {
	Story(t, func(w *World) {
		_, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		r := w.Follow(hotOptions)
		readHot(w, r, rows, 0, 1100)
		r.Link.SetFaults(storetest.Faults{Link: storetest.NewLink(1e6)})
		Pass(time.Minute)
		gets := r.Link.Count(Gets(Tables))
		readHot(w, r, rows, hotRows-100, hotRows)
		w.Expect(gets() >= 100, "the sweep went on to the end")
	})
}

func TestAPoorHotListSparesARichOne(t *testing.T) {
	Story(t, func(w *World) {
		_, rows := loadRows(w, hotOptions)
		leaveHotList(w, hotOptions, rows)
		rich, small := w.Read(w.Objects(HotList)[0]), hotOptions
		small.CacheRAM = 512 << 10
		leaveHotList(w, small, rows)
		w.Expect(slices.Equal(w.Read(w.Objects(HotList)[0]), rich), "the list was replaced")
		Pass(time.Hour)
		leaveHotList(w, small, rows)
		w.Expect(w.Stored(HotList) < int64(len(rich)/2), "an old list stayed")
	})
}

func TestTheHotListIsErasedToo(t *testing.T) {
	o := hotOptions
	o.NoUpkeep, o.EraseWithin = false, 10*time.Minute
	Variants(t, map[string]func(*World, *Writer){
		"in time":              func(*World, *Writer) { Pass(6 * time.Minute) },
		"on demand":            func(w *World, d *Writer) { w.OK(d.Compact(w.Ctx, &db.CompactOptions{Keys: &all})) },
		"by a full compaction": func(w *World, d *Writer) { w.OK(d.Compact(w.Ctx, full)) },
		"by a later writer": func(w *World, d *Writer) {
			w.OK(d.Close(w.Ctx))
			w.Open(o)
			Pass(6 * time.Minute)
		},
	}, func(w *World, erase func(*World, *Writer)) {
		d, rows := loadRows(w, o)
		leaveHotList(w, o, rows)
		erase(w, d)
		w.SameList(w.Objects(HotList))
	})
}

func TestAHotListDoesNotOutliveItsDatabase(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := loadRows(w, hotOptions)
		w.OK(d.Close(w.Ctx))
		o := hotOptions
		o.PollInterval = time.Hour
		r := w.Follow(o)
		readHot(w, r, rows, 0, 1100)
		r.Link.Once(Puts(HotList), func() { w.OK(db.Destroy(w.Ctx, w.URL, &d.Options)) })
		Pass(2 * time.Minute)
		w.SameList(w.Objects(HotList))
	})
}

func TestAReaderThatIsBehindDoesNotListErasedKeys(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := loadRows(w, hotOptions)
		o := hotOptions
		o.PollInterval = time.Hour
		r := w.Follow(o)
		readHot(w, r, rows, 0, hotRows)
		erased := db.Prefix([]byte("row"))
		b := new(db.Batch)
		b.DeleteRange(erased)
		w.OK(Failure(d.Write(w.Ctx, b, nil)))
		w.OK(d.Compact(w.Ctx, &db.CompactOptions{Keys: &erased}))
		Pass(2 * time.Minute)
		w.OK(r.Close(w.Ctx))
		w.Collect()
		w.SameList(w.Objects(HotList))
	})
}

// The release that writes such a database would neither collect the list nor destroy it.
func TestAnEarlierFormatGetsNoHotList(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := loadRows(w, hotOptions)
		w.OK(d.Close(w.Ctx))
		object := manifest.Open(w.Store, nil, nil).KeepFormat()
		w.OK(Failure(object.Read(w.Ctx)))
		w.OK(Failure(object.Commit(w.Ctx, 0, func(s *manifest.State) error {
			s.Format = 1
			return nil
		})))
		r := w.Follow(hotOptions)
		readHot(w, r, rows, 0, hotRows)
		Pass(2 * time.Minute)
		w.OK(r.Close(w.Ctx))
		w.SameList(w.Objects(HotList))
	})
}
