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
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

const day = 24 * time.Hour

// steppable returns a local clock, and the offset by which a test sets it.
func steppable() (func() time.Time, *atomic.Int64) {
	offset := new(atomic.Int64)
	return func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }, offset
}

func TestClockThatIsSetAheadExpiresNothing(t *testing.T) {
	Story(t, func(w *World) {
		now, offset := steppable()
		o := db.Options{Now: now}
		d, r := w.Process(o).Slowed(RoundTrip).Open(), w.Process(o).Slowed(RoundTrip).Follow()
		w.OK(d.PutExpiring(w.Ctx, []byte("k"), []byte("v"), db.TTL(30*day)))
		w.OK(r.Sync(w.Ctx))
		for i := range 50 {
			Pass(time.Duration(i) * 310 * time.Millisecond)
			offset.Store(int64(365 * day))
			if i%2 == 0 {
				d.MustPut("other", "v")
			}
			Pass(time.Duration(i%5) * 15 * time.Second)
			w.Expect(w.Get(d, "k") == "v" && w.Get(r, "k") == "v", "the row has changed")
			offset.Store(0)
		}
		d.MustCompact(full)
		d = d.Reopen()
		d.MustPut("last", "v")
		row, err := d.GetRow(w.Ctx, []byte("last"), nil)
		w.Expect(err == nil && time.Since(row.Written).Abs() < time.Second && w.Get(d, "k") == "v", "got %+v, %v", row, err)
	})
}

func TestMachineThatSleptAsksTheStoreForTheTime(t *testing.T) {
	Variants(t, map[string]bool{"it reads first": true, "it writes first": false}, func(w *World, reads bool) {
		now, offset := steppable()
		d := w.Open(db.Options{Now: now})
		w.OK(d.PutExpiring(w.Ctx, []byte("old"), []byte("v"), db.TTL(time.Hour)))
		offset.Store(int64(2 * time.Hour))
		d.Link.SetFaults(storetest.Faults{Skew: 2 * time.Hour})
		if reads {
			w.Lacks(d, "old")
		}
		w.OK(d.PutExpiring(w.Ctx, []byte("new"), []byte("v"), db.TTL(time.Hour)))
		Pass(time.Minute)
		w.Holds(d, Rows{"new": "v"})
	})
}

func TestReplyFromBeforeASleepDoesNotSetTheTime(t *testing.T) {
	Story(t, func(w *World) {
		now, offset := steppable()
		d := w.Open(db.Options{Now: now})
		d.Link.On(func(_ context.Context, e storetest.Event) error {
			if e.After && e.Name == "MANIFEST" && offset.CompareAndSwap(0, int64(2*time.Hour)) {
				d.Link.SetFaults(storetest.Faults{Skew: 2 * time.Hour})
			}
			return nil
		})
		w.OK(d.Sync(w.Ctx))
		w.Expect(offset.Load() != 0, "the machine has not slept")
		w.OK(d.PutExpiring(w.Ctx, []byte("new"), []byte("v"), db.TTL(time.Hour)))
		Pass(time.Minute)
		w.Holds(d, Rows{"new": "v"})
	})
}

func TestSnapshotKeepsAPartThatExpiresLater(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{MergeOperator: db.Append()})
		w.OK(d.PutExpiring(w.Ctx, []byte("k"), []byte("a"), db.TTL(time.Minute)))
		d.MustMerge("k", "b")
		w.OK(d.Flush(w.Ctx))
		snapshot := d.MustSnapshot()
		Pass(2 * time.Minute)
		d.MustCompact(full)
		for range 3 {
			w.Expect(w.Get(d, "k") == "b", "the part has not expired")
		}
		w.Expect(w.Get(snapshot, "k") == "ab", "the snapshot has changed")
	})
}

