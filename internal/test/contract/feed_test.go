package contract

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

type feeder interface {
	Feed(ctx context.Context, after db.Seq) (*db.Feed, error)
}

func feed(w *World, from feeder, after db.Seq) *db.Feed {
	w.Helper()
	f, err := from.Feed(w.Ctx, after)
	w.OK(err)
	return f
}

// delivers demands exactly these batches, and then silence.
func delivers(w *World, f *db.Feed, want ...db.Seq) (commits []db.Commit) {
	w.Helper()
	for _, seq := range want {
		c, err := f.Next(w.Ctx)
		w.Expect(err == nil && c.Seq == seq, "the feed gave batch %d and %v, want batch %d", c.Seq, err, seq)
		commits = append(commits, c)
	}
	w.Fails(Failure(f.Next(w.Within(5*time.Second))), errDeadline)
	return commits
}

// apply makes the changes of a batch, whose merges append.
func apply(r Rows, c db.Commit) {
	for _, change := range c.Changes {
		switch k := string(change.Key); change.Op {
		case db.OpPut:
			r[k] = string(change.Value)
		case db.OpMerge:
			r[k] += string(change.Value)
		case db.OpDelete:
			delete(r, k)
		case db.OpDeleteRange:
			maps.DeleteFunc(r, func(k, _ string) bool { return change.Range.Contains([]byte(k)) })
		}
	}
}

func TestFeedOnTheWriterIsPushedWhatIsDurable(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(defaults).Slowed(RoundTrip).Open()
		f, fetched := feed(w, d, 0), d.Link.Count(Asks(Slots, storetest.Get))
		upload := d.Link.Hold(Puts(Slots))
		first := d.MustWrite(Rows{"a": "1"}, noWait)
		delivers(w, f)
		upload.Release()
		delivers(w, f, first)

		delivered := Start(func() error { return Failure(f.Next(w.Ctx)) })
		d.MustPut("b", "2")
		w.TakesAtMost(0, func() { w.OK(delivered()) })
		w.Expect(fetched() == 0, "the feed fetched %d slots", fetched())

		waiting := Start(func() error { return Failure(f.Next(w.Ctx)) })
		d.MustClose()
		w.Fails(waiting(), db.ErrClosed)
	})
}

func TestSnapshotAndFeedRebuildTheDatabaseAcrossTakeovers(t *testing.T) {
	Variants(t, map[string]bool{"the feed keeps up": true, "the feed lags behind GC": false}, func(w *World, keepsUp bool) {
		o := db.Options{MergeOperator: db.Append(), MemtableSize: 4 << 10, Keyring: keyring("one")}
		d := w.Open(o)
		d.MustLoad(Numbered(50, "v", 10))
		r := w.Follow(o)
		snapshot, err := r.Snapshot(&db.SnapshotOptions{Durable: true})
		w.OK(err)
		replica := w.Scan(snapshot, all)

		var f *db.Feed
		var pending []db.Seq
		catchUp := func() {
			for _, c := range delivers(w, f, pending...) {
				apply(replica, c)
			}
			pending = nil
			w.Holds(d, replica)
		}
		for life := range 6 {
			for i := life; i < 50; i += 3 {
				var b db.Batch
				b.Put([]byte(Key(i)), []byte(Noise(Key(life), 300)))
				b.Merge([]byte(Key(i/2)), []byte("+"))
				b.Delete([]byte(Key(i + 1)))
				b.DeleteRange(Between(Key(i+5), Key(i+7)))
				seq, err := d.Write(w.Ctx, &b, nil)
				w.OK(err)
				pending = append(pending, seq)
			}
			switch life % 3 {
			case 0:
				d.Link.Hold(Puts(Slots))
				d.MustWrite(Rows{"lost": "1"}, noWait)
				d.Kill()
			case 1:
				w.OK(d.Release(w.Ctx))
			case 2:
				d.MustClose()
			}
			d = w.Open(o)
			Pass(pinsMove)
			w.Collect()
			if f == nil { // so far the snapshot has kept the WAL
				f = feed(w, r, snapshot.Seq())
				snapshot.Close()
			}
			if keepsUp {
				catchUp()
			}
		}
		catchUp()
	})
}

