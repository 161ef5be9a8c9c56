package contract

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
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
func (w *world) layered(n, size, runs int) *reader {
	filler := []byte(noise("filler", n+size))
	d := w.open(db.Options{NoUpkeep: true, NoCompression: true, MemtableSize: 16 << 20})
	for run := range runs {
		w.ok(failure(d.Ingest(w.ctx, func(yield func(db.Row, error) bool) {
			for i := run; i < n && yield(db.Row{Key: []byte(key(i)), Value: filler[i : i+size]}, nil); {
				i += runs
			}
		})))
	}
	d.close()
	r := w.process(db.Options{CacheRAM: smallCache}).slowed(roundTrip).follow()
	w.ok(r.Preload(w.ctx, all))
	return r
}

// peakMemory returns the most that f adds to the memory in use, as seen ten times
// while it runs, at growing intervals.
func (w *world) peakMemory(f func() error) (peak int64) {
	before := memoryInUse()
	var done atomic.Bool
	wait := start(func() error {
		defer done.Store(true)
		return f()
	})
	for i := 0; i < 10 && !done.Load(); i++ {
		pass(roundTrip/2 + roundTrip*time.Duration(i*i)/2)
		peak = max(peak, memoryInUse()-before)
	}
	w.ok(wait())
	return peak
}

func (w *world) uses(used, limit int64) {
	w.Helper()
	w.Logf("%.1f MiB of %.1f", float64(used)/(1<<20), float64(limit)/(1<<20))
	w.expect(used <= limit, "that is more than the budget allows")
}

// readRows checks the next n rows of c, which start at row first and go by step.
func readRows(c *db.Cursor, first, step, n int) error {
	for i := first; n > 0; i, n = i+step, n-1 {
		if !c.Next() || string(c.Row().Key) != key(i) {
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
	c.Seek([]byte(key(first)))
	return readRows(c, first, step, n)
}

func TestAnyNumberOfScansKeepsToTheBudget(t *testing.T) {
	const n, runs = 60_000, 3
	onDisk(t, func(w *world) {
		r := w.layered(n, 400, runs)
		for _, c := range []struct{ scans, rows, underWay int }{{3000, 200, 200}, {40, 20_000, 40}} {
			fetched := r.count(gets(tables))
			used := w.peakMemory(func() error {
				return together(c.scans, func(i int) error { return scanRows(w.ctx, r, i*7919%(n-c.rows), c.rows, i%2 == 0) })
			})
			w.uses(used, int64(readBudget+c.scans*perCaller+c.underWay*runs*perRun))
			blocks := c.scans * c.rows * 400 / 4096
			w.expect(fetched() < blocks/3, "%d scans made %d requests for %d blocks", c.scans, fetched(), blocks)
		}
	})
}

func TestIdleCursorsHoldLittleAndHinderNobody(t *testing.T) {
	const n, runs, cursors = 60_000, 2, 400
	onDisk(t, func(w *world) {
		r := w.layered(n, 400, runs)
		fullScan := func() time.Duration {
			began := time.Now()
			w.ok(scanRows(w.ctx, r, 0, n, false))
			return time.Since(began)
		}
		alone, before := fullScan(), memoryInUse()
		idle := make([]*db.Cursor, cursors)
		w.ok(together(cursors, func(i int) error {
			idle[i] = r.Cursor(w.ctx, all, nil)
			idle[i].Seek([]byte(key(i * 100)))
			return readRows(idle[i], i*100, 1, 500)
		}))
		pass(2 * time.Second)
		w.uses(memoryInUse()-before, readBudget+cursors*runs*perRun)
		w.takesAtMost(alone*3/2, func() { fullScan() })
		w.ok(together(cursors, func(i int) error {
			defer idle[i].Close()
			return readRows(idle[i], i*100+500, 1, 100)
		}))
	})
}

func TestReadsNestedInManyScansAllFinish(t *testing.T) {
	const n = 20_000
	story(t, func(w *world) {
		r := w.layered(n, 400, 2)
		ctx := w.within(time.Minute)
		w.ok(together(600, func(i int) error {
			for _, err := range r.Scan(ctx, between(key(i*30), key(i*30+2)), nil) {
				if err == nil {
					err = scanRows(ctx, r, n-100-i*30, 100, true)
				}
				if err == nil {
					err = failure(r.GetMany(ctx, [][]byte{[]byte(key(i * 17 % n))}, nil))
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
	onDisk(t, func(w *world) {
		r := w.layered(n, size, 1)
		for _, read := range []func(key []byte) error{
			func(key []byte) error { return failure(r.Get(w.ctx, key)) },
			func(key []byte) error { return failure(r.GetMany(w.ctx, [][]byte{key}, nil)) },
			func(key []byte) error { return failure(tryScan(w.ctx, r, db.Prefix(key), false)) },
		} {
			used := w.peakMemory(func() error {
				return together(callers, func(i int) error { return read([]byte(key(i % n))) })
			})
			w.uses(used, readBudget+callers*perCaller)
		}
	})
}

func TestReadThatWaitsItsTurnHonoursItsDeadline(t *testing.T) {
	const n = 40
	story(t, func(w *world) {
		r := w.layered(n, 500<<10, 1)
		r.slowed(5 * time.Second)
		crowd := start(func() error {
			return together(n, func(i int) error { return failure(r.Get(w.ctx, []byte(key(i)))) })
		})
		pass(time.Millisecond)
		w.takesAtMost(2*time.Second, func() {
			w.fails(failure(r.Get(w.within(time.Second), []byte(key(0)))), errDeadline)
			w.fails(scanRows(w.within(time.Second), r, 0, 1, false), errDeadline)
		})
		w.ok(crowd())
	})
}

func TestCompactionKeepsToTheBudget(t *testing.T) {
	const memory = 16 << 20
	onDisk(t, func(w *world) {
		w.ok(w.layered(200_000, 400, 10).Close(w.ctx))
		p := w.process(db.Options{Memory: memory, MemtableSize: memory, CacheRAM: smallCache, NoUpkeep: true})
		d := p.open()
		p.slowed(roundTrip)
		p.at(puts(tables), func() { time.Sleep(10 * roundTrip) })
		used := w.peakMemory(func() error { return d.Compact(w.ctx, &db.CompactOptions{Full: true}) })
		// Each of two jobs fills a table of 4 MiB, in a buffer that counts here as 8.
		w.uses(used, smallCache+memory+3*8<<20)
	})
}

func TestTablesUploadTogetherOnlyAsMemoryAllows(t *testing.T) {
	// Tables have just over 4 MiB, so the 8 MiB for uploads hold one besides the builder's own.
	story(t, func(w *world) {
		p := w.process(db.Options{Memory: 16 << 20, MemtableSize: 16 << 20, NoCompression: true})
		d, atOnce := p.open(), p.peak(puts(tables))
		p.slowed(time.Second)
		w.ok(failure(d.Ingest(w.ctx, numbered(250, "row", 100<<10).sorted())))
		w.expect(atOnce() == 2, "%d tables were uploading at once", atOnce())
	})
}
