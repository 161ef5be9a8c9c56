package contract

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

const (
	// smallCache is a CacheRAM for which reads may use 8 MiB to fetch and 8 to read ahead.
	smallCache = 4 << 20
	// readBudget is that cache with its working memory, and room for a handle.
	readBudget = smallCache + 20<<20
	// perCaller covers a waiting call, its goroutine and the test's own use.
	perCaller = 12 << 10
	// perRun is the most that an open cursor holds for a run of small rows.
	perRun = 12 << 10
)

// layered stores n rows that do not compress, dealt out among some runs, and
// returns a reader with a small cache and a slow link.
func layered(w *World, n, size, runs int) *Reader {
	filler := []byte(Noise("filler", n+size))
	d := w.Open(db.Options{NoUpkeep: true, NoCompression: true, MemtableSize: 16 << 20})
	for run := range runs {
		w.OK(Failure(d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
			for i := run; i < n && yield(db.Row{Key: []byte(Key(i)), Value: filler[i : i+size]}, nil); {
				i += runs
			}
		})))
	}
	d.MustClose()
	r := w.Process(db.Options{CacheRAM: smallCache}).Slowed(RoundTrip).Follow()
	w.OK(r.Preload(w.Ctx, all))
	return r
}

// peakMemory returns the most that f adds to the memory in use, as seen ten times
// while it runs, at growing intervals.
func peakMemory(w *World, f func() error) (peak int64) {
	before := memoryInUse()
	var done atomic.Bool
	wait := Start(func() error {
		defer done.Store(true)
		return f()
	})
	for i := 0; i < 10 && !done.Load(); i++ {
		Pass(RoundTrip/2 + RoundTrip*time.Duration(i*i)/2)
		peak = max(peak, memoryInUse()-before)
	}
	w.OK(wait())
	return peak
}

func uses(w *World, used, limit int64) {
	w.Helper()
	w.Logf("%.1f MiB of %.1f", float64(used)/(1<<20), float64(limit)/(1<<20))
	w.Expect(used <= limit, "that is more than the budget allows")
}

// readRows checks the next n rows of c, which start at row first and go by step.
func readRows(c *db.Cursor, first, step, n int) error {
	for i := first; n > 0; i, n = i+step, n-1 {
		if !c.Next() || string(c.Row().Key) != Key(i) {
			return fmt.Errorf("row %d is %q: %w", i, c.Row().Key, c.Err())
		}
	}
	return nil
}

func scanRows(ctx context.Context, from db.Readable, first, n int, reverse bool) error {
	c := from.Cursor(ctx, all, &db.ScanOptions{Reverse: reverse, Borrow: true})
	defer c.Close()
	step := 1
	if reverse {
		first, step = first+n-1, -1
	}
	c.Seek([]byte(Key(first)))
	return readRows(c, first, step, n)
}

func TestAnyNumberOfScansKeepsToTheBudget(t *testing.T) {
	const n, runs = 60_000, 3
	onDisk(t, func(w *World) {
		r := layered(w, n, 400, runs)
		for _, c := range []struct{ scans, rows, underWay int }{{3000, 200, 200}, {40, 20_000, 40}} {
			fetched := r.Link.Count(Gets(Tables))
			used := peakMemory(w, func() error {
				return Together(c.scans, func(i int) error { return scanRows(w.Ctx, r, i*7919%(n-c.rows), c.rows, i%2 == 0) })
			})
			uses(w, used, int64(readBudget+c.scans*perCaller+c.underWay*runs*perRun))
			blocks := c.scans * c.rows * 400 / 4096
			w.Expect(fetched() < blocks/3, "%d scans made %d requests for %d blocks", c.scans, fetched(), blocks)
		}
	})
}

