package contract

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

func TestExpiredValueDoesNotUncoverAnOlderOne(t *testing.T) {
	variants(t, map[string]bool{"in the memtable": false, "in a table and in the cache": true}, func(w *world, flushed bool) {
		d, others := w.open(tiny), numbered(2000, "v", 200)
		d.load(others.with(rows{"k": "old"}))
		d.compact(full)
		expires := time.Now().Add(10 * time.Second).Truncate(time.Millisecond)
		w.ok(d.PutExpiring(w.ctx, []byte("k"), []byte("new"), db.TTL(10*time.Second)))
		if flushed {
			d.flush()
		}
		snapshot, r := d.snapshot(), w.follow(tiny)
		pass(time.Until(expires) - time.Millisecond)
		for range 3 {
			w.expect(w.get(d, "k") == "new" && w.get(r, "k") == "new", "k expired early")
		}
		pass(time.Millisecond)

		gone := func(r db.Readable) {
			w.lacks(r, "k")
			w.same(w.scan(r, between("", key(0))), rows{})
		}
		gone(d)
		// Small runs above a large one make the ordinary compaction a partial one.
		d.load(rows{"z": "1"})
		d.load(rows{"k!": "1"})
		w.ok(d.Delete(w.ctx, []byte("k!")))
		d.throughUpkeep(func() {
			w.ok(r.Sync(w.ctx))
			gone(d)
			gone(r)
			w.expect(w.get(snapshot, "k") == "new", "k expired in the snapshot")
		})
		gone(d.reopen())
	})
}

func TestMergesWithDifferentLifetimes(t *testing.T) {
	variants(t, map[string]func(d *writer) *writer{
		"left alone":                   func(d *writer) *writer { return d },
		"replayed":                     func(d *writer) *writer { d.kill(); return d.w.open(d.Options) },
		"compacted and reopened":       func(d *writer) *writer { d.compact(full); return d.reopen() },
		"compacted by another process": func(d *writer) *writer { d.flush(); d.w.ok(d.w.process(tiny).compactAll()); return d },
	}, func(w *world, step func(d *writer) *writer) {
		d := w.open(db.Options{MergeOperator: db.Append()})
		d.put("k", "x")
		var b db.Batch
		b.MergeExpiring([]byte("k"), []byte("a"), db.TTL(10*time.Second))
		b.MergeExpiring([]byte("k"), []byte("b"), db.TTL(20*time.Second))
		// Here the base expires before its operand.
		b.PutExpiring([]byte("l"), []byte("y"), db.TTL(10*time.Second))
		b.Merge([]byte("l"), []byte("c"))
		w.ok(failure(d.Write(w.ctx, &b, nil)))

		began := time.Now()
		for i, want := range []rows{{"k": "xab", "l": "yc"}, {"k": "xb", "l": "c"}, {"k": "x", "l": "c"}} {
			pass(time.Until(began.Add([]time.Duration{0, 15 * time.Second, 25 * time.Second}[i])))
			w.holds(d, want)
			d = step(d)
			w.holds(d, want)
		}
	})
}

func TestDefaultTTLYieldsToAWritesOwn(t *testing.T) {
	story(t, func(w *world) {
		d, began := w.open(db.Options{DefaultTTL: time.Minute}), time.Now()
		d.put("default", "1")
		w.ok(failure(d.Ingest(w.ctx, rows{"ingested": "1"}.sorted())))
		w.ok(d.PutExpiring(w.ctx, []byte("never"), []byte("1"), db.Never()))
		w.ok(d.PutExpiring(w.ctx, []byte("later"), []byte("1"), db.At(began.Add(time.Hour))))
		d.kill()

		d = w.open(defaults)
		row, err := d.GetRow(w.ctx, []byte("default"), nil)
		w.expect(err == nil && row.Written.Equal(began) && row.Expires.Equal(began.Add(time.Minute)), "got %+v, %v", row, err)
		pass(2 * time.Minute)
		w.holds(d, rows{"never": "1", "later": "1"})
		pass(time.Hour)
		w.holds(d, rows{"never": "1"})
	})
}

func TestPuttingAClockRightExpiresNothing(t *testing.T) {
	story(t, func(w *world) {
		var behind atomic.Int64
		behind.Store(int64(10 * time.Minute))
		d := w.open(db.Options{Now: func() time.Time { return time.Now().Add(-time.Duration(behind.Load())) }})
		w.ok(d.PutExpiring(w.ctx, []byte("k"), []byte("v"), db.TTL(time.Minute)))
		behind.Store(0)
		w.holds(d, rows{"k": "v"})
		pass(time.Minute)
		w.lacks(d, "k")
	})
}
