package contract

import (
	"fmt"
	"math"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// coldPage reads rows on a new reader, and returns how many GETs and bytes that took. Without
// a Limit, it leaves the loop.
func coldPage(w *World, o db.ScanOptions, rows int) (gets int, bytes int64) {
	w.Helper()
	r := w.Process(db.Options{}).Slowed(RoundTrip).Follow()
	count, before := r.Link.Count(Gets(Tables)), r.Stats().Requests.Get.Bytes
	for _, err := range r.Scan(w.Ctx, db.Range{}, &o) {
		w.OK(err)
		rows--
		if rows == 0 && o.Limit == 0 {
			break
		}
	}
	w.Expect(rows == 0, "%d rows are missing", rows)
	Pass(4 * RoundTrip)
	return count(), r.Stats().Requests.Get.Bytes - before
}

func TestHundredColdRowsTakeTwoGets(t *testing.T) {
	Variants(t, map[string]int{"100 B": 100, "1 KiB": 1 << 10, "3 KiB": 3 << 10}, func(w *World, size int) {
		d := w.Open(db.Options{})
		w.OK(Failure(d.Ingest(w.Ctx, Numbered(2000, "", size).Sorted())))
		for _, reverse := range []bool{false, true} {
			gets, bytes := coldPage(w, db.ScanOptions{Reverse: reverse, After: Key(1000), Limit: 100}, 100)
			w.Expect(gets == 2, "the index and the rows took %d GETs", gets)
			w.Expect(bytes < int64(150*size+32<<10), "100 rows took %d bytes", bytes)
		}
	})
}

func TestLimitBoundsWhatALongScanFetches(t *testing.T) {
	Variants(t, map[string]int{"rows in many tables": 1 << 10, "large values": 128 << 10}, func(w *World, size int) {
		const stored, wanted = 12 << 20, 3 << 20
		d := w.Open(db.Options{MemtableSize: 4 << 20})
		w.OK(Failure(d.Ingest(w.Ctx, Numbered(stored/size, "", size).Sorted())))
		for _, reverse := range []bool{false, true} {
			_, bytes := coldPage(w, db.ScanOptions{Reverse: reverse, Limit: wanted / size}, wanted/size)
			w.Expect(bytes < wanted*3/2, "%d bytes of rows took %d", wanted, bytes)
		}
	})
}

func TestSmallRunsDoNotEachFetchAWholePage(t *testing.T) {
	Story(t, func(w *World) {
		const rows, size = 400, 1000
		d := w.Open(db.Options{NoUpkeep: true})
		w.OK(Failure(d.Ingest(w.Ctx, Numbered(20*rows, "", size).Sorted())))
		for run := range 4 {
			some := Rows{}
			for i := run; i < 20*rows; i += 20 {
				some[Key(i)+"+"] = Noise(Key(i), size)
			}
			d.MustLoad(some)
		}
		w.Expect(d.Stats().Runs == 5, "there are %d runs", d.Stats().Runs)
		gets, bytes := coldPage(w, db.ScanOptions{Limit: rows}, rows)
		w.Expect(bytes < 3*rows*size, "%d bytes of rows took %d, in %d GETs", rows*size, bytes, gets)
	})
}

func TestLimitCountsOnlyLiveRows(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{MemtableSize: 1 << 20})
		w.OK(Failure(d.Ingest(w.Ctx, Numbered(3000, "", 1000).Sorted())))
		var b db.Batch
		for i := range 3000 {
			if i%20 > 0 {
				b.Delete([]byte(Key(i)))
			}
		}
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
		for _, reverse := range []bool{false, true} {
			limited, _ := coldPage(w, db.ScanOptions{Reverse: reverse, Limit: 100}, 100)
			unlimited, _ := coldPage(w, db.ScanOptions{Reverse: reverse}, 100)
			w.Expect(limited <= unlimited+2, "among dead rows a limit took %d GETs, and none %d", limited, unlimited)
			coldPage(w, db.ScanOptions{Reverse: reverse, Limit: math.MaxInt}, 150)
		}
		for _, err := range d.Scan(w.Ctx, db.Range{}, &db.ScanOptions{Limit: -1}) {
			w.Fails(err, db.ErrInvalid, "Limit")
		}
	})
}

func TestTransactionDependsOnWhatItsCursorPassed(t *testing.T) {
	cases := map[string]error{"b": nil, "d": db.ErrConflict, "f": db.ErrConflict, "h": db.ErrConflict, "j": nil}
	Variants(t, map[string]int{"small values": 1, "large values": 64 << 10}, func(w *World, size int) {
		for rival, want := range cases {
			d, rows := w.Elsewhere().Open(db.Options{}), Rows{}
			for _, k := range "acegik" {
				rows[string(k)] = Noise("", size)
			}
			d.MustLoad(rows)
			tx := d.MustBegin(nil)
			c := tx.Cursor(w.Ctx, db.Range{}, &db.ScanOptions{Limit: 3})
			c.Seek([]byte("e"))
			var seen string
			for _, move := range []func() bool{c.Prev, c.Next, c.Next, c.Next, c.Next} {
				move()
				seen += fmt.Sprintf("%s.", c.Row().Key)
			}
			c.Close()
			w.Expect(seen == "c.e.g.i..", "the cursor found %s", seen)
			w.OK(tx.Put([]byte("z"), nil))
			d.MustPut(rival, "")
			w.Fails(Failure(tx.Commit(w.Ctx)), want)
		}
	})
}
