package contract

import (
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

func TestIngestAppearsAtOnceAndPastTheWAL(t *testing.T) {
	story(t, func(w *world) {
		d, before, loaded := w.open(tiny), numbered(10, "old", 10), numbered(2000, "new", 100)
		d.load(before)
		r := w.follow(tiny)
		for range 3 { // warms the caches
			w.holds(d, before)
			w.holds(r, before)
		}
		snapshot, tx := d.snapshot(), d.begin(nil)
		w.get(tx, key(5))
		w.ok(tx.Put([]byte("derived"), nil))

		logged := d.count(puts(slots))
		seq, err := d.Ingest(w.ctx, func(yield func(db.Row, error) bool) {
			for row := range loaded.sorted() {
				if string(row.Key) == key(1500) {
					w.holds(d, before)
					d.put(key(1999), "written meanwhile, so earlier")
				}
				yield(row, nil)
			}
		})
		w.ok(err)
		w.expect(logged() == 1, "%d slots were written", logged())
		w.ok(r.WaitDurable(w.ctx, seq))
		w.holds(d, loaded)
		w.holds(r, loaded)
		for k := range before {
			w.expect(w.get(d, k) == loaded[k] && w.get(r, k) == loaded[k], "the cache kept the old %s", k)
		}
		w.holds(snapshot, before)
		w.fails(failure(tx.Commit(w.ctx)), db.ErrConflict)

		d.put(key(0), "later")
		d.kill()
		w.holds(w.open(tiny), loaded.with(rows{key(0): "later"}))
	})
}

func TestFailedIngestLeavesNothing(t *testing.T) {
	lengthy(t)
	broken := errors.New("the input broke")
	type ending struct {
		key       string
		err, want error
		mentions  string
	}
	variants(t, map[string]ending{
		"unsorted":     {key: "a-stray", want: db.ErrInvalid, mentions: "row 1001"},
		"repeated":     {key: key(999), want: db.ErrInvalid, mentions: "row 1001"},
		"an empty key": {want: db.ErrInvalid, mentions: "key"},
		"input fails":  {key: "z", err: broken, want: broken},
	}, func(w *world, c ending) {
		d := w.open(db.Options{MemtableSize: 64 << 10})
		_, err := d.Ingest(w.ctx, func(yield func(db.Row, error) bool) {
			for row := range numbered(1000, "v", 100).sorted() {
				yield(row, nil)
			}
			yield(db.Row{Key: []byte(c.key)}, c.err)
		})
		w.fails(err, c.want, c.mentions)
		var row *db.KeyError
		w.expect(c.mentions != "row 1001" || errors.As(err, &row) && string(row.Key) == c.key, "the error %v lacks the key", err)
		w.holds(d, rows{})
		w.expect(len(w.objects(tables)) > 0, "the ingest uploaded nothing")
		pass(2 * time.Hour)
		w.expect(len(w.objects(tables)) == 0, "its tables are still stored")
		d.put("a", "1")
		w.holds(d.reopen(), rows{"a": "1"})
	})
}
