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
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// unwritable returns the options of a process whose writes below prefix fail with refusal.
func (e *estate) unwritable(prefix string, refusal error) (*db.Options, *storetest.Faulty) {
	inner, outer := e.process(0)
	outer.SetHook(func(_ context.Context, event storetest.Event) error {
		if event.Op == storetest.Put && strings.HasPrefix(event.Name, prefix) {
			return refusal
		}
		return nil
	})
	faulty := storetest.NewFaulty(outer, 0)
	inner.Stores = objstore.Use(faulty)
	return inner, faulty
}

// fill leaves no room in the store for the processes that are made from now on.
func (e *estate) fill() *storetest.Capped {
	capped := storetest.WithCapacity(e.store, 0)
	capped.SetCapacity(capped.Used())
	e.store, e.base.Stores = capped, objstore.Use(capped)
	return capped
}

func TestRescueNeedsNoWriteToTheSource(t *testing.T) {
	for _, refusal := range []error{objstore.ErrFull, objstore.ErrDenied} {
		inEveryEstate(t, func(e *estate) {
			p := e.open("p")
			e.flushed(p, "a=1")
			e.put(p, "b=1")
			o, _ := e.unwritable("p/", refusal)
			began := time.Now()
			_, err := db.Verify(e.ctx, e.url("p"), &db.AdminOptions{Options: *o})
			e.ok(err)
			_, err = db.Describe(e.ctx, e.url("p"), o)
			e.ok(err)
			e.ok(e.tryBackup("b", e.source("p", ""), o))
			if took := time.Since(began); took > 3*time.Second {
				e.Fatalf("it took %s of simulated time after %q", took, refusal)
			}
			e.holds("b", "a=1", "b=1")
		})
	}
}

func TestBackupWithoutACheckpointStartsAgainWhenGCOvertakesIt(t *testing.T) {
	for _, at := range []struct {
		op   storetest.Op
		part string
	}{{storetest.List, "/wal/"}, {storetest.Get, "/wal/"}, {storetest.ReadAt, "/tables/"}} {
		inEstate(t, func(e *estate) {
			p := e.open("p")
			e.flushed(p, "a=1")
			e.put(p, "b=1", "c=1")
			o, faulty := e.unwritable("p/", objstore.ErrFull)
			e.once(faulty, at.op, at.part, func() {
				if at.part == "/tables/" {
					e.churn("p", p)
				} else { // the tables stay, so only the WAL can show it
					e.ok(p.Close(e.ctx))
					e.collect("p")
				}
			})
			e.ok(e.tryBackup("b", e.source("p", ""), o))
			e.holds("b", "a=1", "b=1", "c=1")
		})
	}
}

func TestBackupsWithoutACheckpointBesideABusyWriter(t *testing.T) {
	inEstate(t, func(e *estate) {
		w := e.busyWriter("p")
		defer w.stop()
		for range 8 {
			o, faulty := e.unwritable("p/", objstore.ErrFull)
			faulty.SetFaults(storetest.Faults{Delay: 10 * time.Millisecond})
			e.holds("b", w.captures("b", func() error { return e.tryBackup("b", e.source("p", ""), o) })...)
		}
	})
}

func TestBackupWithoutACheckpointStillRefusesAMissingTable(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.flushed(e.open("p"), "a=1")
		e.ok(e.store.Delete(e.ctx, e.objects("p", "/tables/")))
		o, _ := e.unwritable("p/", objstore.ErrFull)
		e.fails(e.tryBackup("b", e.source("p", ""), o), db.ErrCorrupt, "tables")
	})
}

// atEveryStepWhenFull is like atEveryStep, but fills the store between setup and story.
func atEveryStepWhenFull(t *testing.T, setup func(e *estate), story func(e *estate, victim *db.Options, store *storetest.Capped)) {
	for n, killed := 1, true; killed && !t.Failed(); n++ {
		inEstate(t, func(e *estate) {
			setup(e)
			store := e.fill()
			victim, died := e.doomed(n)
			story(e, victim, store)
			killed = died()
		})
	}
}

func TestCheckpointIsDeletedFromAFullStore(t *testing.T) {
	var rows, kept []string
	atEveryStepWhenFull(t, func(e *estate) {
		p := e.open("p")
		kept = e.load(p, "j", 100)
		e.checkpoint("p", "kept")
		rows = append(slices.Clone(kept), e.load(p, "k", 300)...)
		e.checkpoint("p", "c")
		e.churn("p", p)
	}, func(e *estate, victim *db.Options, store *storetest.Capped) {
		if err := db.DeleteCheckpoint(e.ctx, e.url("p"), "c", victim); err != nil && len(e.checkpoints("p")) == 2 {
			if got, err := e.read("p@c"); err == nil {
				e.same(got, rows...)
			}
			e.ok(db.DeleteCheckpoint(e.ctx, e.url("p"), "c", e.keyless()))
		}
		e.same(e.checkpoints("p"), "kept")
		store.SetCapacity(1 << 30)
		e.holds("p", rows...)
		e.holds("p@kept", kept...)
	})
}

