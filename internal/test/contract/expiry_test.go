package contract

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestExpiredValueDoesNotUncoverAnOlderOne(t *testing.T) {
	Variants(t, map[string]bool{"in the memtable": false, "in a table and in the cache": true}, func(w *World, flushed bool) {
		d, others := w.Open(tiny), Numbered(2000, "v", 200)
		d.MustLoad(others.With(Rows{"k": "old"}))
		d.MustCompact(full)
		expires := time.Now().Add(10 * time.Second).Truncate(time.Millisecond)
		w.OK(d.PutExpiring(w.Ctx, []byte("k"), []byte("new"), db.TTL(10*time.Second)))
		if flushed {
			d.MustFlush()
		}
		snapshot, r := d.MustSnapshot(), w.Follow(tiny)
		Pass(time.Until(expires) - time.Millisecond)
		for range 3 {
			w.Expect(w.Get(d, "k") == "new" && w.Get(r, "k") == "new", "k expired early")
		}
		Pass(time.Millisecond)

		gone := func(r db.Readable) {
			w.Lacks(r, "k")
			w.Same(w.Scan(r, Between("", Key(0))), Rows{})
		}
		gone(d)
		// Small runs above a large one make the ordinary compaction a partial one.
		d.MustLoad(Rows{"z": "1"})
		d.MustLoad(Rows{"k!": "1"})
		w.OK(d.Delete(w.Ctx, []byte("k!")))
		throughUpkeep(d, func() {
			w.OK(r.Sync(w.Ctx))
			gone(d)
			gone(r)
			w.Expect(w.Get(snapshot, "k") == "new", "k expired in the snapshot")
		})
		gone(d.Reopen())
	})
}

func TestMergesWithDifferentLifetimes(t *testing.T) {
	Variants(t, map[string]func(d *Writer) *Writer{
		"left alone":                   func(d *Writer) *Writer { return d },
		"replayed":                     func(d *Writer) *Writer { d.Kill(); return d.World.Open(d.Options) },
		"compacted and reopened":       func(d *Writer) *Writer { d.MustCompact(full); return d.Reopen() },
		"compacted by another process": func(d *Writer) *Writer { d.MustFlush(); d.World.OK(d.World.Process(tiny).CompactAll()); return d },
	}, func(w *World, step func(d *Writer) *Writer) {
		d := w.Open(db.Options{MergeOperator: db.Append()})
		d.MustPut("k", "x")
		var b db.Batch
		b.MergeExpiring([]byte("k"), []byte("a"), db.TTL(10*time.Second))
		b.MergeExpiring([]byte("k"), []byte("b"), db.TTL(20*time.Second))
		// Here the base expires before its operand.
		b.PutExpiring([]byte("l"), []byte("y"), db.TTL(10*time.Second))
		b.Merge([]byte("l"), []byte("c"))
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))

		began := time.Now()
		for i, want := range []Rows{{"k": "xab", "l": "yc"}, {"k": "xb", "l": "c"}, {"k": "x", "l": "c"}} {
			Pass(time.Until(began.Add([]time.Duration{0, 15 * time.Second, 25 * time.Second}[i])))
			w.Holds(d, want)
			d = step(d)
			w.Holds(d, want)
		}
	})
}

func TestDefaultTTLYieldsToAWritesOwn(t *testing.T) {
	Story(t, func(w *World) {
		d, began := w.Open(db.Options{DefaultTTL: time.Minute}), time.Now()
		d.MustPut("default", "1")
		w.OK(Failure(d.Ingest(w.Ctx, Rows{"ingested": "1"}.Sorted())))
		w.OK(d.PutExpiring(w.Ctx, []byte("never"), []byte("1"), db.Never()))
		w.OK(d.PutExpiring(w.Ctx, []byte("later"), []byte("1"), db.At(began.Add(time.Hour))))
		d.Kill()

		d = w.Open(defaults)
		row, err := d.GetRow(w.Ctx, []byte("default"), nil)
		w.Expect(err == nil && row.Written.Equal(began) && row.Expires.Equal(began.Add(time.Minute)), "got %+v, %v", row, err)
		Pass(2 * time.Minute)
		w.Holds(d, Rows{"never": "1", "later": "1"})
		Pass(time.Hour)
		w.Holds(d, Rows{"never": "1"})
	})
}

func TestPuttingAClockRightExpiresNothing(t *testing.T) {
	Story(t, func(w *World) {
		var behind atomic.Int64
		behind.Store(int64(10 * time.Minute))
		d := w.Open(db.Options{Now: func() time.Time { return time.Now().Add(-time.Duration(behind.Load())) }})
		w.OK(d.PutExpiring(w.Ctx, []byte("k"), []byte("v"), db.TTL(time.Minute)))
		behind.Store(0)
		w.Holds(d, Rows{"k": "v"})
		Pass(time.Minute)
		w.Lacks(d, "k")
	})
}
