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
	"github.com/slatekv/slatekv/objstore/storetest"
)

type feeder interface {
	Feed(ctx context.Context, after db.Seq) (*db.Feed, error)
}

func (w *world) feed(from feeder, after db.Seq) *db.Feed {
	w.Helper()
	f, err := from.Feed(w.ctx, after)
	w.ok(err)
	return f
}

// delivers demands exactly these batches, and then silence.
func (w *world) delivers(f *db.Feed, want ...db.Seq) (commits []db.Commit) {
	w.Helper()
	for _, seq := range want {
		c, err := f.Next(w.ctx)
		w.expect(err == nil && c.Seq == seq, "the feed gave batch %d and %v, want batch %d", c.Seq, err, seq)
		commits = append(commits, c)
	}
	w.fails(failure(f.Next(w.within(5*time.Second))), errDeadline)
	return commits
}

// apply makes the changes of a batch, whose merges append.
func (r rows) apply(c db.Commit) {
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
	story(t, func(w *world) {
		d := w.process(defaults).slowed(roundTrip).open()
		f, fetched := w.feed(d, 0), d.count(asks(slots, storetest.Get))
		upload := d.hold(puts(slots))
		first := d.write(rows{"a": "1"}, noWait)
		w.delivers(f)
		upload.release()
		w.delivers(f, first)

		delivered := start(func() error { return failure(f.Next(w.ctx)) })
		d.put("b", "2")
		w.takesAtMost(0, func() { w.ok(delivered()) })
		w.expect(fetched() == 0, "the feed fetched %d slots", fetched())

		waiting := start(func() error { return failure(f.Next(w.ctx)) })
		d.close()
		w.fails(waiting(), db.ErrClosed)
	})
}

func TestSnapshotAndFeedRebuildTheDatabaseAcrossTakeovers(t *testing.T) {
	variants(t, map[string]bool{"the feed keeps up": true, "the feed lags behind GC": false}, func(w *world, keepsUp bool) {
		o := db.Options{MergeOperator: db.Append(), MemtableSize: 4 << 10, Keyring: keyring("one")}
		d := w.open(o)
		d.load(numbered(50, "v", 10))
		r := w.follow(o)
		snapshot, err := r.Snapshot(&db.SnapshotOptions{Durable: true})
		w.ok(err)
		replica := w.scan(snapshot, all)

		var f *db.Feed
		var pending []db.Seq
		catchUp := func() {
			for _, c := range w.delivers(f, pending...) {
				replica.apply(c)
			}
			pending = nil
			w.holds(d, replica)
		}
		for life := range 6 {
			for i := life; i < 50; i += 3 {
				var b db.Batch
				b.Put([]byte(key(i)), []byte(noise(key(life), 300)))
				b.Merge([]byte(key(i/2)), []byte("+"))
				b.Delete([]byte(key(i + 1)))
				b.DeleteRange(between(key(i+5), key(i+7)))
				seq, err := d.Write(w.ctx, &b, nil)
				w.ok(err)
				pending = append(pending, seq)
			}
			switch life % 3 {
			case 0:
				d.hold(puts(slots))
				d.write(rows{"lost": "1"}, noWait)
				d.kill()
			case 1:
				w.ok(d.Release(w.ctx))
			case 2:
				d.close()
			}
			d = w.open(o)
			pass(pinsMove)
			w.collect()
			if f == nil { // so far the snapshot has kept the WAL
				f = w.feed(r, snapshot.Seq())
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
	story(t, func(w *world) {
		d := w.open(db.Options{Retention: time.Hour})
		saved := d.write(rows{"handled": "1"}, nil)
		second, third := d.write(rows{"a": "1"}, nil), d.write(rows{"b": "1"}, nil)
		d.close()
		pass(59 * time.Minute)
		w.collect()
		r := w.follow(defaults)
		f := w.feed(r, saved)
		w.delivers(f, second, third)
		f.Close()

		pass(2 * pinsMove)
		w.collect()
		w.ok(r.Sync(w.ctx))
		w.fails(failure(r.Feed(w.ctx, saved)), db.ErrExpired, "Retention")
		w.expect(r.Stats().Oldest == third, "the oldest position is %d", r.Stats().Oldest)
		w.delivers(w.feed(r, third), w.open(defaults).write(rows{"c": "1"}, nil))
	})
}

func TestFeedWithoutAPinReportsTheWALThatItLost(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(defaults)
		r := w.process(defaults).readOnly().follow()
		f := w.feed(r, 0)
		r.link.Freeze()
		d.put("missed", "1")
		pass(pinsMove)
		r.link.Thaw()
		w.ok(r.WaitDurable(w.ctx, d.write(rows{"later": "1"}, nil)))
		w.fails(failure(f.Next(w.ctx)), db.ErrExpired)
	})
}

func TestFeedReportsWritesThatBypassedTheWAL(t *testing.T) {
	variants(t, map[string]func(d *writer) *writer{
		"an ingest": func(d *writer) *writer { d.w.ok(failure(d.Ingest(d.w.ctx, rows{"b": "1"}.sorted()))); return d },
		"a writer without a WAL": func(d *writer) *writer {
			d.w.open(db.Options{NoWAL: true}).put("b", "1")
			return d.w.open(defaults)
		},
	}, func(w *world, bypass func(d *writer) *writer) {
		d := w.open(db.Options{Retention: time.Hour})
		before := d.write(rows{"a": "1"}, nil)
		d = bypass(d)
		after := d.write(rows{"c": "1"}, nil)
		for _, from := range []feeder{d, w.follow(defaults)} {
			f := w.feed(from, 0)
			c, err := f.Next(w.ctx)
			w.expect(err == nil && c.Seq == before, "got batch %d and %v", c.Seq, err)
			for range 2 {
				gap, ok := errors.AsType[*db.BypassError](failure(f.Next(w.ctx)))
				w.expect(ok && gap.First > before && gap.Last < after, "got %v", gap)
				w.delivers(w.feed(from, gap.Last), after)
			}
		}
	})
}

func TestFeedRefusesAPositionThatNoWriteHas(t *testing.T) {
	story(t, func(w *world) {
		w.open(defaults).close()
		r := w.follow(defaults)
		d := w.open(defaults)
		unseen := d.write(rows{"a": "1"}, nil)
		w.delivers(w.feed(r, unseen), d.write(rows{"b": "1"}, nil))
		for _, from := range []feeder{d, r} {
			w.fails(failure(from.Feed(w.ctx, 1<<62)), db.ErrInvalid, "no write")
		}
	})
}

func TestFeedDeliversNothingThatItsReaderDoesNotShow(t *testing.T) {
	story(t, func(w *world) {
		w.open(defaults).close()
		r := w.follow(defaults)
		d := w.open(defaults)
		first, second := d.write(rows{"a": "1"}, nil), d.write(rows{"b": "2"}, nil)
		w.ok(d.Release(w.ctx))

		// The reader is stuck between the two slots, while a feed can fetch both.
		var stuck atomic.Bool
		stuck.Store(true)
		secondSlot := w.objects(slots)[1]
		fetch := r.strand(func(e storetest.Event) bool { return stuck.Load() && strings.HasSuffix(e.Name, secondSlot) })
		synced := start(func() error { return r.Sync(w.ctx) })
		fetch.await()
		pass(time.Millisecond)
		stuck.Store(false)
		f := w.feed(r, 0)
		w.delivers(f, first)
		w.lacks(r, "b")

		fetch.release()
		w.delivers(f, second)
		w.holds(r, rows{"a": "1", "b": "2"})
		w.ok(synced())
	})
}