func TestFeedResumesWithinRetentionAndReportsAPositionThatIsGone(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Retention: time.Hour})
		saved := d.MustWrite(Rows{"handled": "1"}, nil)
		second, third := d.MustWrite(Rows{"a": "1"}, nil), d.MustWrite(Rows{"b": "1"}, nil)
		d.MustClose()
		Pass(59 * time.Minute)
		w.Collect()
		r := w.Follow(defaults)
		f := feed(w, r, saved)
		delivers(w, f, second, third)
		f.Close()

		Pass(2 * pinsMove)
		w.Collect()
		w.OK(r.Sync(w.Ctx))
		w.Fails(Failure(r.Feed(w.Ctx, saved)), db.ErrExpired, "Retention")
		w.Expect(r.Stats().Oldest == third, "the oldest position is %d", r.Stats().Oldest)
		delivers(w, feed(w, r, third), w.Open(defaults).MustWrite(Rows{"c": "1"}, nil))
	})
}

func TestFeedWithoutAPinReportsTheWALThatItLost(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(defaults)
		r := readOnly(w.Process(defaults)).Follow()
		f := feed(w, r, 0)
		r.Link.Freeze()
		d.MustPut("missed", "1")
		Pass(pinsMove)
		r.Link.Thaw()
		w.OK(r.WaitDurable(w.Ctx, d.MustWrite(Rows{"later": "1"}, nil)))
		w.Fails(Failure(f.Next(w.Ctx)), db.ErrExpired)
	})
}

func TestFeedReportsWritesThatBypassedTheWAL(t *testing.T) {
	Variants(t, map[string]func(d *Writer) *Writer{
		"an ingest": func(d *Writer) *Writer { d.World.OK(Failure(d.Ingest(d.World.Ctx, Rows{"b": "1"}.Sorted()))); return d },
		"a writer without a WAL": func(d *Writer) *Writer {
			d.World.Open(db.Options{NoWAL: true}).MustPut("b", "1")
			return d.World.Open(defaults)
		},
	}, func(w *World, bypass func(d *Writer) *Writer) {
		d := w.Open(db.Options{Retention: time.Hour})
		before := d.MustWrite(Rows{"a": "1"}, nil)
		d = bypass(d)
		after := d.MustWrite(Rows{"c": "1"}, nil)
		for _, from := range []feeder{d, w.Follow(defaults)} {
			f := feed(w, from, 0)
			c, err := f.Next(w.Ctx)
			w.Expect(err == nil && c.Seq == before, "got batch %d and %v", c.Seq, err)
			for range 2 {
				gap, ok := errors.AsType[*db.BypassError](Failure(f.Next(w.Ctx)))
				w.Expect(ok && gap.First > before && gap.Last < after, "got %v", gap)
				delivers(w, feed(w, from, gap.Last), after)
			}
		}
	})
}

func TestFeedRefusesAPositionThatNoWriteHas(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(defaults).MustClose()
		r := w.Follow(defaults)
		d := w.Open(defaults)
		unseen := d.MustWrite(Rows{"a": "1"}, nil)
		delivers(w, feed(w, r, unseen), d.MustWrite(Rows{"b": "1"}, nil))
		for _, from := range []feeder{d, r} {
			w.Fails(Failure(from.Feed(w.Ctx, 1<<62)), db.ErrInvalid, "no write")
		}
	})
}

func TestFeedDeliversNothingThatItsReaderDoesNotShow(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(defaults).MustClose()
		r := w.Follow(defaults)
		d := w.Open(defaults)
		first, second := d.MustWrite(Rows{"a": "1"}, nil), d.MustWrite(Rows{"b": "2"}, nil)
		w.OK(d.Release(w.Ctx))

		// The reader is stuck between the two slots, while a feed can fetch both.
		var stuck atomic.Bool
		stuck.Store(true)
		secondSlot := w.Objects(Slots)[1]
		fetch := r.Link.Strand(func(e storetest.Event) bool { return stuck.Load() && strings.HasSuffix(e.Name, secondSlot) })
		synced := Start(func() error { return r.Sync(w.Ctx) })
		fetch.Await()
		Pass(time.Millisecond)
		stuck.Store(false)
		f := feed(w, r, 0)
		delivers(w, f, first)
		w.Lacks(r, "b")

		fetch.Release()
		delivers(w, f, second)
		w.Holds(r, Rows{"a": "1", "b": "2"})
		w.OK(synced())
	})
}
