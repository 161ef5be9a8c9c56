package contract

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

// throughUpkeep calls check where the rows are now, and after each step that moves them.
func (d *writer) throughUpkeep(check func()) {
	check()
	d.flush()
	check()
	d.compact(nil)
	check()
	d.compact(full)
	pass(pinsMove)
	d.w.collect()
	check()
}

func TestEmptyInvertedAndInBetweenBounds(t *testing.T) {
	story(t, func(w *world) {
		d, want := w.open(tiny), rows{}
		for i := 0; i < 1000; i += 10 {
			want[fmt.Sprintf("k%03d", i)] = noise("v", 500)
		}
		d.write(want, nil)
		d.throughUpkeep(func() {
			tx := d.begin(nil)
			w.ok(tx.Put([]byte("k040"), []byte(want["k040"])))
			for _, r := range []db.Readable{d, tx, w.follow(tiny)} {
				for _, c := range []struct{ start, end, keys string }{
					{"k500", "k100", ""}, {"k500", "k500", ""}, {"k031", "k039", ""}, {"z", "", ""}, {"", "a", ""},
					{"", "k020", "k000 k010"}, {"k035", "k060", "k040 k050"},
					{"k040", "k040\x00", "k040"}, {"k980\x00", "\xff\xff", "k990"},
				} {
					got := strings.Join(w.scan(r, between(c.start, c.end)).keys(), " ")
					w.expect(got == c.keys, "[%q, %q) holds %q, want %q", c.start, c.end, got, c.keys)
					w.ok(failure(r.Estimate(w.ctx, between(c.start, c.end))))
				}
			}
			w.ok(tx.Rollback(w.ctx))
		})
	})
}

func TestHotKeyWithManyVersions(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(db.Options{BlockSize: 256, NoUpkeep: true, CacheRAM: 1})
		d.write(rows{"j": "before", "l": "after"}, nil)
		version := func(n int) rows { return rows{"k": noise(key(n), 1024)} }
		views := map[db.Readable]int{d: 200}
		for n := 1; n <= 200; n++ {
			d.write(version(n), noWait)
			if n%50 == 0 {
				views[d.snapshot()] = n
			}
		}
		d.throughUpkeep(func() {
			for r, n := range views {
				w.holds(r, version(n).with(rows{"j": "before", "l": "after"}))
				w.same(w.scan(r, between("k", "l")), version(n))
				w.same(w.scan(r, between("j", "k")), rows{"j": "before"})
			}
		})
	})
}

func TestGetManyTakesAFewRoundTrips(t *testing.T) {
	story(t, func(w *world) {
		d, want := w.open(db.Options{MemtableSize: 4 << 20}), numbered(20_000, "v", 200)
		w.ok(failure(d.Ingest(w.ctx, want.sorted())))
		d.close()
		coldRead := func(picks []int) (took time.Duration, requests int) {
			r := w.process(defaults).slowed(roundTrip).follow()
			fetched, keys, began := r.count(gets(tables)), [][]byte{[]byte("absent")}, time.Now()
			for _, i := range picks {
				keys = append(keys, []byte(key(i)))
			}
			values, err := r.GetMany(w.ctx, keys, nil)
			w.ok(err)
			for i, k := range keys {
				w.expect(string(values[i]) == want[string(k)] && values[0] == nil, "%s is wrong", k)
			}
			return time.Since(began), fetched()
		}
		shuffle := rand.New(rand.NewPCG(1, 2))
		scattered, _ := coldRead(shuffle.Perm(len(want))[:100])
		w.expect(scattered <= 4*roundTrip, "100 scattered keys took %v", scattered)
		_, requests := coldRead(shuffle.Perm(100))
		w.expect(requests <= 4, "100 neighbours took %d requests", requests)
	})
}

func TestLongScanFetchesManyTablesAtOnce(t *testing.T) {
	story(t, func(w *world) {
		d, want := w.open(db.Options{MemtableSize: 2 << 20, NoCompression: true}), numbered(20_000, "v", 1000) // 40 tables
		w.ok(failure(d.Ingest(w.ctx, want.sorted())))
		d.close()
		r := w.process(defaults).slowed(roundTrip).follow()
		w.takesAtMost(25*roundTrip, func() { w.same(w.scan(r, db.Range{}), want) })
	})
}

