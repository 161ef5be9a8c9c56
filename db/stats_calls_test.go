package db_test

import (
	"context"
	"maps"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestStatsCountCallsErrorsAndConflicts(t *testing.T) {
	Story(t, func(w *World) {
		d, key := w.OpenDB("p"), []byte("a")
		w.Put(d, "a=1", "b=1")
		w.OK(Failure(d.Write(w.Ctx, Rows{"c": "1", "d": "1"}.Batch(), nil)))
		w.Fails(d.Put(w.Ctx, nil, nil), db.ErrInvalid)

		w.Lacks(d, "absent")
		w.OK(Failure(d.Has(w.Ctx, key)))
		w.Fails(Failure(d.Get(w.Ctx, nil)), db.ErrInvalid)
		w.OK(Failure(d.GetMany(w.Ctx, [][]byte{key, key}, nil)))

		snap, err := d.Snapshot(nil)
		w.OK(err)
		w.Pairs(snap)
		snap.Close()
		w.Fails(Failure(TryScan(w.Ctx, snap, db.Range{}, false)), db.ErrClosed)
		ctx, cancel := context.WithCancel(w.Ctx)
		cursor := d.Cursor(ctx, db.Range{}, nil)
		cancel()
		cursor.Next()
		cursor.Close()
		cursor.Close()

		tries := 0
		w.OK(d.Update(w.Ctx, func(tx *db.Txn) error {
			w.Get(tx, "a")
			tries++
			if tries == 1 {
				w.Put(d, "a=2")
			}
			return tx.Put(key, nil)
		}))
		tx, err := d.Begin(w.Ctx, nil)
		w.OK(err)
		tx.MarkRead(key)
		w.OK(tx.Put(key, nil))
		w.Put(d, "a=3")
		w.Fails(Failure(tx.Commit(w.Ctx)), db.ErrConflict)

		s := d.Stats()
		expect := func(kind string, calls db.Calls, count, errors int64) {
			w.Expect(calls.Count == count && calls.Errors == errors, "%s: %d with %d errors", kind, calls.Count, calls.Errors)
		}
		expect("writes", s.Writes, 6, 1)
		expect("gets", s.Gets, 5, 1)
		expect("gets of many", s.GetManys, 1, 0)
		expect("scans", s.Scans, 3, 2)
		expect("commits", s.Commits, 2, 0)
		w.Expect(s.Conflicts == 2, "%d conflicts", s.Conflicts)
	})
}

func TestStatsTimeCallsAndRequests(t *testing.T) {
	Story(t, func(w *World) {
		o, link := w.Faulty(0)
		d := w.OpenDBWith("p", o)
		Pass(time.Second)
		d.Stats()
		for range 5 {
			link.Once(Puts(Slots), func() { time.Sleep(30 * time.Millisecond) })
			w.Put(d, "a=1")
			Pass(time.Second)
		}
		s := d.Stats()
		writes, puts := maps.Collect(s.Writes.Latency.Buckets()), maps.Collect(s.RequestLatency.Put.Buckets())
		const low, high = 25 * time.Millisecond, 50 * time.Millisecond
		w.Expect(writes[low] == 0 && writes[high] == 5, "writes took %v", writes)
		w.Expect(puts[high]-puts[low] == 5, "requests took %v", puts)
	})
}