func TestStoredTimeThatIsAheadCanBeReset(t *testing.T) {
	Story(t, func(w *World) {
		p := w.Process(defaults)
		p.Link.SetFaults(storetest.Faults{Skew: 365 * day})
		d := p.Open()
		d.MustLoad(Rows{"flushed": "1"})
		d.MustPut("logged", "1")
		d.Kill()

		d = w.Open(defaults)
		w.Expect(strings.Contains(d.Stats().LastFailure, "ResetTime"), "the last failure is %q", d.Stats().LastFailure)
		d.MustPut("logged", "2")
		d.Kill()
		r := w.Follow(defaults)

		d = w.Open(db.Options{ResetTime: true})
		w.OK(d.PutExpiring(w.Ctx, []byte("k"), []byte("v"), db.At(time.Now().Add(time.Hour))))
		w.OK(r.Sync(w.Ctx))
		want := Rows{"flushed": "1", "logged": "2", "k": "v"}
		w.Holds(d, want)
		w.Holds(r, want)
		d.Kill()
		d = w.Open(defaults)
		w.Holds(d, want)
		Pass(time.Hour)
		w.Lacks(d, "k")
	})
}

func TestHandleThatLostTheStoreStopsServingStaleRows(t *testing.T) {
	Variants(t, map[string]func(w *World) (db.Handle, *Process){
		"a reader":          func(w *World) (db.Handle, *Process) { r := w.Follow(defaults); return r, r.Process },
		"a replaced writer": func(w *World) (db.Handle, *Process) { d := w.Open(defaults); return d, d.Process },
	}, func(w *World, open func(w *World) (db.Handle, *Process)) {
		d := w.Open(defaults)
		d.MustPut("k", "v")
		d.MustClose()
		h, p := open(w)
		patient := w.Follow(db.Options{MaxStaleness: day})
		w.Holds(h, Rows{"k": "v"})
		w.Holds(patient, Rows{"k": "v"})
		p.Link.SetFaults(storetest.Faults{Outage: true})
		patient.Link.SetFaults(storetest.Faults{Outage: true})
		w.OK(w.Open(defaults).Delete(w.Ctx, []byte("k")))

		Pass(29 * time.Second)
		w.Expect(w.Get(h, "k") == "v" && h.Stats().Staleness == 29*time.Second, "the handle says %+v", h.Stats())
		Pass(2 * time.Second)
		w.TakesAtMost(25*time.Second, func() {
			w.OK(Together(100, func(int) error {
				if _, err := h.Get(w.Ctx, []byte("k")); !errors.Is(err, db.ErrUnavailable) {
					return fmt.Errorf("a stale read gave the error %v", err) //nolint:errorlint // it may be nil
				}
				return nil
			}))
		})
		w.Fails(Failure(TryScan(w.Ctx, h, all, false)), db.ErrUnavailable, "MaxStaleness")
		w.Fails(Failure(h.Snapshot(nil)), db.ErrUnavailable)
		w.Expect(w.Get(patient, "k") == "v", "the option was ignored")

		p.Link.SetFaults(storetest.Faults{})
		_, err := h.Get(w.Ctx, []byte("k"))
		w.Expect(errors.Is(err, db.ErrNotFound) || errors.Is(err, db.ErrFenced), "once the store is back, a read gives %v", err)
	})
}

func TestEmptyStringDeletesNothing(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(db.Options{Retention: time.Hour}), Rows{"\x00": "1", "a": "2", "z": "3"}
		d.MustWrite(want, nil)
		tenant := ""
		for _, keys := range []db.Range{{}, db.Prefix([]byte(tenant)), db.Prefix(nil), Between("a", tenant), Between(tenant, tenant)} {
			var b db.Batch
			b.DeleteRange(keys)
			w.Fails(d.DeleteRange(w.Ctx, keys), db.ErrInvalid)
			w.Fails(Failure(d.Write(w.Ctx, &b, nil)), db.ErrInvalid)
			w.Fails(d.Update(w.Ctx, func(tx *db.Txn) error { return tx.DeleteRange(keys) }), db.ErrInvalid)
		}
		w.Holds(d, want)

		// What a feed delivers can be applied to another database as it is.
		feed, err := d.Feed(w.Ctx, d.Stats().Durable)
		w.OK(err)
		defer feed.Close()
		replica := w.Elsewhere().Open(defaults)
		replica.MustWrite(want, nil)
		for i, keys := range []db.Range{{Start: []byte("b")}, db.Everything()} {
			w.OK(d.DeleteRange(w.Ctx, keys))
			c, err := feed.Next(w.Ctx)
			w.OK(errors.Join(err, replica.DeleteRange(w.Ctx, c.Changes[0].Range)))
			w.Holds(replica, []Rows{{"\x00": "1", "a": "2"}, {}}[i])
		}
	})
}

