package contract

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

const day = 24 * time.Hour

// steppable returns a local clock, and the offset by which a test sets it.
func steppable() (func() time.Time, *atomic.Int64) {
	offset := new(atomic.Int64)
	return func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }, offset
}

func TestClockThatIsSetAheadExpiresNothing(t *testing.T) {
	story(t, func(w *world) {
		now, offset := steppable()
		o := db.Options{Now: now}
		d, r := w.process(o).slowed(roundTrip).open(), w.process(o).slowed(roundTrip).follow()
		w.ok(d.PutExpiring(w.ctx, []byte("k"), []byte("v"), db.TTL(30*day)))
		w.ok(r.Sync(w.ctx))
		for i := range 50 {
			pass(time.Duration(i) * 310 * time.Millisecond)
			offset.Store(int64(365 * day))
			if i%2 == 0 {
				d.put("other", "v")
			}
			pass(time.Duration(i%5) * 15 * time.Second)
			w.expect(w.get(d, "k") == "v" && w.get(r, "k") == "v", "the row has changed")
			offset.Store(0)
		}
		d.compact(full)
		d = d.reopen()
		d.put("last", "v")
		row, err := d.GetRow(w.ctx, []byte("last"), nil)
		w.expect(err == nil && time.Since(row.Written).Abs() < time.Second && w.get(d, "k") == "v", "got %+v, %v", row, err)
	})
}

func TestMachineThatSleptAsksTheStoreForTheTime(t *testing.T) {
	variants(t, map[string]bool{"it reads first": true, "it writes first": false}, func(w *world, reads bool) {
		now, offset := steppable()
		d := w.open(db.Options{Now: now})
		w.ok(d.PutExpiring(w.ctx, []byte("old"), []byte("v"), db.TTL(time.Hour)))
		offset.Store(int64(2 * time.Hour))
		d.link.SetFaults(storetest.Faults{Skew: 2 * time.Hour})
		if reads {
			w.lacks(d, "old")
		}
		w.ok(d.PutExpiring(w.ctx, []byte("new"), []byte("v"), db.TTL(time.Hour)))
		pass(time.Minute)
		w.holds(d, rows{"new": "v"})
	})
}

func TestReplyFromBeforeASleepDoesNotSetTheTime(t *testing.T) {
	story(t, func(w *world) {
		now, offset := steppable()
		d := w.open(db.Options{Now: now})
		d.on(func(_ context.Context, e storetest.Event) error {
			if e.After && e.Name == "MANIFEST" && offset.CompareAndSwap(0, int64(2*time.Hour)) {
				d.link.SetFaults(storetest.Faults{Skew: 2 * time.Hour})
			}
			return nil
		})
		w.ok(d.Sync(w.ctx))
		w.expect(offset.Load() != 0, "the machine has not slept")
		w.ok(d.PutExpiring(w.ctx, []byte("new"), []byte("v"), db.TTL(time.Hour)))
		pass(time.Minute)
		w.holds(d, rows{"new": "v"})
	})
}

func TestSnapshotKeepsAPartThatExpiresLater(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(db.Options{MergeOperator: db.Append()})
		w.ok(d.PutExpiring(w.ctx, []byte("k"), []byte("a"), db.TTL(time.Minute)))
		d.merge("k", "b")
		w.ok(d.Flush(w.ctx))
		snapshot := d.snapshot()
		pass(2 * time.Minute)
		d.compact(full)
		for range 3 {
			w.expect(w.get(d, "k") == "b", "the part has not expired")
		}
		w.expect(w.get(snapshot, "k") == "ab", "the snapshot has changed")
	})
}

