package db_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// unwritable returns the options of a process whose writes below prefix fail with refusal.
func unwritable(w *World, prefix string, refusal error) (*db.Options, *Link) {
	o, link := w.Faulty(0)
	link.Refuse(func(e storetest.Event) bool { return e.Op == storetest.Put && strings.HasPrefix(e.Name, prefix) }, refusal)
	return o, link
}

// fill leaves no room in the store for the processes that are made from now on.
func fill(w *World) *storetest.Capped {
	capped := storetest.WithCapacity(w.Store, 0)
	capped.SetCapacity(capped.Used())
	w.Store, w.Base.Stores = capped, objstore.Use(capped)
	return capped
}

func TestRescueNeedsNoWriteToTheSource(t *testing.T) {
	for _, refusal := range []error{objstore.ErrFull, objstore.ErrDenied} {
		inEverySetup(t, func(w *World) {
			p := w.OpenDB("p")
			w.Flushed(p, "a=1")
			w.Put(p, "b=1")
			o, _ := unwritable(w, "p/", refusal)
			began := time.Now()
			_, err := db.Verify(w.Ctx, w.URLOf("p"), &db.AdminOptions{Options: *o})
			w.OK(err)
			_, err = db.Describe(w.Ctx, w.URLOf("p"), o)
			w.OK(err)
			w.OK(tryBackup(w, "b", w.Source("p", ""), o))
			if took := time.Since(began); took > 3*time.Second {
				w.Fatalf("it took %s of simulated time after %q", took, refusal)
			}
			w.HoldsAt("b", "a=1", "b=1")
		})
	}
}

func TestBackupWithoutACheckpointStartsAgainWhenGCOvertakesIt(t *testing.T) {
	for _, at := range []struct {
		op   storetest.Op
		part string
	}{{storetest.List, "/wal/"}, {storetest.Get, "/wal/"}, {storetest.ReadAt, "/tables/"}} {
		Story(t, func(w *World) {
			p := w.OpenDB("p")
			w.Flushed(p, "a=1")
			w.Put(p, "b=1", "c=1")
			o, faulty := unwritable(w, "p/", objstore.ErrFull)
			faulty.Once(Asks(at.part, at.op), func() {
				if at.part == "/tables/" {
					churn(w, "p", p)
				} else { // the tables stay, so only the WAL can show it
					w.OK(p.Close(w.Ctx))
					w.Named("p").Collect()
				}
			})
			w.OK(tryBackup(w, "b", w.Source("p", ""), o))
			w.HoldsAt("b", "a=1", "b=1", "c=1")
		})
	}
}

func TestBackupsWithoutACheckpointBesideABusyWriter(t *testing.T) {
	Story(t, func(w *World) {
		busy := startBusyWriter(w, "p")
		defer busy.stop()
		for range 8 {
			o, faulty := unwritable(w, "p/", objstore.ErrFull)
			faulty.SetFaults(storetest.Faults{Delay: 10 * time.Millisecond})
			w.HoldsAt("b", busy.captures("b", func() error { return tryBackup(w, "b", w.Source("p", ""), o) })...)
		}
	})
}

func TestBackupWithoutACheckpointStillRefusesAMissingTable(t *testing.T) {
	Story(t, func(w *World) {
		w.Flushed(w.OpenDB("p"), "a=1")
		w.OK(w.Store.Delete(w.Ctx, w.Named("p").Objects(Tables)))
		o, _ := unwritable(w, "p/", objstore.ErrFull)
		w.Fails(tryBackup(w, "b", w.Source("p", ""), o), db.ErrCorrupt, "tables")
	})
}

// atEveryStepWhenFull is like AtEveryStep, but fills the store between setup and story.
func atEveryStepWhenFull(t *testing.T, setup func(w *World), story func(w *World, victim *db.Options, store *storetest.Capped)) {
	for n, killed := 1, true; killed && !t.Failed(); n++ {
		Story(t, func(w *World) {
			setup(w)
			store := fill(w)
			victim, died := w.Doomed(n)
			story(w, victim, store)
			killed = died()
		})
	}
}

func TestCheckpointIsDeletedFromAFullStore(t *testing.T) {
	var rows, kept []string
	atEveryStepWhenFull(t, func(w *World) {
		p := w.OpenDB("p")
		kept = loadRows(w, p, "j", 100)
		w.Checkpoint("p", "kept")
		rows = append(slices.Clone(kept), loadRows(w, p, "k", 300)...)
		w.Checkpoint("p", "c")
		churn(w, "p", p)
	}, func(w *World, victim *db.Options, store *storetest.Capped) {
		if err := db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "c", victim); err != nil && len(checkpointNames(w, "p")) == 2 {
			if got, err := w.PairsAt("p@c"); err == nil {
				w.SameList(got, rows...)
			}
			w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), "c", w.Keyless()))
		}
		w.SameList(checkpointNames(w, "p"), "kept")
		store.SetCapacity(1 << 30)
		w.HoldsAt("p", rows...)
		w.HoldsAt("p@kept", kept...)
	})
}

