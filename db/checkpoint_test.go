package db_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestCheckpointOutlivesCompactionAndGC(t *testing.T) {
	inEverySetup(t, func(w *World) {
		d := w.OpenDB("p")
		w.Flushed(d, "a=1", "b=1")
		w.Put(d, "b=2", "c=2")
		c := w.Checkpoint("p", "before")
		if c.Seq != d.Stats().Durable || !c.Created.Equal(time.Now()) || !c.Expires.IsZero() {
			w.Fatalf("got %+v at write %d", c, d.Stats().Durable)
		}
		w.Put(d, "a=3", "d=3")
		churn(w, "p", d)
		w.HoldsAt("p@before", "a=1", "b=2", "c=2")
		w.HoldsAt("p", "a=3", "b=2", "c=2", "d=3")

		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "before", w.Keyless()))
		if report := w.Named("p").Collect(); report.Tables == 0 || report.Slots == 0 || len(w.Named("p").Objects("/checkpoints/")) > 0 {
			w.Fatalf("the checkpoint's objects were not freed: %+v", report)
		}
	})
}

func TestCheckpointOfACrashedOrReleasedWriterHoldsItsWAL(t *testing.T) {
	Story(t, func(w *World) {
		o, faulty := w.Faulty(0)
		d := w.OpenDBWith("p", o)
		w.Put(d, "a=1")
		faulty.Kill()
		crashed := w.Checkpoint("p", "crashed")

		d = w.OpenDB("p")
		if idle := w.Checkpoint("p", "idle"); idle.Seq != crashed.Seq {
			w.Fatalf("no write was made, but the checkpoint moved from %d to %d", crashed.Seq, idle.Seq)
		}
		w.Put(d, "b=2")
		w.OK(d.Release(w.Ctx))
		w.Checkpoint("p", "released")
		churn(w, "p", w.OpenDB("p"))
		w.HoldsAt("p@crashed", "a=1")
		w.HoldsAt("p@idle", "a=1")
		w.HoldsAt("p@released", "a=1", "b=2")
	})
}

func TestWritersCheckpointIncludesWritesThatDidNotWait(t *testing.T) {
	for _, noWAL := range []bool{false, true} {
		Story(t, func(w *World) {
			w.Base.NoWAL = noWAL
			d := w.OpenDB("p")
			var b db.Batch
			b.Put([]byte("a"), []byte("1"))
			seq, err := d.Write(w.Ctx, &b, &db.WriteOptions{NoWait: true})
			w.OK(err)
			c, err := d.Checkpoint(w.Ctx, "c", 0)
			w.OK(err)
			if c.Seq != seq {
				w.Fatalf("the checkpoint ends at %d, not %d", c.Seq, seq)
			}
			w.HoldsAt("p@c", "a=1")
			w.OK(d.Close(w.Ctx))
			_, err = d.Checkpoint(w.Ctx, "late", 0)
			w.Fails(err, db.ErrClosed)
		})
	}
}

func TestCheckpointsBesideABusyWriterOnAFlakyStore(t *testing.T) {
	inEverySetup(t, func(w *World) {
		busy, kept := startBusyWriter(w, "p"), map[string][]string{}
		defer busy.stop()
		for i := range 10 {
			name := fmt.Sprint("c", i)
			kept[name] = busy.captures("p@"+name, func() error {
				_, err := db.CreateCheckpoint(w.Ctx, w.URLOf("p"), name, 0, flaky(w, uint64(i)))
				return err
			})
		}
		for name, rows := range kept {
			w.HoldsAt("p@"+name, rows...)
		}
	})
}

func TestCheckpointStopsBeforeAnIngestThatOvertakesIt(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		w.Put(d, "a=1", "b=1")
		o, faulty := w.Faulty(0)
		faulty.Once(Lists(Slots), func() {
			w.Put(d, "c=1")
			_, err := d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) { yield(db.Row{Key: []byte("i"), Value: []byte("2")}, nil) })
			w.OK(err)
			w.Put(d, "x=3", "y=3")
		})
		_, err := db.CreateCheckpoint(w.Ctx, w.URLOf("p"), "c", 0, o)
		w.OK(err)
		churn(w, "p", d)
		w.HoldsAt("p@c", "a=1", "b=1", "c=1")
	})
}

