package db_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func (e *estate) tryBackup(name string, src db.Source, o *db.Options) error {
	_, err := db.Backup(e.ctx, e.url(name), src, &db.AdminOptions{Options: *o})
	return err
}

func (e *estate) backup(name string, src db.Source) db.BackupReport {
	e.Helper()
	report, err := db.Backup(e.ctx, e.url(name), src, e.admin())
	e.ok(err)
	return report
}

func TestBackupOfACloneStandsAlone(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		rows := e.load(e.open("p"), "k", 1000)
		e.clone("c", e.part("p", "k0100", ""))
		c := e.open("c")
		e.put(c, "x=1")
		folder, o := e.TempDir(), e.admin()
		var last db.Progress
		o.Progress = func(p db.Progress) { last = p }
		report, err := db.Backup(e.ctx, folder, e.source("c", ""), o)
		e.ok(err)
		if report.Seq != c.Stats().Durable || report.Copied != report.Tables || last.Done == 0 || last.Done != last.Total {
			e.Fatalf("got %+v after %+v", report, last)
		}
		e.same(e.checkpoints("c"))
		e.ok(errors.Join(db.Destroy(e.ctx, e.url("c"), e.keyless()), db.Destroy(e.ctx, e.url("p"), e.keyless())))

		restored, err := db.Open(e.ctx, folder, &db.Options{Keyring: e.base.Keyring, MustExist: true})
		e.ok(err)
		e.put(restored, "y=1")
		e.same(e.scan(restored), append(rows[100:], "x=1", "y=1")...)
		e.ok(restored.Close(e.ctx))
	})
}

func TestBackupSendsOnlyWhatIsNewAndDropsWhatIsOld(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		rows := e.load(p, "k", 1000)
		first := e.backup("b", e.source("p", ""))
		e.checkpoint("b", "monday")
		r, err := db.OpenReader(e.ctx, e.url("b"), e.options())
		e.ok(err)

		e.flushed(p, "x=1")
		if second := e.backup("b", e.source("p", "")); second.Copied != 1 || second.Tables != first.Tables+1 {
			e.Fatalf("got %+v after %+v", second, first)
		}
		e.ok(r.Sync(e.ctx))
		e.same(e.scan(r), append(rows, "x=1")...)
		e.ok(r.Close(e.ctx))

		e.ok(e.store.Delete(e.ctx, e.objects("b", "/tables/0000000003")))
		if mended := e.backup("b", e.source("p", "")); mended.Copied != 1 {
			e.Fatalf("a lost table was not sent again: %+v", mended)
		}
		e.churn("p", p)
		e.backup("b", e.source("p", ""))
		e.holds("b@monday", rows...)
		e.ok(db.DeleteCheckpoint(e.ctx, e.url("b"), "monday", e.options()))
		last := e.backup("b", e.source("p", ""))
		if stored := len(e.objects("b", "/tables/")); last.Copied != 0 || stored != last.Tables {
			e.Fatalf("%d tables are stored after %+v", stored, last)
		}
		e.holds("b", append(rows, "x=1")...)
	})
}

func TestKilledBackupKeepsThePreviousOneAndItsOwnProgress(t *testing.T) {
	for _, first := range []bool{true, false} {
		atEveryStep(t, func(e *estate, victim *db.Options) {
			p := e.open("p")
			e.flushed(p, "a=old")
			if !first {
				e.backup("b", e.source("p", ""))
			}
			e.flushed(p, "a=new")
			e.flushed(p, "b=new")
			e.put(p, "c=new")
			reported := e.tryBackup("b", e.source("p", ""), victim)

			switch rows, err := e.read("b"); {
			case reported == nil || len(rows) > 1:
				e.holds("b", "a=new", "b=new", "c=new")
			case first:
				e.fails(err, db.ErrInvalid, "")
			default:
				e.collect("b")
				e.holds("b", "a=old")
			}
			// Copies have long numbers, unlike the table that is built from the WAL.
			arrived := len(slices.DeleteFunc(e.objects("b", "/tables/"), func(name string) bool { return strings.HasSuffix(name, "-000000.sst") }))
			if report := e.backup("b", e.source("p", "")); report.Copied != 4-arrived || len(e.objects("b", "/tables/")) != 4 {
				e.Fatalf("%d tables had arrived, and then %+v left %v", arrived, report, e.objects("b", "/tables/"))
			}
			e.holds("b", "a=new", "b=new", "c=new")
			e.same(e.checkpoints("p"))
		})
	}
}

