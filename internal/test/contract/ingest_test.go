package contract

import (
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestIngestAppearsAtOnceAndPastTheWAL(t *testing.T) {
	Story(t, func(w *World) {
		d, before, loaded := w.Open(tiny), Numbered(10, "old", 10), Numbered(2000, "new", 100)
		d.MustLoad(before)
		r := w.Follow(tiny)
		for range 3 { // warms the caches
			w.Holds(d, before)
			w.Holds(r, before)
		}
		snapshot, tx := d.MustSnapshot(), d.MustBegin(nil)
		w.Get(tx, Key(5))
		w.OK(tx.Put([]byte("derived"), nil))

		logged := d.Link.Count(Puts(Slots))
		seq, err := d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
			for row := range loaded.Sorted() {
				if string(row.Key) == Key(1500) {
					w.Holds(d, before)
					d.MustPut(Key(1999), "written meanwhile, so earlier")
				}
				yield(row, nil)
			}
		})
		w.OK(err)
		w.Expect(logged() == 1, "%d slots were written", logged())
		w.OK(r.WaitDurable(w.Ctx, seq))
		w.Holds(d, loaded)
		w.Holds(r, loaded)
		for k := range before {
			w.Expect(w.Get(d, k) == loaded[k] && w.Get(r, k) == loaded[k], "the cache kept the old %s", k)
		}
		w.Holds(snapshot, before)
		w.Fails(Failure(tx.Commit(w.Ctx)), db.ErrConflict)

		d.MustPut(Key(0), "later")
		d.Kill()
		w.Holds(w.Open(tiny), loaded.With(Rows{Key(0): "later"}))
	})
}

func TestFailedIngestLeavesNothing(t *testing.T) {
	Lengthy(t)
	broken := errors.New("the input broke")
	type ending struct {
		key       string
		err, want error
		mentions  string
	}
	Variants(t, map[string]ending{
		"unsorted":     {key: "a-stray", want: db.ErrInvalid, mentions: "row 1001"},
		"repeated":     {key: Key(999), want: db.ErrInvalid, mentions: "row 1001"},
		"an empty key": {want: db.ErrInvalid, mentions: "key"},
		"input fails":  {key: "z", err: broken, want: broken},
	}, func(w *World, c ending) {
		d := w.Open(db.Options{MemtableSize: 64 << 10})
		_, err := d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
			for row := range Numbered(1000, "v", 100).Sorted() {
				yield(row, nil)
			}
			yield(db.Row{Key: []byte(c.key)}, c.err)
		})
		w.Fails(err, c.want, c.mentions)
		var row *db.KeyError
		w.Expect(c.mentions != "row 1001" || errors.As(err, &row) && string(row.Key) == c.key, "the error %v lacks the key", err)
		w.Holds(d, Rows{})
		w.Expect(len(w.Objects(Tables)) > 0, "the ingest uploaded nothing")
		Pass(2 * time.Hour)
		w.Expect(len(w.Objects(Tables)) == 0, "its tables are still stored")
		d.MustPut("a", "1")
		w.Holds(d.Reopen(), Rows{"a": "1"})
	})
}