func TestPrefixScanSkipsTablesWithoutThePrefix(t *testing.T) {
	tablesRead := func(extractor db.PrefixExtractor) (n int) {
		story(t, func(w *world) {
			d := w.open(db.Options{NoUpkeep: true, PrefixExtractor: extractor})
			for i := range 10 {
				// Every table spans all the users' keys, and holds one user's.
				d.load(rows{"a/": noise("a", 200<<10), fmt.Sprintf("user%d/name", i): "1", "z/": noise("z", 200<<10)})
			}
			r := w.follow(defaults)
			w.ok(r.Preload(w.ctx, all))
			read := r.count(gets(tables))
			got, err := tryScan(w.ctx, r, db.Prefix([]byte("user4/")), false)
			w.ok(err)
			w.same(got, rows{"user4/name": "1"})
			n = read()
			// A prefix shorter than the extractor's cannot use the filters.
			w.expect(len(w.scan(r, db.Prefix([]byte("user")))) == 10, "a short prefix misses rows")
		})
		return n
	}
	if with, without := tablesRead(db.DelimitedPrefix('/')), tablesRead(nil); with > 1 || without < 10 {
		t.Errorf("the scan read %d tables with prefix filters, and %d without", with, without)
	}
}

func TestEstimatesReadNoRows(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(db.Options{MemtableSize: 1 << 20})
		d.load(numbered(10_000, "v", 200))
		d.compact(full)
		r := w.follow(defaults)
		for _, span := range [][2]int{{0, 10_000}, {2500, 7500}, {4000, 4500}} {
			got, err := r.Estimate(w.ctx, between(key(span[0]), key(span[1])))
			w.ok(err)
			n := int64(span[1] - span[0])
			w.expect(got.Rows > n*9/10 && got.Rows < n*11/10 && got.Bytes > n*180 && got.Bytes < n*250, "%d rows are put at %+v", n, got)
		}
		fetched := r.Stats().Requests.Get.Bytes
		w.expect(fetched < 10_000*200/20, "the estimates fetched %d bytes", fetched)
	})
}

func TestCallersBytesAreNeverShared(t *testing.T) {
	story(t, func(w *world) {
		d, k, v := w.open(tiny), []byte("k"), []byte("value")
		w.ok(d.Put(w.ctx, k, v))
		clear(k)
		clear(v)
		d.throughUpkeep(func() {
			for range 3 {
				got, err := d.Get(w.ctx, []byte("k"))
				w.ok(err)
				clear(got)
				for row, err := range d.Scan(w.ctx, all, nil) {
					w.ok(err)
					clear(row.Key)
					clear(row.Value)
				}
			}
			w.holds(d, rows{"k": "value"})
		})
	})
}

func TestNoTakeBacks(t *testing.T) {
	variants(t, withAndWithoutWAL, func(w *world, o db.Options) {
		d, before := w.open(o), rows{"k": "durable"}
		d.write(before, nil)
		r := w.follow(defaults)
		d.hold(puts(anything))
		waited := start(func() error { return d.tryPut("k", "on its way") })
		pass(time.Second)
		w.holds(d, before)
		w.holds(d.snapshot(), before)

		// What a transaction read may be acted on only once it has ended well.
		w.fails(d.Update(w.within(time.Second), func(tx *db.Txn) error {
			return failure(tx.Get(w.ctx, []byte("k")))
		}), errDeadline)
		w.fails(failure(d.PutIfAbsent(w.within(time.Second), []byte("k"), nil)), errDeadline)
		w.fails(failure(d.CompareAndSwap(w.within(time.Second), []byte("k"), []byte("durable"), nil)), errDeadline)

		// A program that does not wait sees its own writes, unless it asks not to.
		d.write(rows{"k": "hasty"}, noWait)
		w.holds(d, rows{"k": "hasty"})
		row, err := d.GetRow(w.ctx, []byte("k"), &db.ReadOptions{Durable: true})
		w.expect(err == nil && string(row.Value) == "durable", "a durable read gave %q, %v", row.Value, err)
		durable, err := d.Snapshot(&db.SnapshotOptions{Durable: true})
		w.ok(err)
		w.holds(durable, before)
		w.ok(r.Sync(w.ctx))
		w.holds(r, before)

		d.kill()
		w.fails(waited(), db.ErrOutcomeUnknown)
		next := w.open(o)
		w.holds(next, before)
		next.put("k", "acknowledged")
		w.ok(r.Sync(w.ctx))
		w.holds(r, rows{"k": "acknowledged"})
	})
}