func TestCheckpointLeavesOutSlotsBeyondOneThatHasNotLanded(t *testing.T) {
	Story(t, func(w *World) {
		o, faulty := w.Faulty(0)
		d := w.OpenDBWith("p", o)
		w.Put(d, "a=1")
		faulty.SetHook(func(ctx context.Context, event storetest.Event) error {
			if event.Op == storetest.Put && strings.HasSuffix(event.Name, "/000000000001") {
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		})
		for _, key := range []string{"b", "c"} {
			brief, cancel := context.WithTimeout(w.Ctx, 200*time.Millisecond)
			w.Fails(d.Put(brief, []byte(key), nil), db.ErrOutcomeUnknown)
			cancel()
		}
		w.Checkpoint("p", "c")
		faulty.Kill()
		churn(w, "p", w.OpenDB("p"))
		w.HoldsAt("p@c", "a=1")
	})
}

func TestKilledCheckpointIsWholeOrAbsentAndLeavesNothingForEver(t *testing.T) {
	AtEveryStep(t, func(w *World, victim *db.Options) {
		d := w.OpenDB("p")
		w.Flushed(d, "a=1")
		w.Put(d, "b=1")
		_, reported := db.CreateCheckpoint(w.Ctx, w.URLOf("p"), "c", 0, victim)
		w.Put(d, "a=2")
		churn(w, "p", d)
		if _, err := w.PairsAt("p@c"); err == nil || reported == nil {
			w.HoldsAt("p@c", "a=1", "b=1")
			return
		}
		w.SameList(checkpointNames(w, "p"))
		time.Sleep(11 * time.Minute)
		w.Named("p").Collect()
		w.SameList(append(w.Named("p").Objects(Slots), w.Named("p").Objects("/checkpoints/")...))
	})
}

func TestNameOfAnUnfinishedCheckpointCanBeUsedAtOnce(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		o, faulty := w.Faulty(0)
		faulty.Once(Asks("/checkpoints/", storetest.Put), func() {
			w.Put(d, "a=1")
			w.Checkpoint("p", "c")
		})
		_, err := db.CreateCheckpoint(w.Ctx, w.URLOf("p"), "c", 0, o)
		w.Fails(err, db.ErrConflict, "replaced")
		w.HoldsAt("p@c", "a=1")
	})
}

func TestCheckpointLifetimes(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		w.Flushed(d, "a=1")
		_, err := d.Checkpoint(w.Ctx, "c", time.Hour)
		w.OK(err)
		w.Put(d, "a=2")
		churn(w, "p", d)

		time.Sleep(50 * time.Minute)
		c, err := db.ExtendCheckpoint(w.Ctx, w.URLOf("p"), "c", time.Hour, w.Keyless())
		w.OK(err)
		if time.Until(c.Expires) != time.Hour {
			w.Fatalf("it expires in %v", time.Until(c.Expires))
		}
		time.Sleep(50 * time.Minute)
		w.Named("p").Collect()
		w.HoldsAt("p@c", "a=1")
		r, err := db.OpenCheckpoint(w.Ctx, w.URLOf("p"), "c", w.Options())
		w.OK(err)
		defer r.Close(w.Ctx)

		time.Sleep(10 * time.Minute)
		w.SameList(checkpointNames(w, "p"))
		_, err = w.PairsAt("p@c")
		w.Fails(err, db.ErrExpired, "lifetime")
		_, err = db.ExtendCheckpoint(w.Ctx, w.URLOf("p"), "c", 0, w.Keyless())
		w.Fails(err, db.ErrExpired, "lifetime")
		w.Named("p").Collect()
		_, err = r.Get(w.Ctx, []byte("a"))
		w.Fails(err, db.ErrExpired, "GC")
	})
}

func TestReaderAtACheckpointStaysThereAndWritesNothing(t *testing.T) {
	Story(t, func(w *World) {
		d := w.OpenDB("p")
		w.OK(d.PutExpiring(w.Ctx, []byte("brief"), []byte("1"), db.TTL(time.Minute)))
		w.Put(d, "a=1")
		c := w.Checkpoint("p", "c")
		w.Put(d, "a=2")

		o, faulty := w.Faulty(0)
		r, err := db.OpenCheckpoint(w.Ctx, w.URLOf("p"), "c", o)
		w.OK(err)
		w.OK(errors.Join(r.Sync(w.Ctx), r.WaitDurable(w.Ctx, c.Seq)))
		w.SameList(w.Pairs(r), "a=1", "brief=1")
		time.Sleep(time.Minute)
		w.SameList(w.Pairs(r), "a=1")

		snapshot, err := r.Snapshot(&db.SnapshotOptions{Durable: true})
		w.OK(err)
		if snapshot.Seq() != c.Seq || r.Stats().Durable != c.Seq {
			w.Fatalf("the reader is at %d, not %d", snapshot.Seq(), c.Seq)
		}
		w.Fails(r.WaitDurable(w.Ctx, c.Seq+1), db.ErrInvalid, "not in the checkpoint")
		_, err = r.Feed(w.Ctx, c.Seq)
		w.Fails(err, db.ErrInvalid, "no feed")
		_, err = r.Promote(w.Ctx, nil)
		w.Fails(err, db.ErrInvalid, "promoted")
		w.OK(r.Close(w.Ctx))
		if faulty.Requests(storetest.Put, storetest.Delete) > 0 {
			w.Fatal(faulty.Trace())
		}
	})
}

func TestBadCheckpointRequestsAreRefused(t *testing.T) {
	Story(t, func(w *World) {
		create := func(database, name string, lifetime time.Duration) error {
			_, err := db.CreateCheckpoint(w.Ctx, w.URLOf(database), name, lifetime, w.Options())
			return err
		}
		w.OpenDB("p")
		w.OK(create("p", "before the upgrade", 0))
		w.Fails(create("p", "before the upgrade", 0), db.ErrInvalid, "already exists")
		for _, name := range []string{"", "a\nb", "\x1b[2J", "\xff", strings.Repeat("n", 129)} {
			w.Fails(create("p", name, 0), db.ErrInvalid, "name")
		}
		w.Fails(create("p", "c", -time.Second), db.ErrInvalid, "negative")
		w.Fails(create("typo", "c", 0), db.ErrNoDatabase, "typo")
		w.Fails(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "c", w.Options()), db.ErrInvalid, `no checkpoint "c"`)
		w.SameList(checkpointNames(w, "p"), "before the upgrade")
	})
}