func TestDatabaseIsDestroyedInAFullStore(t *testing.T) {
	for _, tables := range []bool{true, false} {
		var rows []string
		atEveryStepWhenFull(t, func(e *estate) {
			o, faulty := e.process(0)
			p := e.openWith("p", o)
			rows = nil
			if tables {
				rows = e.load(p, "k", 300)
			}
			for i := range 4 {
				rows = append(rows, fmt.Sprintf("z%d=%0100d", i, i))
				e.put(p, rows[len(rows)-1])
			}
			faulty.Kill()
		}, func(e *estate, victim *db.Options, _ *storetest.Capped) {
			_ = db.Destroy(e.ctx, e.url("p"), victim)
			if r, err := db.OpenReader(e.ctx, e.url("p"), e.readOnly("p/")); err == nil {
				var got []string
				for row, failure := range r.Scan(e.ctx, db.Range{}, nil) {
					got, err = append(got, string(row.Key)+"="+string(row.Value)), failure
				}
				e.ok(r.Close(e.ctx))
				if !errors.Is(err, db.ErrCorrupt) {
					e.same(got, rows...)
				}
			}
			e.ok(db.Destroy(e.ctx, e.url("p"), e.keyless()))
			if left := e.objects("p", ""); len(left) > 2 {
				e.Fatalf("%v are left", left)
			}
		})
	}
}

func TestDestroyThatIsRefusedDeletesNothingFromAFullStore(t *testing.T) {
	inEstate(t, func(e *estate) {
		p := e.open("p")
		e.flushed(p, "a=1")
		e.clone("c", e.source("p", ""))
		e.fill()
		objects := e.objects("p", "")
		e.fails(db.Destroy(e.ctx, e.url("p"), e.keyless()), db.ErrConflict, "clone")
		e.same(e.objects("p", ""), objects...)
	})
}

func TestBackupThatFilledItsStoreCanBeDestroyed(t *testing.T) {
	inEstate(t, func(e *estate) {
		e.load(e.open("p"), "k", 2000)
		o, faulty := e.process(0)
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
		_, err := db.Backup(e.ctx, e.url("b"), e.source("p", ""), admin)
		e.fails(err, objstore.ErrFull, "")
		e.fill()
		e.ok(db.Destroy(e.ctx, e.url("b"), e.keyless()))
		e.same(e.objects("b", ""), "b/MANIFEST")
	})
}

// move renames all objects of a database.
func (e *estate) move(from, to string) {
	e.Helper()
	for _, name := range e.objects(from, "") {
		object, err := e.store.Get(e.ctx, name, "")
		e.ok(err)
		_, err = e.store.Put(e.ctx, to+strings.TrimPrefix(name, from), object.Data, objstore.Condition{})
		e.ok(errors.Join(err, e.store.Delete(e.ctx, []string{name})))
	}
}

func TestMovedCloneSurvivesItsRelease(t *testing.T) {
	for _, running := range []bool{true, false} {
		inEstate(t, func(e *estate) {
			e.base.Lease, e.base.PollInterval = time.Hour, time.Hour
			p := e.open("p")
			e.flushed(p, "a=1")
			e.clone("c", e.source("p", ""))
			e.move("c", "moved")
			var moved *db.DB
			if running {
				moved = e.open("moved")
			}
			e.ok(db.ReleaseClone(e.ctx, e.url("p"), e.url("c"), e.keyless()))
			e.churn("p", p)
			if running {
				time.Sleep(7 * time.Hour)
			} else {
				_, err := db.Verify(e.ctx, e.url("moved"), e.admin())
				e.fails(err, db.ErrCorrupt, "released")
				moved = e.open("moved")
			}
			e.ok(moved.Close(e.ctx))
			time.Sleep(8 * 24 * time.Hour)
			e.collect("p")
			e.same(e.checkpoints("p"), "clone moved")
			e.holds("moved", "a=1")
		})
	}
}

func TestReleasedTablesGoAfterAWeekOrWhenTold(t *testing.T) {
	for _, told := range []bool{true, false} {
		inEstate(t, func(e *estate) {
			p := e.open("p")
			e.flushed(p, "a=1")
			e.clone("c", e.source("p", ""))
			e.ok(e.store.Delete(e.ctx, e.objects("c", "")))
			e.ok(db.ReleaseClone(e.ctx, e.url("p"), e.url("c"), e.keyless()))
			e.churn("p", p)
			if released := e.describe("p").Released; told {
				e.ok(db.DeleteCheckpoint(e.ctx, e.url("p"), released[0].Name, e.keyless()))
			} else {
				time.Sleep(time.Until(released[0].Expires))
			}
			if report := e.collect("p"); report.Tables != 1 {
				e.Fatalf("got %+v", report)
			}
		})
	}
}
