package contract

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// TestThePastLacksADeletedRowThatCompactionDroppedFirst has a flush find nothing left for a
// tombstone to hide, while the tables that history keeps still have the row.
func TestThePastLacksADeletedRowThatCompactionDroppedFirst(t *testing.T) {
	Variants(t, map[string]bool{"expired": false, "filtered": true}, func(w *World, filtered bool) {
		o := db.Options{Retention: 24 * time.Hour, MemtableSize: 256 << 10, PollInterval: time.Second, DefaultTTL: 2 * time.Second}
		if filtered {
			o.CompactionFilter, o.DefaultTTL = censor{}, 0
		}
		d, rows := w.Open(o), Numbered(100, "v", 700) // enough for their flush to get a base
		d.MustLoad(rows.With(Rows{"a": "drop"}))
		w.OK(d.Delete(w.Ctx, []byte("a")))
		d.MustWrite(rows, nil)
		Pass(time.Second)
		after := db.AtTime(time.Now())
		if filtered {
			w.OK(w.Process(o).CompactAll())
		}
		Pass(8 * time.Second)
		w.Lacks(d, "b")
		w.Scan(d, db.Range{}) // with the Get, this loads the filters that the flush consults
		d.MustFlush()
		heldAt(d.Process, after, rows)
	})
}

func TestRestoreWithoutWALCanBeUndoneBesideOtherWrites(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Retention: time.Hour, NoWAL: true})
		at := db.AtSeq(d.MustWrite(Rows{"a": "1"}, nil))
		d.Link.Once(Puts(Manifest), func() { d.MustWrite(Rows{"a": "2"}, &db.WriteOptions{NoWait: true}) })
		seq := mustRestore(d, at, db.Everything())
		w.Holds(d, Rows{"a": "1"})
		mustRestore(d, db.AtSeq(seq-1), db.Everything())
		w.Holds(d, Rows{"a": "2"})
	})
}

func TestMomentsAfterARepairDoNotUseTheDamagedTable(t *testing.T) {
	Story(t, func(w *World) {
		o := db.Options{Retention: time.Hour, NoUpkeep: true}
		d := w.Open(o)
		w.OK(Failure(d.Ingest(w.Ctx, Rows{"a": "lost"}.Sorted())))
		d.MustClose()
		w.Remove(w.Objects(".sst")...)
		w.OK(Failure(db.Repair(w.Ctx, w.URL, &db.RepairOptions{AdminOptions: *w.Admin(), GiveUp: true})))
		d = w.Open(o)
		good := db.AtSeq(d.MustWrite(Rows{"b": "1"}, nil))
		w.OK(d.DeleteRange(w.Ctx, db.Everything()))
		mustRestore(d, good, db.Everything())
		w.Holds(d, Rows{"b": "1"})
	})
}