func TestDatabaseIsDestroyedInAFullStore(t *testing.T) {
	for _, tables := range []bool{true, false} {
		var rows []string
		atEveryStepWhenFull(t, func(w *World) {
			o, faulty := w.Faulty(0)
			p := w.OpenDBWith("p", o)
			rows = nil
			if tables {
				rows = loadRows(w, p, "k", 300)
			}
			for i := range 4 {
				rows = append(rows, fmt.Sprintf("z%d=%0100d", i, i))
				w.Put(p, rows[len(rows)-1])
			}
			faulty.Kill()
		}, func(w *World, victim *db.Options, _ *storetest.Capped) {
			_ = db.Destroy(w.Ctx, w.URLOf("p"), victim)
			if r, err := db.OpenReader(w.Ctx, w.URLOf("p"), readOnly(w, "p/")); err == nil {
				var got []string
				for row, failure := range r.Scan(w.Ctx, db.Range{}, nil) {
					got, err = append(got, string(row.Key)+"="+string(row.Value)), failure
				}
				w.OK(r.Close(w.Ctx))
				if !errors.Is(err, db.ErrCorrupt) {
					w.SameList(got, rows...)
				}
			}
			w.OK(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()))
			if left := w.Named("p").Objects(""); len(left) > 2 {
				w.Fatalf("%v are left", left)
			}
		})
	}
}

func TestDestroyThatIsRefusedDeletesNothingFromAFullStore(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		clone(w, "c", w.Source("p", ""))
		fill(w)
		objects := w.Named("p").Objects("")
		w.Fails(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()), db.ErrConflict, "clone")
		w.SameList(w.Named("p").Objects(""), objects...)
	})
}

func TestDestroyThatFindsNoRoomSaysWhatItHasDeleted(t *testing.T) {
	Story(t, func(w *World) {
		p := w.OpenDB("p")
		w.Flushed(p, "a=1")
		w.OK(p.Close(w.Ctx))
		fill(w).SetCapacity(1)
		w.Fails(db.Destroy(w.Ctx, w.URLOf("p"), w.Keyless()), objstore.ErrFull, "the database is damaged")
		w.SameList(w.Named("p").Objects("/tables/"))
	})
}

func TestBackupThatFilledItsStoreCanBeDestroyed(t *testing.T) {
	Story(t, func(w *World) {
		loadRows(w, w.OpenDB("p"), "k", 2000)
		o, faulty := w.Faulty(0)
		var mu sync.Mutex
		copies := 0
		faulty.SetHook(func(_ context.Context, event storetest.Event) error {
			mu.Lock()
			defer mu.Unlock()
			if event.Op == storetest.Put && !event.After && strings.Contains(event.Name, "/tables/") {
				copies++
				if copies > 1 {
					return objstore.ErrFull
				}
			}
			return nil
		})
		admin := &db.AdminOptions{Options: *o}
		admin.Memory, admin.MemtableSize = 1<<10, 1<<10 // one table at a time
		_, err := db.Backup(w.Ctx, w.URLOf("b"), w.Source("p", ""), admin)
		w.Fails(err, objstore.ErrFull)
		fill(w)
		w.OK(db.Destroy(w.Ctx, w.URLOf("b"), w.Keyless()))
		w.SameList(w.Named("b").Objects(""), "b/MANIFEST")
	})
}

// move renames all objects of a database.
func move(w *World, from, to string) {
	w.Helper()
	for _, name := range w.Named(from).Objects("") {
		object, err := w.Store.Get(w.Ctx, name, "")
		w.OK(err)
		_, err = w.Store.Put(w.Ctx, to+strings.TrimPrefix(name, from), object.Data, objstore.Condition{})
		w.OK(errors.Join(err, w.Store.Delete(w.Ctx, []string{name})))
	}
}

func TestMovedCloneSurvivesItsRelease(t *testing.T) {
	for _, running := range []bool{true, false} {
		Story(t, func(w *World) {
			w.Ctx = w.Context() // the story outlasts the usual deadline
			w.Base.Lease, w.Base.PollInterval = time.Hour, time.Hour
			p := w.OpenDB("p")
			w.Flushed(p, "a=1")
			clone(w, "c", w.Source("p", ""))
			move(w, "c", "moved")
			var moved *db.DB
			if running {
				moved = w.OpenDB("moved")
			}
			w.OK(db.ReleaseClone(w.Ctx, w.URLOf("p"), w.URLOf("c"), w.Keyless()))
			churn(w, "p", p)
			if running {
				time.Sleep(7 * time.Hour)
			} else {
				_, err := db.Verify(w.Ctx, w.URLOf("moved"), w.Admin())
				w.Fails(err, db.ErrCorrupt, "released")
				moved = w.OpenDB("moved")
			}
			w.OK(moved.Close(w.Ctx))
			time.Sleep(8 * 24 * time.Hour)
			w.Named("p").Collect()
			w.SameList(checkpointNames(w, "p"), "clone moved")
			w.HoldsAt("moved", "a=1")
		})
	}
}

func TestReleasedTablesGoAfterAWeekOrWhenTold(t *testing.T) {
	for _, told := range []bool{true, false} {
		Story(t, func(w *World) {
			w.Ctx = w.Context() // the story outlasts the usual deadline
			p := w.OpenDB("p")
			w.Flushed(p, "a=1")
			clone(w, "c", w.Source("p", ""))
			w.OK(w.Store.Delete(w.Ctx, w.Named("c").Objects("")))
			w.OK(db.ReleaseClone(w.Ctx, w.URLOf("p"), w.URLOf("c"), w.Keyless()))
			churn(w, "p", p)
			if released := w.Describe("p").Released; told {
				w.OK(db.DeleteCheckpoint(w.Ctx, w.URLOf("p"), released[0].Name, w.Keyless()))
			} else {
				time.Sleep(time.Until(released[0].Expires))
			}
			if report := w.Named("p").Collect(); report.Tables != 1 {
				w.Fatalf("got %+v", report)
			}
		})
	}
}
