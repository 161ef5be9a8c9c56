package contract

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// throughUpkeep calls check where the rows are now, and after each step that moves them.
func throughUpkeep(d *Writer, check func()) {
	check()
	d.MustFlush()
	check()
	d.MustCompact(nil)
	check()
	d.MustCompact(full)
	Pass(pinsMove)
	d.World.Collect()
	check()
}

func TestEmptyInvertedAndInBetweenBounds(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(tiny), Rows{}
		for i := 0; i < 1000; i += 10 {
			want[fmt.Sprintf("k%03d", i)] = Noise("v", 500)
		}
		d.MustWrite(want, nil)
		throughUpkeep(d, func() {
			tx := d.MustBegin(nil)
			w.OK(tx.Put([]byte("k040"), []byte(want["k040"])))
			for _, r := range []db.Readable{d, tx, w.Follow(tiny)} {
				for _, c := range []struct{ start, end, keys string }{
					{"k500", "k100", ""}, {"k500", "k500", ""}, {"k031", "k039", ""}, {"z", "", ""}, {"", "a", ""},
					{"", "k020", "k000 k010"}, {"k035", "k060", "k040 k050"},
					{"k040", "k040\x00", "k040"}, {"k980\x00", "\xff\xff", "k990"},
				} {
					got := strings.Join(w.Scan(r, Between(c.start, c.end)).Keys(), " ")
					w.Expect(got == c.keys, "[%q, %q) holds %q, want %q", c.start, c.end, got, c.keys)
					w.OK(Failure(r.Estimate(w.Ctx, Between(c.start, c.end))))
				}
			}
			w.OK(tx.Rollback(w.Ctx))
		})
	})
}

func TestHotKeyWithManyVersions(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{BlockSize: 256, NoUpkeep: true, CacheRAM: 1})
		d.MustWrite(Rows{"j": "before", "l": "after"}, nil)
		version := func(n int) Rows { return Rows{"k": Noise(Key(n), 1024)} }
		views := map[db.Readable]int{d: 200}
		for n := 1; n <= 200; n++ {
			d.MustWrite(version(n), noWait)
			if n%50 == 0 {
				views[d.MustSnapshot()] = n
			}
		}
		throughUpkeep(d, func() {
			for r, n := range views {
				w.Holds(r, version(n).With(Rows{"j": "before", "l": "after"}))
				w.Same(w.Scan(r, Between("k", "l")), version(n))
				w.Same(w.Scan(r, Between("j", "k")), Rows{"j": "before"})
			}
		})
	})
}

func TestGetManyTakesAFewRoundTrips(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(db.Options{MemtableSize: 4 << 20}), Numbered(20_000, "v", 200)
		w.OK(Failure(d.Ingest(w.Ctx, want.Sorted())))
		d.MustClose()
		coldRead := func(picks []int) (took time.Duration, requests int) {
			r := w.Process(defaults).Slowed(RoundTrip).Follow()
			fetched, keys, began := r.Link.Count(Gets(Tables)), [][]byte{[]byte("absent")}, time.Now()
			for _, i := range picks {
				keys = append(keys, []byte(Key(i)))
			}
			values, err := r.GetMany(w.Ctx, keys, nil)
			w.OK(err)
			for i, k := range keys {
				w.Expect(string(values[i]) == want[string(k)] && values[0] == nil, "%s is wrong", k)
			}
			return time.Since(began), fetched()
		}
		shuffle := rand.New(rand.NewPCG(1, 2))
		scattered, _ := coldRead(shuffle.Perm(len(want))[:100])
		w.Expect(scattered <= 4*RoundTrip, "100 scattered keys took %v", scattered)
		_, requests := coldRead(shuffle.Perm(100))
		w.Expect(requests <= 4, "100 neighbours took %d requests", requests)
	})
}

func TestLongScanFetchesManyTablesAtOnce(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(db.Options{MemtableSize: 2 << 20, NoCompression: true}), Numbered(20_000, "v", 1000) // 40 tables
		w.OK(Failure(d.Ingest(w.Ctx, want.Sorted())))
		d.MustClose()
		r := w.Process(defaults).Slowed(RoundTrip).Follow()
		w.TakesAtMost(25*RoundTrip, func() { w.Same(w.Scan(r, db.Range{}), want) })
	})
}

