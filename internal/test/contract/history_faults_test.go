package contract

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestHistoryEndsAfterAWriterIsKilledInARestore(t *testing.T) {
	Story(t, func(w *World) {
		_, at := wronged(w)
		d := w.Open(db.Options{NoUpkeep: true})
		d.Link.DieAt(Puts(".sst"))
		w.Expect(Failure(d.Restore(w.Within(time.Minute), at, db.Everything())) != nil, "the restore was not cut short")
		d.Kill()

		ctx, stop := context.WithCancel(w.Ctx)
		collecting := Start(func() error { return gc.Run(ctx, w.URL, &gc.Options{Stores: w.Base.Stores, Logger: Quiet}) })
		Pass(90 * time.Minute)
		stop()
		_ = collecting() // it only reports that it was stopped
		w.Fails(Failure(openAt(w.Process(db.Options{}), at)), db.ErrExpired)
		w.Expect(len(w.Objects(".sst")) == 0, "these are left: %v", w.Objects(".sst"))
	})
}

func TestRestoreThatOutsleepsItsPinNeverListsWhatGCHasTaken(t *testing.T) {
	type sleep struct {
		after  string // the upload of such an object
		length time.Duration
		want   error
	}
	Variants(t, map[string]sleep{
		"within the retention":              {".sst", 10 * time.Minute, nil},
		"beyond it":                         {".sst", 2 * time.Hour, db.ErrExpired},
		"beyond it, once it has its number": {".base", 2 * time.Hour, db.ErrFenced},
	}, func(w *World, s sleep) {
		rows, at := wronged(w)
		d := w.Open(db.Options{NoUpkeep: true})
		d.Link.Once(Puts(s.after).Replies(), d.Link.Freeze)
		restoring := Start(func() error { return Failure(d.Restore(w.Ctx, at, db.Everything())) })
		for range 2 {
			Pass(s.length)
			w.Collect()
		}
		d.Link.Thaw()
		if s.want == nil {
			w.OK(restoring())
		} else {
			w.Fails(restoring(), s.want)
			w.Expect((d.Err() != nil) == errors.Is(s.want, db.ErrFenced), "the writer's Err is %v", d.Err())
			rows = Rows{}
		}
		w.Holds(w.Open(db.Options{}), rows)
		w.Verify()
	})
}

func TestHistoryEndsPastDamagedChaptersAndSparesACheckpoint(t *testing.T) {
	Story(t, func(w *World) {
		UsePages(w, w.URL, 64)
		d := w.Open(db.Options{Retention: time.Hour, PollInterval: time.Minute})
		for i := range 6 {
			d.MustLoad(Rows{"k": fmt.Sprint(i)})
			if i == 1 {
				w.OK(Failure(d.Checkpoint(w.Ctx, "kept", 0)))
			}
			Pass(10 * time.Minute)
		}
		late := db.AtSeq(d.Stats().Durable)
		chapters := w.Objects(".chapter")
		slices.SortStableFunc(chapters, func(a, b string) int { return len(a) - len(b) }) // by number
		for _, name := range chapters[:len(chapters)*2/3] {
			w.Damage(name)
		}
		Pass(20 * time.Minute)
		w.Collect()
		w.Verify()
		heldAt(d.Process, late, Rows{"k": "5"})

		Pass(3 * time.Hour)
		w.Collect()
		w.Expect(len(w.Objects(".chapter")) == 0, "history has not ended: %v", w.Objects(".chapter"))
		r, err := db.OpenCheckpoint(w.Ctx, w.URL, "kept", &d.Options)
		w.OK(err)
		w.Holds(r, Rows{"k": "1"})
		w.OK(r.Close(w.Ctx))

		w.OK(db.DeleteCheckpoint(w.Ctx, w.URL, "kept", &d.Options))
		w.Collect()
		w.Expect(len(w.Objects(".sst")) == 1, "these are left: %v", w.Objects(".sst"))
	})
}

func TestRestoreBringsBackNoDamageThatARepairGaveUp(t *testing.T) {
	Variants(t, map[string]string{"table": ".sst", "large value": Values}, func(w *World, kind string) {
		o, old := db.Options{Retention: time.Hour, NoUpkeep: true}, Rows{"a": Noise("", 100<<10)}
		d := w.Open(o)
		w.OK(Failure(d.Ingest(w.Ctx, old.Sorted())))
		before := db.AtSeq(d.MustWrite(Rows{"z": "1"}, nil))
		damaged := w.Objects(kind)[0]
		sound := w.Read(damaged)
		d.MustPut("z", "2")
		d.MustClose()
		w.Remove(damaged)
		w.OK(Failure(db.Repair(w.Ctx, w.URL, &db.RepairOptions{AdminOptions: *w.Admin(), GiveUp: true})))

		d = w.Open(o)
		w.Fails(Failure(d.Restore(w.Ctx, before, db.Everything())), db.ErrCorrupt, damaged, "repair")
		w.Holds(d, Rows{"z": "2"})
		mustRestore(d, before, Between("x", "zz"))
		w.Holds(d, Rows{"z": "1"})

		// The way out that the error names.
		w.OK(db.Clone(w.Ctx, w.URLOf("clone"), db.Source{URL: w.URL, At: before}, w.Options()))
		w.OK(Failure(db.Repair(w.Ctx, w.URLOf("clone"), &db.RepairOptions{AdminOptions: *w.Admin(), GiveUp: true})))
		w.HoldsAt("clone", "z=1")

		w.Overwrite(damaged, sound)
		mustRestore(d, before, db.Everything())
		w.Holds(d, old.With(Rows{"z": "1"}))
	})
}
