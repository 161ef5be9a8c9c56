package db_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestCheckpointOutlivesCompactionAndGC(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		d := e.open("p")
		e.flushed(d, "a=1", "b=1")
		e.put(d, "b=2", "c=2")
		c := e.checkpoint("p", "before")
		if c.Seq != d.Stats().Durable || !c.Created.Equal(time.Now()) || !c.Expires.IsZero() {
			e.Fatalf("got %+v at write %d", c, d.Stats().Durable)
		}
		e.put(d, "a=3", "d=3")
		e.churn("p", d)
		e.holds("p@before", "a=1", "b=2", "c=2")
		e.holds("p", "a=3", "b=2", "c=2", "d=3")

		e.ok(db.DeleteCheckpoint(e.ctx, e.url("p"), "before", e.keyless()))
		if report := e.collect("p"); report.Tables == 0 || report.Slots == 0 || len(e.objects("p", "/checkpoints/")) > 0 {
			e.Fatalf("the checkpoint's objects were not freed: %+v", report)
		}
	})
}

func TestCheckpointOfACrashedOrReleasedWriterHoldsItsWAL(t *testing.T) {
	inEstate(t, func(e *estate) {
		o, faulty := e.process(0)
		d := e.openWith("p", o)
		e.put(d, "a=1")
		faulty.Kill()
		crashed := e.checkpoint("p", "crashed")

		d = e.open("p")
		if idle := e.checkpoint("p", "idle"); idle.Seq != crashed.Seq {
			e.Fatalf("no write was made, but the checkpoint moved from %d to %d", crashed.Seq, idle.Seq)
		}
		e.put(d, "b=2")
		e.ok(d.Release(e.ctx))
		e.checkpoint("p", "released")
		e.churn("p", e.open("p"))
		e.holds("p@crashed", "a=1")
		e.holds("p@idle", "a=1")
		e.holds("p@released", "a=1", "b=2")
	})
}

func TestWritersCheckpointIncludesWritesThatDidNotWait(t *testing.T) {
	for _, noWAL := range []bool{false, true} {
		inEstate(t, func(e *estate) {
			e.base.NoWAL = noWAL
			d := e.open("p")
			var b db.Batch
			b.Put([]byte("a"), []byte("1"))
			seq, err := d.Write(e.ctx, &b, &db.WriteOptions{NoWait: true})
			e.ok(err)
			c, err := d.Checkpoint(e.ctx, "c", 0)
			e.ok(err)
			if c.Seq != seq {
				e.Fatalf("the checkpoint ends at %d, not %d", c.Seq, seq)
			}
			e.holds("p@c", "a=1")
			e.ok(d.Close(e.ctx))
			_, err = d.Checkpoint(e.ctx, "late", 0)
			e.fails(err, db.ErrClosed, "")
		})
	}
}

func TestCheckpointsBesideABusyWriterOnAFlakyStore(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		w, kept := e.busyWriter("p"), map[string][]string{}
		defer w.stop()
		for i := range 10 {
			name := fmt.Sprint("c", i)
			kept[name] = w.captures("p@"+name, func() error {
				_, err := db.CreateCheckpoint(e.ctx, e.url("p"), name, 0, e.flaky(uint64(i)))
				return err
			})
		}
		for name, rows := range kept {
			e.holds("p@"+name, rows...)
		}
	})
}

func TestCheckpointStopsBeforeAnIngestThatOvertakesIt(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.put(d, "a=1", "b=1")
		o, faulty := e.process(0)
		e.once(faulty, storetest.List, "/wal/", func() {
			e.put(d, "c=1")
			_, err := d.Ingest(e.ctx, func(yield func(db.Row, error) bool) { yield(db.Row{Key: []byte("i"), Value: []byte("2")}, nil) })
			e.ok(err)
			e.put(d, "x=3", "y=3")
		})
		_, err := db.CreateCheckpoint(e.ctx, e.url("p"), "c", 0, o)
		e.ok(err)
		e.churn("p", d)
		e.holds("p@c", "a=1", "b=1", "c=1")
	})
}

func TestCheckpointLeavesOutSlotsBeyondOneThatHasNotLanded(t *testing.T) {
	inEstate(t, func(e *estate) {
		o, faulty := e.process(0)
		d := e.openWith("p", o)
		e.put(d, "a=1")
		faulty.SetHook(func(ctx context.Context, event storetest.Event) error {
			if event.Op == storetest.Put && strings.HasSuffix(event.Name, "/000000000001") {
				<-ctx.Done()
				return ctx.Err()
			}
			return nil
		})
		for _, key := range []string{"b", "c"} {
			brief, cancel := context.WithTimeout(e.ctx, 200*time.Millisecond)
			e.fails(d.Put(brief, []byte(key), nil), db.ErrOutcomeUnknown, "")
			cancel()
		}
		e.checkpoint("p", "c")
		faulty.Kill()
		e.churn("p", e.open("p"))
		e.holds("p@c", "a=1")
	})
}