func TestStoredTimeThatIsAheadCanBeReset(t *testing.T) {
	story(t, func(w *world) {
		p := w.process(defaults)
		p.link.SetFaults(storetest.Faults{Skew: 365 * day})
		d := p.open()
		d.load(rows{"flushed": "1"})
		d.put("logged", "1")
		d.kill()

		d = w.open(defaults)
		w.expect(strings.Contains(d.Stats().LastFailure, "ResetTime"), "the last failure is %q", d.Stats().LastFailure)
		d.put("logged", "2")
		d.kill()
		r := w.follow(defaults)

		d = w.open(db.Options{ResetTime: true})
		w.ok(d.PutExpiring(w.ctx, []byte("k"), []byte("v"), db.At(time.Now().Add(day))))
		w.ok(r.Sync(w.ctx))
		want := rows{"flushed": "1", "logged": "2", "k": "v"}
		w.holds(d, want)
		w.holds(r, want)
		d.kill()
		d = w.open(defaults)
		w.holds(d, want)
		pass(day)
		w.lacks(d, "k")
	})
}

func TestHandleThatLostTheStoreStopsServingStaleRows(t *testing.T) {
	variants(t, map[string]func(w *world) (db.Handle, *process){
		"a reader":          func(w *world) (db.Handle, *process) { r := w.follow(defaults); return r, r.process },
		"a replaced writer": func(w *world) (db.Handle, *process) { d := w.open(defaults); return d, d.process },
	}, func(w *world, open func(w *world) (db.Handle, *process)) {
		d := w.open(defaults)
		d.put("k", "v")
		d.close()
		h, p := open(w)
		patient := w.follow(db.Options{MaxStaleness: day})
		w.holds(h, rows{"k": "v"})
		w.holds(patient, rows{"k": "v"})
		p.link.SetFaults(storetest.Faults{Outage: true})
		patient.link.SetFaults(storetest.Faults{Outage: true})
		w.ok(w.open(defaults).Delete(w.ctx, []byte("k")))

		pass(29 * time.Second)
		w.expect(w.get(h, "k") == "v" && h.Stats().Staleness == 29*time.Second, "the handle says %+v", h.Stats())
		pass(2 * time.Second)
		w.takesAtMost(25*time.Second, func() {
			w.ok(together(100, func(int) error {
				if _, err := h.Get(w.ctx, []byte("k")); !errors.Is(err, db.ErrUnavailable) {
					return fmt.Errorf("a stale read gave the error %v", err) //nolint:errorlint // it may be nil
				}
				return nil
			}))
		})
		w.fails(failure(tryScan(w.ctx, h, all, false)), db.ErrUnavailable, "MaxStaleness")
		w.fails(failure(h.Snapshot(nil)), db.ErrUnavailable)
		w.expect(w.get(patient, "k") == "v", "the option was ignored")

		p.link.SetFaults(storetest.Faults{})
		_, err := h.Get(w.ctx, []byte("k"))
		w.expect(errors.Is(err, db.ErrNotFound) || errors.Is(err, db.ErrFenced), "once the store is back, a read gives %v", err)
	})
}

func TestEmptyStringDeletesNothing(t *testing.T) {
	story(t, func(w *world) {
		d, want := w.open(db.Options{Retention: time.Hour}), rows{"\x00": "1", "a": "2", "z": "3"}
		d.write(want, nil)
		tenant := ""
		for _, keys := range []db.Range{{}, db.Prefix([]byte(tenant)), db.Prefix(nil), between("a", tenant), between(tenant, tenant)} {
			var b db.Batch
			b.DeleteRange(keys)
			w.fails(d.DeleteRange(w.ctx, keys), db.ErrInvalid)
			w.fails(failure(d.Write(w.ctx, &b, nil)), db.ErrInvalid)
			w.fails(d.Update(w.ctx, func(tx *db.Txn) error { return tx.DeleteRange(keys) }), db.ErrInvalid)
		}
		w.holds(d, want)

		// What a feed delivers can be applied to another database as it is.
		feed, err := d.Feed(w.ctx, d.Stats().Durable)
		w.ok(err)
		defer feed.Close()
		replica := w.elsewhere().open(defaults)
		replica.write(want, nil)
		for i, keys := range []db.Range{{Start: []byte("b")}, db.Everything()} {
			w.ok(d.DeleteRange(w.ctx, keys))
			c, err := feed.Next(w.ctx)
			w.ok(errors.Join(err, replica.DeleteRange(w.ctx, c.Changes[0].Range)))
			w.holds(replica, []rows{{"\x00": "1", "a": "2"}, {}}[i])
		}
	})
}

