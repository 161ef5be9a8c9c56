package db_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func tryBackup(w *World, name string, src db.Source, o *db.Options) error {
	_, err := db.Backup(w.Ctx, w.URLOf(name), src, &db.AdminOptions{Options: *o})
	return err
}

func backup(w *World, name string, src db.Source) db.BackupReport {
	w.Helper()
	report, err := db.Backup(w.Ctx, w.URLOf(name), src, w.Admin())
	w.OK(err)
	return report
}

func TestBackupOfACloneStandsAlone(t *testing.T) {
	inEverySetup(t, func(w *World) {
		rows := loadRows(w, w.OpenDB("p"), "k", 1000)
		clone(w, "c", w.Part("p", "k0100", ""))
		c := w.OpenDB("c")
		w.Put(c, "x=1")
		folder, o := w.TempDir(), w.Admin()
		var last db.Progress
		o.Progress = func(p db.Progress) { last = p }
		report, err := db.Backup(w.Ctx, folder, w.Source("c", ""), o)
		w.OK(err)
		if report.Seq != c.Stats().Durable || report.Copied != report.Tables || last.Done == 0 || last.Done != last.Total {
			w.Fatalf("got %+v after %+v", report, last)
		}
		w.SameList(checkpointNames(w, "c"))
		w.OK(errors.Join(db.Destroy(w.Ctx, w.URLOf("c"), w.Keyless()), db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless())))

		restored, err := db.Open(w.Ctx, folder, &db.Options{Keyring: w.Base.Keyring, MustExist: true})
		w.OK(err)
		w.Put(restored, "y=1")
		w.SameList(w.Pairs(restored), append(rows[100:], "x=1", "y=1")...)
		w.OK(restored.Close(w.Ctx))
	})
}

func TestBackupSendsOnlyWhatIsNewAndDropsWhatIsOld(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		rows := loadRows(w, p, "k", 1000)
		first := backup(w, "b", w.Source("p", ""))
		w.Checkpoint("b", "monday")
		r, err := db.OpenReader(w.Ctx, w.URLOf("b"), w.Options())
		w.OK(err)

		w.Flushed(p, "x=1")
		if second := backup(w, "b", w.Source("p", "")); second.Copied != 1 || second.Tables != first.Tables+1 {
			w.Fatalf("got %+v after %+v", second, first)
		}
		w.OK(r.Sync(w.Ctx))
		w.SameList(w.Pairs(r), append(rows, "x=1")...)
		w.OK(r.Close(w.Ctx))

		w.OK(w.Store.Delete(w.Ctx, w.Named("b").Objects("/tables/0000000003")))
		if mended := backup(w, "b", w.Source("p", "")); mended.Copied != 1 {
			w.Fatalf("a lost table was not sent again: %+v", mended)
		}
		w.HoldsAt("b", append(rows, "x=1")...) // which verifies the older versions too
		churn(w, "p", p)
		backup(w, "b", w.Source("p", ""))
		w.HoldsAt("b@monday", rows...)
		w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("b"), "monday", w.Options()))
		last := backupKeeping(w, "b", 1)
		if stored := len(w.Named("b").Objects(Tables)); last.Copied != 0 || stored != last.Tables {
			w.Fatalf("%d tables are stored after %+v", stored, last)
		}
		w.HoldsAt("b", append(rows, "x=1")...)
	})
}

func TestKilledBackupKeepsThePreviousOneAndItsOwnProgress(t *testing.T) {
	for _, first := range []bool{true, false} {
		AtEveryStep(t, func(w *World, victim *db.Options) {
			p := w.OpenDB("p")
			w.Flushed(p, "a=old")
			if !first {
				backup(w, "b", w.Source("p", ""))
			}
			w.Flushed(p, "a=new")
			w.Flushed(p, "b=new")
			w.Put(p, "c=new")
			reported := tryBackup(w, "b", w.Source("p", ""), victim)

			switch rows, err := w.PairsAt("b"); {
			case reported == nil || len(rows) > 1:
				w.HoldsAt("b", "a=new", "b=new", "c=new")
			case first:
				w.Fails(err, db.ErrInvalid)
			default:
				w.Named("b").Collect()
				w.HoldsAt("b", "a=old")
			}
			// Copies have long numbers, unlike the table that is built from the WAL.
			arrived := len(slices.DeleteFunc(w.Named("b").Objects(Tables), func(name string) bool { return strings.HasSuffix(name, "-000000.sst") }))
			if report := backupKeeping(w, "b", 1); report.Copied != 4-arrived || len(w.Named("b").Objects(Tables)) != 4 {
				w.Fatalf("%d tables had arrived, and then %+v left %v", arrived, report, w.Named("b").Objects(Tables))
			}
			w.HoldsAt("b", "a=new", "b=new", "c=new")
			w.SameList(checkpointNames(w, "p"))
		})
	}
}

