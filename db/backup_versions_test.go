package db_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// backupKeeping backs up database p, and says how many versions stay.
func backupKeeping(w *World, name string, versions int) db.BackupReport {
	w.Helper()
	o := w.Admin()
	o.KeepVersions = versions
	report, err := db.Backup(w.Ctx, w.URLOf(name), w.Source("p", ""), o)
	w.OK(err)
	return report
}

// versionsOf returns the rows of each version of a backup, oldest first, and verifies them.
func versionsOf(w *World, name string) (versions []string) {
	w.Helper()
	for _, version := range checkpointNames(w, name) {
		rows, err := w.PairsAt(name + "@" + version)
		w.OK(err)
		versions = append(versions, strings.Join(rows, " "))
	}
	w.OK(Failure(db.Verify(w.Ctx, w.URLOf(name), w.Admin())))
	return versions
}

func TestBackupKeepsSevenVersionsThatShareTheirTables(t *testing.T) {
	inEverySetup(t, func(w *World) {
		p, large := w.OpenDB("p"), "large="+Noise("large", 100<<10)
		w.Flushed(p, large)
		var names []string
		for day := range 10 {
			w.Put(p, fmt.Sprint("day=", day))
			report := backup(w, "b", w.Source("p", ""))
			w.Expect(report.Versions == min(day+1, 7), "day %d: %+v", day, report)
			names = append(names, report.Version)
		}
		w.SameList(checkpointNames(w, "b"), names[3:]...)
		w.Expect(len(w.Named("b").Objects(Values)) == 1, "the large value is stored as %v", w.Named("b").Objects(Values))
		w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()))

		for day := 3; day < 10; day++ {
			w.HoldsAt("b@"+names[day], fmt.Sprint("day=", day), large)
		}
		w.OK(tryBackup(w, "restored", w.Source("b", names[3]), readOnly(w, "b/")))
		w.OK(db.Destroy(w.Ctx, w.URLOf("b"), w.Keyless()))
		w.Base.WALStore = ""
		w.Put(w.OpenDB("restored"), "more=1")
		w.HoldsAt("restored", "day=3", large, "more=1")
	})
}

func TestBytesOfADroppedVersionLeaveTheBackup(t *testing.T) {
	Story(t, func(w *World) {
		w.Base.NoCompression = true
		p := w.OpenDB("p")
		w.Flushed(p, "small=a secret", "large="+strings.Repeat("a secret", 20<<10))
		holding := func() (objects int) {
			for name, data := range w.Contents() {
				if strings.HasPrefix(name, "b/") && strings.Contains(data, "a secret") {
					objects++
				}
			}
			return objects
		}
		backupKeeping(w, "b", 2)
		w.Flushed(p, "small=1", "large=1")
		w.OK(p.Compact(w.Ctx, &db.CompactOptions{Full: true}))
		backup(w, "b", w.Source("p", ""))
		w.Expect(holding() == 2, "%d objects hold the rows of the first version", holding())

		w.Flushed(p, "small=2")
		backup(w, "b", w.Source("p", ""))
		w.Expect(holding() == 0, "%d objects still hold them", holding())
		copies := w.Named("b").Objects("/checkpoints/")
		w.Expect(len(copies) == 2, "two versions are stored as %v", copies)
	})
}

func TestBackupOfTheSameTablesPushesNoVersionOut(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		backup(w, "b", w.Source("p", ""))
		w.OK(p.DeleteRange(w.Ctx, db.Everything()))
		w.OK(p.Flush(w.Ctx))
		w.OK(p.Compact(w.Ctx, &db.CompactOptions{Full: true}))
		for range 10 {
			backup(w, "b", w.Source("p", ""))
		}
		w.SameList(versionsOf(w, "b"), "a=1", "")
	})
}

func TestBackupKeepsRowsThatWereLostWithoutAWrite(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		w.OK(p.Close(w.Ctx))
		backup(w, "b", w.Source("p", ""))
		w.Remove(w.Named("p").Objects(Tables)...)
		w.OK(Failure(db.Repair(w.Ctx, w.URLOf("p"), &db.RepairOptions{AdminOptions: *w.Admin(), GiveUp: true})))
		backup(w, "b", w.Source("p", ""))
		w.SameList(versionsOf(w, "b"), "a=1", "")
	})
}

func TestBackupDropsOnlyItsOwnCheckpoints(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		first := backup(w, "b", w.Source("p", ""))
		w.Checkpoint("b", "backup-monday")
		clone(w, "c", w.Source("b", first.Version))
		w.Flushed(p, "a=2")
		churn(w, "p", p)
		last := backupKeeping(w, "b", 1)
		w.SameList(checkpointNames(w, "b"), "backup-monday", "clone c", last.Version)
		w.HoldsAt("c", "a=1")
		w.Fails(Failure(db.Backup(w.Ctx, w.URLOf("b"), w.Source("p", ""), &db.AdminOptions{KeepVersions: -1})), db.ErrInvalid, "at least 1")
	})
}

func TestKilledBackupLosesNoVersion(t *testing.T) {
	for _, named := range []bool{true, false} {
		AtEveryStep(t, func(w *World, victim *db.Options) {
			p := w.OpenDB("p")
			next := func(pair string) {
				w.Flushed(p, pair)
				w.OK(p.Compact(w.Ctx, &db.CompactOptions{Full: true}))
			}
			next("a=1")
			backupKeeping(w, "b", 3)
			next("a=2")
			backup(w, "b", w.Source("p", ""))
			next("a=3")
			if last := backup(w, "b", w.Source("p", "")); !named { // as a kill or an earlier release leaves it
				w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("b"), last.Version, w.Keyless()))
			}
			next("a=4")
			reported := tryBackup(w, "b", w.Source("p", ""), victim)

			w.Named("b").Collect()
			present, err := w.PairsAt("b")
			w.OK(err)
			want := []string{"a=2", "a=3", "a=4", "a=5"}
			if present[0] == "a=3" {
				w.Expect(reported != nil, "the backup succeeded, but holds %v", present)
				want = []string{"a=1", "a=2", "a=3", "a=5"}
			}
			recoverable := slices.Compact(append(versionsOf(w, "b"), present...))
			w.SameList(recoverable[max(len(recoverable)-3, 0):], want[:3]...)

			next("a=5")
			backup(w, "b", w.Source("p", ""))
			w.SameList(versionsOf(w, "b"), want[1:]...)
			w.Expect(len(w.Named("b").Objects(Tables)) == 3, "three versions are stored as %v", w.Named("b").Objects(Tables))
		})
	}
}

func TestRivalBackupsPushOutOnlyOneVersion(t *testing.T) {
	for seed := range uint64(30) {
		Story(t, func(w *World) {
			p := w.OpenDB("p")
			w.Flushed(p, "a=1")
			backupKeeping(w, "b", 2)
			w.Flushed(p, "a=2")
			rival := func(o *db.Options) error { return tryBackup(w, "b", w.Source("p", ""), o) }
			if errs := race(w, seed, rival, rival); errs[0] != nil && errs[1] != nil {
				w.Fatalf("seed %d: %v", seed, errs)
			}
			w.SameList(slices.Compact(versionsOf(w, "b")), "a=1", "a=2")
		})
	}
}