func TestNoExpiryIsGainedOrLostByAccident(t *testing.T) {
	story(t, func(w *world) {
		src := w.elsewhere().open(defaults)
		src.put("permanent", "1")
		w.ok(src.PutExpiring(w.ctx, []byte("leased"), []byte("1"), db.TTL(2*time.Hour)))
		w.ok(src.PutExpiring(w.ctx, []byte("far"), []byte("1"), db.At(time.Unix(1<<62, 0))))

		d := w.open(db.Options{DefaultTTL: time.Hour})
		w.ok(failure(d.Ingest(w.ctx, src.Scan(w.ctx, all, nil))))
		for _, k := range []string{"permanent", "leased"} {
			w.ok(failure(d.CompareAndSwap(w.ctx, []byte(k), []byte("1"), []byte("2"))))
		}
		d.close()
		d = w.open(defaults) // as a tool would
		d.put("by a tool", "1")
		d.close()
		d = w.open(db.Options{DefaultTTL: -1})
		d.put("after its end", "1")

		want := rows{"permanent": "2", "far": "1", "after its end": "1"}
		pass(90 * time.Minute)
		w.holds(d, want.with(rows{"leased": "2"}))
		pass(time.Hour)
		w.holds(d, want)
	})
}

func TestSecondCloseWaitsForTheFirst(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(defaults)
		held := d.hold(puts(slots))
		d.write(rows{"k": "v"}, noWait)
		first := start(func() error { return d.Close(w.ctx) })
		held.await()
		w.fails(d.Close(w.within(time.Second)), errDeadline)
		time.AfterFunc(time.Second, held.release)
		w.ok(d.Close(w.ctx))
		d.link.Kill()
		w.ok(first())
		w.holds(w.open(defaults), rows{"k": "v"})
	})
}

func TestTimesNeverFallAsNumbersRise(t *testing.T) {
	story(t, func(w *world) {
		d := w.process(defaults).slowed(roundTrip).open()
		w.ok(failure(d.Ingest(w.ctx, func(yield func(db.Row, error) bool) {
			yield(db.Row{Key: []byte("ingested")}, nil)
			pass(time.Second)
			d.put("meanwhile", "1")
		})))
		d.put("later", "1")
		d.throughUpkeep(func() {
			var last db.Row
			for _, k := range []string{"meanwhile", "ingested", "later"} {
				row, err := d.GetRow(w.ctx, []byte(k), nil)
				w.expect(err == nil && row.Seq > last.Seq && !row.Written.Before(last.Written), "%+v follows %+v (%v)", row, last, err)
				last = row
			}
		})
	})
}

func TestWhatIsLeftOpenShowsWithItsAge(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(defaults)
		cursor := d.Cursor(w.ctx, all, nil)
		pass(time.Minute)
		tx := d.begin(nil)
		pass(time.Minute)
		feed, err := d.Feed(w.ctx, 0)
		w.ok(err)
		pass(time.Minute)
		s := d.Stats()
		w.expect(s.Cursors == 1 && s.Transactions == 1 && s.Feeds == 1 &&
			s.OldestCursor == 3*time.Minute && s.OldestTransaction == 2*time.Minute && s.OldestFeed == time.Minute, "got %+v", s)
		cursor.Close()
		feed.Close()
		w.ok(errors.Join(failure(tx.Commit(w.ctx)), tx.Rollback(w.ctx)))
		s = d.Stats()
		w.expect(s.Cursors+s.Transactions+s.Feeds == 0 && s.OldestCursor == 0, "got %+v", s)
	})
}

func TestFeedRefusesAPositionJustAhead(t *testing.T) {
	story(t, func(w *world) {
		d, r := w.open(defaults), w.follow(defaults)
		seq := d.write(rows{"k": "v"}, nil)
		for _, h := range []db.Handle{d, r} {
			w.fails(failure(h.Feed(w.ctx, seq+1)), db.ErrInvalid)
			feed, err := h.Feed(w.ctx, seq)
			w.ok(err)
			feed.Close()
		}
	})
}