func TestSlowBackupOutlastsGCOnBothSides(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		backup(w, "b", w.Source("p", ""))
		rows := loadRows(w, p, "k", 3000)
		w.Put(p, "x=1")
		o := w.Admin()
		o.Memory, o.MemtableSize = 8<<10, 8<<10 // one table at a time
		o.Progress = func(db.Progress) {
			time.Sleep(6 * time.Minute)
			w.OK(p.Compact(w.Ctx, &db.CompactOptions{Full: true}))
			w.Named("p").Collect()
			w.Named("b").Collect()
		}
		_, err := db.Backup(w.Ctx, w.URLOf("b"), w.Source("p", ""), o)
		w.OK(err)
		w.HoldsAt("b", append(rows, "x=1")...)
	})
}

func TestBackupsBesideABusyWriterOnAFlakyStore(t *testing.T) {
	inEverySetup(t, func(w *World) {
		busy := startBusyWriter(w, "p")
		defer busy.stop()
		for seed := range uint64(8) {
			rows := busy.captures("b", func() error { return tryBackup(w, "b", w.Source("p", ""), flaky(w, seed)) })
			w.HoldsAt("b", rows...)
		}
	})
}

func TestRivalBackupsLeaveAWholeOne(t *testing.T) {
	for seed := range uint64(30) {
		Story(t, func(w *World) {
			p := w.OpenDB("p")
			w.Flushed(p, "a=1")
			w.Put(p, "b=1")
			backup := func(o *db.Options) error { return tryBackup(w, "b", w.Source("p", ""), o) }
			if errs := race(w, seed, backup, backup); errs[0] != nil && errs[1] != nil {
				w.Fatalf("seed %d: %v", seed, errs)
			}
			w.SameList(checkpointNames(w, "p"))
			w.Named("b").Collect()
			w.HoldsAt("b", "a=1", "b=1")
		})
	}
}

func TestCancelledBackupRemovesItsCheckpoint(t *testing.T) {
	Story(t, func(w *World) {
		w.Flushed(w.OpenDB("p"), "a=1")
		o, faulty := w.Faulty(0)
		ctx, cancel := context.WithCancel(w.Ctx)
		faulty.Once(Puts(Tables), cancel)
		_, err := db.Backup(ctx, w.URLOf("b"), w.Source("p", ""), &db.AdminOptions{Options: *o})
		w.Fails(err, context.Canceled)
		w.SameList(checkpointNames(w, "p"))
	})
}

func TestBackupOfANamedCheckpointOnlyReadsItsSource(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Put(p, "a=1")
		w.Checkpoint("p", "c")
		w.Put(p, "a=2")
		w.OK(tryBackup(w, "b", w.Source("p", "c"), readOnly(w, "p/")))
		w.HoldsAt("b", "a=1")
	})
}

func TestBackupRefusesToCopyDamage(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		backup(w, "b", w.Source("p", ""))
		w.Flushed(p, "a=2")
		name := w.Named("p").Objects(Tables)[1]
		w.Damage(name)
		w.Fails(tryBackup(w, "b", w.Source("p", ""), w.Options()), db.ErrCorrupt, name[2:])
		w.HoldsAt("b", "a=1")
	})
}

func TestBackupRefusesToOverwriteAnythingElse(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Put(p, "a=1")
		w.Checkpoint("p", "old")
		w.Put(p, "a=2")
		w.Put(w.OpenDB("q"), "q=1")
		for _, name := range []string{"newer", "opened"} {
			backup(w, name, w.Source("p", ""))
		}
		w.OK(w.OpenDB("opened").Close(w.Ctx))
		backup(w, "foreign", w.Source("q", ""))
		backup(w, "partial", w.Part("p", "a", "b"))
		_, err := w.Store.Put(w.Ctx, "photos/cat.jpg", []byte("meow"), objstore.Condition{})
		w.OK(err)

		o, faulty := w.Faulty(0)
		for name, saying := range map[string]string{
			"p": "no backup", "q": "no backup", "opened": "writer has opened", "newer": "newer",
			"foreign": "another database", "partial": "key range", "photos": "cat.jpg",
		} {
			w.Fails(tryBackup(w, name, w.Source("p", "old"), o), db.ErrInvalid, saying)
		}
		if faulty.Requests(storetest.Put, storetest.Delete) > 0 {
			w.Fatal(faulty.Trace())
		}
	})
}

func TestBackupGivesWayToAWriterThatOpensTheCopy(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		backup(w, "b", w.Source("p", ""))
		w.Flushed(p, "a=2")
		o, faulty := w.Faulty(0)
		faulty.Once(Puts(Tables), func() { w.Put(w.OpenDB("b"), "mine=1") })
		w.Fails(tryBackup(w, "b", w.Source("p", ""), o), db.ErrInvalid, "writer has opened")
		w.HoldsAt("b", "a=1", "mine=1")
	})
}
