package contract

import (
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func takeLock(d *Writer, owner string) error {
	var b db.Batch
	b.IfAbsent([]byte("lock"))
	b.PutExpiring([]byte("lock"), []byte(owner), db.TTL(time.Minute))
	return Failure(d.Write(d.World.Ctx, &b, nil))
}

func releaseLock(d *Writer, owner string) error {
	var b db.Batch
	b.IfEqual([]byte("lock"), []byte(owner))
	b.Delete([]byte("lock"))
	return Failure(d.Write(d.World.Ctx, &b, nil))
}

func TestLockHasOneHolderUntilItExpires(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(db.Options{}).Slowed(RoundTrip).Open()
		var winners atomic.Int64
		w.OK(Together(50, func(i int) error {
			err := takeLock(d, Key(i))
			if err == nil {
				winners.Add(1)
			} else if !errors.Is(err, db.ErrConflict) {
				return err
			}
			return nil
		}))
		w.Expect(winners.Load() == 1, "%d callers took the lock", winners.Load())
		first := w.Get(d, "lock")
		w.Fails(takeLock(d, "late"), db.ErrConflict, "the row exists")
		Pass(time.Minute)
		w.Fails(releaseLock(d, first), db.ErrConflict, "the row is absent")
		w.OK(takeLock(d, "late"))
		w.Fails(releaseLock(d, first), db.ErrConflict, "another value")
		w.OK(releaseLock(d, "late"))
		w.Lacks(d, "lock")
	})
}

func TestConditionIsRefusedOnlyByWhatIsDurable(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{})
		slots := d.Link.Hold(Puts(Slots))
		w.OK(Failure(d.PutWith(w.Ctx, []byte("lock"), nil, &db.WriteOptions{NoWait: true})))
		var b db.Batch
		b.IfAbsent([]byte("lock"))
		w.Fails(Failure(d.Write(w.Ctx, &b, &db.WriteOptions{NoWait: true})), db.ErrConflict)
		err := Failure(d.Write(w.Within(time.Second), &b, nil))
		w.Expect(err != nil && !errors.Is(err, db.ErrConflict), "while the rival may yet be lost, got %v", err)
		slots.Release()
		w.Fails(Failure(d.Write(w.Ctx, &b, nil)), db.ErrConflict)
	})
}

func TestColdConditionsAreFetchedTogether(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := w.Open(db.Options{}), Numbered(1000, "", 200)
		d.MustLoad(rows)
		d = d.Reopen()
		d.Slowed(RoundTrip)
		var b db.Batch
		for _, k := range rows.Keys() {
			b.IfEqual([]byte(k), []byte(rows[k]))
		}
		b.Put([]byte("checked"), nil)
		w.TakesAtMost(12*RoundTrip, func() { w.OK(Failure(d.Write(w.Ctx, &b, nil))) })
	})
}

func TestInvalidConditionRefusesTheBatch(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{})
		var b db.Batch
		b.IfAbsent(nil)
		w.Fails(Failure(d.Write(w.Ctx, &b, nil)), db.ErrInvalid, "condition")
		for _, err := range b.Changes() {
			w.Fails(err, db.ErrInvalid)
		}
		b.Reset()
		b.IfEqual([]byte("k"), nil)
		b.Reset()
		b.Put([]byte("k"), nil)
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))
	})
}