func TestPrefixScanSkipsTablesWithoutThePrefix(t *testing.T) {
	tablesRead := func(extractor db.PrefixExtractor) (n int) {
		Story(t, func(w *World) {
			d := w.Open(db.Options{NoUpkeep: true, PrefixExtractor: extractor})
			for i := range 10 {
				// Every table spans all the users' keys, and holds one user's.
				d.MustLoad(Rows{"a/": Noise("a", 60<<10), fmt.Sprintf("user%d/name", i): "1", "z/": Noise("z", 60<<10)})
			}
			r := w.Follow(defaults)
			w.OK(r.Preload(w.Ctx, all))
			read := r.Link.Count(Gets(Tables))
			got, err := TryScan(w.Ctx, r, db.Prefix([]byte("user4/")), false)
			w.OK(err)
			w.Same(got, Rows{"user4/name": "1"})
			n = read()
			// A prefix shorter than the extractor's cannot use the filters.
			w.Expect(len(w.Scan(r, db.Prefix([]byte("user")))) == 10, "a short prefix misses rows")
		})
		return n
	}
	if with, without := tablesRead(db.DelimitedPrefix('/')), tablesRead(nil); with > 1 || without < 10 {
		t.Errorf("the scan read %d tables with prefix filters, and %d without", with, without)
	}
}

func TestEstimatesReadNoRows(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{MemtableSize: 1 << 20})
		d.MustLoad(Numbered(10_000, "v", 200))
		d.MustCompact(full)
		r := w.Follow(defaults)
		for _, span := range [][2]int{{0, 10_000}, {2500, 7500}, {4000, 4500}} {
			got, err := r.Estimate(w.Ctx, Between(Key(span[0]), Key(span[1])))
			w.OK(err)
			n := int64(span[1] - span[0])
			w.Expect(got.Rows > n*9/10 && got.Rows < n*11/10 && got.Bytes > n*180 && got.Bytes < n*250, "%d rows are put at %+v", n, got)
		}
		fetched := r.Stats().Requests.Get.Bytes
		w.Expect(fetched < 10_000*200/20, "the estimates fetched %d bytes", fetched)
	})
}

func TestCallersBytesAreNeverShared(t *testing.T) {
	Story(t, func(w *World) {
		d, k, v := w.Open(tiny), []byte("k"), []byte("value")
		w.OK(d.Put(w.Ctx, k, v))
		clear(k)
		clear(v)
		throughUpkeep(d, func() {
			for range 3 {
				got, err := d.Get(w.Ctx, []byte("k"))
				w.OK(err)
				clear(got)
				for row, err := range d.Scan(w.Ctx, all, nil) {
					w.OK(err)
					clear(row.Key)
					clear(row.Value)
				}
			}
			w.Holds(d, Rows{"k": "value"})
		})
	})
}

func TestNoTakeBacks(t *testing.T) {
	Variants(t, withAndWithoutWAL, func(w *World, o db.Options) {
		d, before := w.Open(o), Rows{"k": "durable"}
		d.MustWrite(before, nil)
		r := w.Follow(defaults)
		d.Link.Hold(Puts(Anything))
		waited := Start(func() error { return d.TryPut("k", "on its way") })
		Pass(time.Second)
		w.Holds(d, before)
		w.Holds(d.MustSnapshot(), before)

		// What a transaction read may be acted on only once it has ended well.
		w.Fails(d.Update(w.Within(time.Second), func(tx *db.Txn) error {
			return Failure(tx.Get(w.Ctx, []byte("k")))
		}), errDeadline)
		w.Fails(Failure(d.PutIfAbsent(w.Within(time.Second), []byte("k"), nil)), errDeadline)
		w.Fails(Failure(d.CompareAndSwap(w.Within(time.Second), []byte("k"), []byte("durable"), nil)), errDeadline)

		// A program that does not wait sees its own writes, unless it asks not to.
		d.MustWrite(Rows{"k": "hasty"}, noWait)
		w.Holds(d, Rows{"k": "hasty"})
		row, err := d.GetRow(w.Ctx, []byte("k"), &db.ReadOptions{Durable: true})
		w.Expect(err == nil && string(row.Value) == "durable", "a durable read gave %q, %v", row.Value, err)
		durable, err := d.Snapshot(&db.SnapshotOptions{Durable: true})
		w.OK(err)
		w.Holds(durable, before)
		w.OK(r.Sync(w.Ctx))
		w.Holds(r, before)

		d.Kill()
		w.Fails(waited(), db.ErrOutcomeUnknown)
		next := w.Open(o)
		w.Holds(next, before)
		next.MustPut("k", "acknowledged")
		w.OK(r.Sync(w.Ctx))
		w.Holds(r, Rows{"k": "acknowledged"})
	})
}
