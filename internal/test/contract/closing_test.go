package contract

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

func TestFeedThatIsFetchingWhenItsHandleClosesSaysClosed(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(tiny)
		d.put("a", "1")
		r := w.follow(tiny)
		f, fetch := w.feed(r, 0), r.strand(gets(slots))
		next := start(func() error { return failure(f.Next(w.ctx)) })
		fetch.await()
		w.ok(r.Close(w.ctx))
		d.close()
		w.expect(w.collect().Slots > 0, "GC left the slot that the feed asked for")
		fetch.release()
		w.fails(next(), db.ErrClosed)
	})
}

func TestClosingWriterDoesNotDenyItsSuccessorsWrite(t *testing.T) {
	story(t, func(w *world) {
		old := w.open(tiny)
		ended := old.hold(puts(manifest).replies())
		closed := start(func() error { return old.Close(w.ctx) })
		ended.await()
		seq := w.open(tiny).write(rows{"a": "1"}, nil)
		w.fails(old.WaitDurable(w.ctx, seq), db.ErrClosed)
		w.fails(old.Sync(w.ctx), db.ErrClosed)
		ended.release()
		w.ok(closed())
	})
}

func TestHandleThatHasFailedKeepsNothingFromGC(t *testing.T) {
	variants(t, map[string]func(w *world) db.Handle{
		"a writer that was replaced": func(w *world) db.Handle { return w.open(tiny) },
		"a reader whose store broke": func(w *world) db.Handle {
			r := w.follow(tiny)
			r.refuse(gets(manifest), errBroken)
			return r
		},
	}, func(w *world, doomed func(w *world) db.Handle) {
		w.open(tiny).close()
		neverClosed, d := doomed(w), w.open(tiny)
		<-neverClosed.Done()
		d.load(numbered(100, "v", 100))
		garbage := w.objects(tables)
		d.compact(full)
		pass(pinsMove)
		w.collect()
		w.expect(len(w.survivors(garbage)) == 0, "GC left %v", w.survivors(garbage))
	})
}

func TestWriterThatHasFailedDoesNotPassForLive(t *testing.T) {
	story(t, func(w *world) {
		polite := db.Options{RefuseLiveWriter: true, Lease: time.Minute}
		d := w.open(polite)
		d.refuse(puts(slots), errBroken)
		w.fails(d.tryPut("a", "1"), errBroken)
		pass(time.Minute + 2*time.Second)
		w.open(polite).put("a", "2")
	})
}