func TestIdleCursorsHoldLittleAndHinderNobody(t *testing.T) {
	const n, runs, cursors = 60_000, 2, 400
	onDisk(t, func(w *World) {
		r := layered(w, n, 400, runs)
		fullScan := func() time.Duration {
			began := time.Now()
			w.OK(scanRows(w.Ctx, r, 0, n, false))
			return time.Since(began)
		}
		alone, before := fullScan(), memoryInUse()
		idle := make([]*db.Cursor, cursors)
		w.OK(Together(cursors, func(i int) error {
			idle[i] = r.Cursor(w.Ctx, all, nil)
			idle[i].Seek([]byte(Key(i * 100)))
			return readRows(idle[i], i*100, 1, 500)
		}))
		Pass(2 * time.Second)
		uses(w, memoryInUse()-before, readBudget+cursors*runs*perRun)
		w.TakesAtMost(alone*3/2, func() { fullScan() })
		w.OK(Together(cursors, func(i int) error {
			defer idle[i].Close()
			return readRows(idle[i], i*100+500, 1, 100)
		}))
	})
}

func TestReadsNestedInManyScansAllFinish(t *testing.T) {
	const n = 20_000
	Story(t, func(w *World) {
		r := layered(w, n, 400, 2)
		ctx := w.Within(time.Minute)
		w.OK(Together(600, func(i int) error {
			for _, err := range r.Scan(ctx, Between(Key(i*30), Key(i*30+2)), nil) {
				if err == nil {
					err = scanRows(ctx, r, n-100-i*30, 100, true)
				}
				if err == nil {
					err = Failure(r.GetMany(ctx, [][]byte{[]byte(Key(i * 17 % n))}, nil))
				}
				if err != nil {
					return err
				}
			}
			return nil
		}))
	})
}

func TestAnyNumberOfGetsOfLargeValuesKeepsToTheBudget(t *testing.T) {
	const n, size, callers = 100, 500 << 10, 300
	onDisk(t, func(w *World) {
		r := layered(w, n, size, 1)
		for _, read := range []func(key []byte) error{
			func(key []byte) error { return Failure(r.Get(w.Ctx, key)) },
			func(key []byte) error { return Failure(r.GetMany(w.Ctx, [][]byte{key}, nil)) },
			func(key []byte) error { return Failure(TryScan(w.Ctx, r, db.Prefix(key), false)) },
		} {
			used := peakMemory(w, func() error {
				return Together(callers, func(i int) error { return read([]byte(Key(i % n))) })
			})
			uses(w, used, readBudget+callers*perCaller)
		}
	})
}

func TestReadThatWaitsItsTurnHonoursItsDeadline(t *testing.T) {
	const n = 40
	Story(t, func(w *World) {
		r := layered(w, n, 500<<10, 1)
		r.Slowed(5 * time.Second)
		crowd := Start(func() error {
			return Together(n, func(i int) error { return Failure(r.Get(w.Ctx, []byte(Key(i)))) })
		})
		Pass(time.Millisecond)
		w.TakesAtMost(2*time.Second, func() {
			w.Fails(Failure(r.Get(w.Within(time.Second), []byte(Key(0)))), errDeadline)
			w.Fails(scanRows(w.Within(time.Second), r, 0, 1, false), errDeadline)
		})
		w.OK(crowd())
	})
}

func TestCompactionKeepsToTheBudget(t *testing.T) {
	const memory = 16 << 20
	onDisk(t, func(w *World) {
		w.OK(layered(w, 200_000, 400, 10).Close(w.Ctx))
		p := w.Process(db.Options{Memory: memory, MemtableSize: memory, CacheRAM: smallCache, NoUpkeep: true})
		d := p.Open()
		p.Slowed(RoundTrip)
		p.Link.At(Puts(Tables), func() { time.Sleep(10 * RoundTrip) })
		used := peakMemory(w, func() error { return d.Compact(w.Ctx, &db.CompactOptions{Full: true}) })
		// Each of two jobs fills a table of 4 MiB, in a buffer that counts here as 8.
		uses(w, used, smallCache+memory+3*8<<20)
	})
}

func TestTablesUploadTogetherOnlyAsMemoryAllows(t *testing.T) {
	// Tables have just over 4 MiB, so the 8 MiB for uploads hold one besides the builder's own.
	Story(t, func(w *World) {
		p := w.Process(db.Options{Memory: 16 << 20, MemtableSize: 16 << 20, NoCompression: true})
		d, atOnce := p.Open(), p.Link.Peak(Puts(Tables))
		p.Slowed(time.Second)
		w.OK(Failure(d.Ingest(w.Ctx, Numbered(500, "row", 50<<10).Sorted())))
		w.Expect(atOnce() == 2, "%d tables were uploading at once", atOnce())
	})
}