func TestNoExpiryIsGainedOrLostByAccident(t *testing.T) {
	Story(t, func(w *World) {
		src := w.Elsewhere().Open(defaults)
		src.MustPut("permanent", "1")
		w.OK(src.PutExpiring(w.Ctx, []byte("leased"), []byte("1"), db.TTL(2*time.Hour)))
		w.OK(src.PutExpiring(w.Ctx, []byte("far"), []byte("1"), db.At(time.Unix(1<<62, 0))))

		d := w.Open(db.Options{DefaultTTL: time.Hour})
		w.OK(Failure(d.Ingest(w.Ctx, src.Scan(w.Ctx, all, nil))))
		for _, k := range []string{"permanent", "leased"} {
			w.OK(Failure(d.CompareAndSwap(w.Ctx, []byte(k), []byte("1"), []byte("2"))))
		}
		d.MustClose()
		d = w.Open(defaults) // as a tool would
		d.MustPut("by a tool", "1")
		d.MustClose()
		d = w.Open(db.Options{DefaultTTL: -1})
		d.MustPut("after its end", "1")

		want := Rows{"permanent": "2", "far": "1", "after its end": "1"}
		Pass(90 * time.Minute)
		w.Holds(d, want.With(Rows{"leased": "2"}))
		Pass(time.Hour)
		w.Holds(d, want)
	})
}

func TestSecondCloseWaitsForTheFirst(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(defaults)
		held := d.Link.Hold(Puts(Slots))
		d.MustWrite(Rows{"k": "v"}, noWait)
		first := Start(func() error { return d.Close(w.Ctx) })
		held.Await()
		w.Fails(d.Close(w.Within(time.Second)), errDeadline)
		time.AfterFunc(time.Second, held.Release)
		w.OK(d.Close(w.Ctx))
		d.Link.Kill()
		w.OK(first())
		w.Holds(w.Open(defaults), Rows{"k": "v"})
	})
}

func TestTimesNeverFallAsNumbersRise(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(defaults).Slowed(RoundTrip).Open()
		w.OK(Failure(d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
			yield(db.Row{Key: []byte("ingested")}, nil)
			Pass(time.Second)
			d.MustPut("meanwhile", "1")
		})))
		d.MustPut("later", "1")
		throughUpkeep(d, func() {
			var last db.Row
			for _, k := range []string{"meanwhile", "ingested", "later"} {
				row, err := d.GetRow(w.Ctx, []byte(k), nil)
				w.Expect(err == nil && row.Seq > last.Seq && !row.Written.Before(last.Written), "%+v follows %+v (%v)", row, last, err)
				last = row
			}
		})
	})
}

func TestWhatIsLeftOpenShowsWithItsAge(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(defaults)
		cursor := d.Cursor(w.Ctx, all, nil)
		Pass(time.Minute)
		tx := d.MustBegin(nil)
		Pass(time.Minute)
		feed, err := d.Feed(w.Ctx, 0)
		w.OK(err)
		Pass(time.Minute)
		s := d.Stats()
		w.Expect(s.Cursors == 1 && s.Transactions == 1 && s.Feeds == 1 &&
			s.OldestCursor == 3*time.Minute && s.OldestTransaction == 2*time.Minute && s.OldestFeed == time.Minute, "got %+v", s)
		cursor.Close()
		feed.Close()
		w.OK(errors.Join(Failure(tx.Commit(w.Ctx)), tx.Rollback(w.Ctx)))
		s = d.Stats()
		w.Expect(s.Cursors+s.Transactions+s.Feeds == 0 && s.OldestCursor == 0, "got %+v", s)
	})
}

func TestFeedRefusesAPositionJustAhead(t *testing.T) {
	Story(t, func(w *World) {
		d, r := w.Open(defaults), w.Follow(defaults)
		seq := d.MustWrite(Rows{"k": "v"}, nil)
		for _, h := range []db.Handle{d, r} {
			w.Fails(Failure(h.Feed(w.Ctx, seq+1)), db.ErrInvalid)
			feed, err := h.Feed(w.Ctx, seq)
			w.OK(err)
			feed.Close()
		}
	})
}