func TestSlowBackupOutlastsGCOnBothSides(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.backup("b", e.source("p", ""))
		rows := e.load(p, "k", 3000)
		e.put(p, "x=1")
		o := e.admin()
		o.Memory, o.MemtableSize = 8<<10, 8<<10 // one table at a time
		o.Progress = func(db.Progress) {
			time.Sleep(6 * time.Minute)
			e.ok(p.Compact(e.ctx, &db.CompactOptions{Full: true}))
			e.collect("p")
			e.collect("b")
		}
		_, err := db.Backup(e.ctx, e.url("b"), e.source("p", ""), o)
		e.ok(err)
		e.holds("b", append(rows, "x=1")...)
	})
}

func TestBackupsBesideABusyWriterOnAFlakyStore(t *testing.T) {
	inEveryEstate(t, func(e *estate) {
		w := e.busyWriter("p")
		defer w.stop()
		for seed := range uint64(8) {
			rows := w.captures("b", func() error { return e.tryBackup("b", e.source("p", ""), e.flaky(seed)) })
			e.holds("b", rows...)
		}
	})
}

func TestRivalBackupsLeaveAWholeOne(t *testing.T) {
	for seed := range uint64(30) {
		inEstate(t, func(e *estate) {
			p := e.open("p")
			e.flushed(p, "a=1")
			e.put(p, "b=1")
			backup := func(o *db.Options) error { return e.tryBackup("b", e.source("p", ""), o) }
			if errs := e.race(seed, backup, backup); errs[0] != nil && errs[1] != nil {
				e.Fatalf("seed %d: %v", seed, errs)
			}
			e.same(e.checkpoints("p"))
			e.collect("b")
			e.holds("b", "a=1", "b=1")
		})
	}
}

func TestCancelledBackupRemovesItsCheckpoint(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.flushed(e.open("p"), "a=1")
		o, faulty := e.process(0)
		ctx, cancel := context.WithCancel(e.ctx)
		e.once(faulty, storetest.Put, "/tables/", cancel)
		_, err := db.Backup(ctx, e.url("b"), e.source("p", ""), &db.AdminOptions{Options: *o})
		e.fails(err, context.Canceled, "")
		e.same(e.checkpoints("p"))
	})
}

func TestBackupOfANamedCheckpointOnlyReadsItsSource(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.put(p, "a=1")
		e.checkpoint("p", "c")
		e.put(p, "a=2")
		e.ok(e.tryBackup("b", e.source("p", "c"), e.readOnly("p/")))
		e.holds("b", "a=1")
	})
}

func TestBackupRefusesToCopyDamage(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=1")
		e.backup("b", e.source("p", ""))
		e.flushed(p, "a=2")
		name := e.objects("p", "/tables/")[1]
		e.flip(name)
		e.fails(e.tryBackup("b", e.source("p", ""), e.options()), db.ErrCorrupt, name[2:])
		e.holds("b", "a=1")
	})
}

func TestBackupRefusesToOverwriteAnythingElse(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.put(p, "a=1")
		e.checkpoint("p", "old")
		e.put(p, "a=2")
		e.put(e.open("q"), "q=1")
		for _, name := range []string{"newer", "opened"} {
			e.backup(name, e.source("p", ""))
		}
		e.ok(e.open("opened").Close(e.ctx))
		e.backup("foreign", e.source("q", ""))
		e.backup("partial", e.part("p", "a", "b"))
		_, err := e.store.Put(e.ctx, "photos/cat.jpg", []byte("meow"), objstore.Condition{})
		e.ok(err)

		o, faulty := e.process(0)
		for name, saying := range map[string]string{
			"p": "no backup", "q": "no backup", "opened": "writer has opened", "newer": "newer",
			"foreign": "another database", "partial": "key range", "photos": "cat.jpg",
		} {
			e.fails(e.tryBackup(name, e.source("p", "old"), o), db.ErrInvalid, saying)
		}
		if faulty.Requests(storetest.Put, storetest.Delete) > 0 {
			e.Fatal(faulty.Trace())
		}
	})
}

func TestBackupGivesWayToAWriterThatOpensTheCopy(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=1")
		e.backup("b", e.source("p", ""))
		e.flushed(p, "a=2")
		o, faulty := e.process(0)
		e.once(faulty, storetest.Put, "/tables/", func() { e.put(e.open("b"), "mine=1") })
		e.fails(e.tryBackup("b", e.source("p", ""), o), db.ErrInvalid, "writer has opened")
		e.holds("b", "a=1", "mine=1")
	})
}