func TestKilledCheckpointIsWholeOrAbsentAndLeavesNothingForEver(t *testing.T) {
	atEveryStep(t, func(e *estate, victim *db.Options) {
		d := e.open("p")
		e.flushed(d, "a=1")
		e.put(d, "b=1")
		_, reported := db.CreateCheckpoint(e.ctx, e.url("p"), "c", 0, victim)
		e.put(d, "a=2")
		e.churn("p", d)
		if _, err := e.read("p@c"); err == nil || reported == nil {
			e.holds("p@c", "a=1", "b=1")
			return
		}
		e.same(e.checkpoints("p"))
		time.Sleep(11 * time.Minute)
		e.collect("p")
		e.same(append(e.objects("p", "/wal/"), e.objects("p", "/checkpoints/")...))
	})
}

func TestNameOfAnUnfinishedCheckpointCanBeUsedAtOnce(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		o, faulty := e.process(0)
		e.once(faulty, storetest.Put, "/checkpoints/", func() {
			e.put(d, "a=1")
			e.checkpoint("p", "c")
		})
		_, err := db.CreateCheckpoint(e.ctx, e.url("p"), "c", 0, o)
		e.fails(err, db.ErrConflict, "replaced")
		e.holds("p@c", "a=1")
	})
}

func TestCheckpointLifetimes(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.flushed(d, "a=1")
		_, err := d.Checkpoint(e.ctx, "c", time.Hour)
		e.ok(err)
		e.put(d, "a=2")
		e.churn("p", d)

		time.Sleep(50 * time.Minute)
		c, err := db.ExtendCheckpoint(e.ctx, e.url("p"), "c", time.Hour, e.keyless())
		e.ok(err)
		if time.Until(c.Expires) != time.Hour {
			e.Fatalf("it expires in %v", time.Until(c.Expires))
		}
		time.Sleep(50 * time.Minute)
		e.collect("p")
		e.holds("p@c", "a=1")
		r, err := db.OpenCheckpoint(e.ctx, e.url("p"), "c", e.options())
		e.ok(err)
		defer r.Close(e.ctx)

		time.Sleep(10 * time.Minute)
		e.same(e.checkpoints("p"))
		_, err = e.read("p@c")
		e.fails(err, db.ErrExpired, "lifetime")
		_, err = db.ExtendCheckpoint(e.ctx, e.url("p"), "c", 0, e.keyless())
		e.fails(err, db.ErrExpired, "lifetime")
		e.collect("p")
		_, err = r.Get(e.ctx, []byte("a"))
		e.fails(err, db.ErrExpired, "GC")
	})
}

func TestReaderAtACheckpointStaysThereAndWritesNothing(t *testing.T) {
	inEstate(t, func(e *estate) {
		d := e.open("p")
		e.ok(d.PutExpiring(e.ctx, []byte("brief"), []byte("1"), db.TTL(time.Minute)))
		e.put(d, "a=1")
		c := e.checkpoint("p", "c")
		e.put(d, "a=2")

		o, faulty := e.process(0)
		r, err := db.OpenCheckpoint(e.ctx, e.url("p"), "c", o)
		e.ok(err)
		e.ok(errors.Join(r.Sync(e.ctx), r.WaitDurable(e.ctx, c.Seq)))
		e.same(e.scan(r), "a=1", "brief=1")
		time.Sleep(time.Minute)
		e.same(e.scan(r), "a=1")

		snapshot, err := r.Snapshot(&db.SnapshotOptions{Durable: true})
		e.ok(err)
		if snapshot.Seq() != c.Seq || r.Stats().Durable != c.Seq {
			e.Fatalf("the reader is at %d, not %d", snapshot.Seq(), c.Seq)
		}
		e.fails(r.WaitDurable(e.ctx, c.Seq+1), db.ErrInvalid, "not in the checkpoint")
		_, err = r.Feed(e.ctx, c.Seq)
		e.fails(err, db.ErrInvalid, "no feed")
		_, err = r.Promote(e.ctx, nil)
		e.fails(err, db.ErrInvalid, "promoted")
		e.ok(r.Close(e.ctx))
		if faulty.Requests(storetest.Put, storetest.Delete) > 0 {
			e.Fatal(faulty.Trace())
		}
	})
}

func TestBadCheckpointRequestsAreRefused(t *testing.T) {
	inEstate(t, func(e *estate) {
		create := func(database, name string, lifetime time.Duration) error {
			_, err := db.CreateCheckpoint(e.ctx, e.url(database), name, lifetime, e.options())
			return err
		}
		e.open("p")
		e.ok(create("p", "before the upgrade", 0))
		e.fails(create("p", "before the upgrade", 0), db.ErrInvalid, "already exists")
		for _, name := range []string{"", "a\nb", "\x1b[2J", "\xff", strings.Repeat("n", 129)} {
			e.fails(create("p", name, 0), db.ErrInvalid, "name")
		}
		e.fails(create("p", "c", -time.Second), db.ErrInvalid, "negative")
		e.fails(create("typo", "c", 0), db.ErrNoDatabase, "typo")
		e.fails(db.DeleteCheckpoint(e.ctx, e.url("p"), "c", e.options()), db.ErrInvalid, `no checkpoint "c"`)
		e.same(e.checkpoints("p"), "before the upgrade")
	})
}
