package contract

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

func TestFeedThatIsFetchingWhenItsHandleClosesSaysClosed(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(tiny)
		d.MustPut("a", "1")
		r := w.Follow(tiny)
		f, fetch := feed(w, r, 0), r.Link.Strand(Gets(Slots))
		next := Start(func() error { return Failure(f.Next(w.Ctx)) })
		fetch.Await()
		w.OK(r.Close(w.Ctx))
		d.MustClose()
		w.Expect(w.Collect().Slots > 0, "GC left the slot that the feed asked for")
		fetch.Release()
		w.Fails(next(), db.ErrClosed)
	})
}

func TestClosingWriterDoesNotDenyItsSuccessorsWrite(t *testing.T) {
	Story(t, func(w *World) {
		old := w.Open(tiny)
		ended := old.Link.Hold(Puts(Manifest).Replies())
		closed := Start(func() error { return old.Close(w.Ctx) })
		ended.Await()
		seq := w.Open(tiny).MustWrite(Rows{"a": "1"}, nil)
		w.Fails(old.WaitDurable(w.Ctx, seq), db.ErrClosed)
		w.Fails(old.Sync(w.Ctx), db.ErrClosed)
		ended.Release()
		w.OK(closed())
	})
}

func TestHandleThatHasFailedKeepsNothingFromGC(t *testing.T) {
	Variants(t, map[string]func(w *World) db.Handle{
		"a writer that was replaced": func(w *World) db.Handle { return w.Open(tiny) },
		"a reader whose store broke": func(w *World) db.Handle {
			r := w.Follow(tiny)
			r.Link.Refuse(Gets(Manifest), errBroken)
			return r
		},
	}, func(w *World, doomed func(w *World) db.Handle) {
		w.Open(tiny).MustClose()
		neverClosed, d := doomed(w), w.Open(tiny)
		<-neverClosed.Done()
		d.MustLoad(Numbered(100, "v", 100))
		garbage := w.Objects(Tables)
		d.MustCompact(full)
		Pass(pinsMove)
		w.Collect()
		w.Expect(len(survivors(w, garbage)) == 0, "GC left %v", survivors(w, garbage))
	})
}

func TestWriterThatHasFailedDoesNotPassForLive(t *testing.T) {
	Story(t, func(w *World) {
		polite := db.Options{RefuseLiveWriter: true, Lease: time.Minute}
		d := w.Open(polite)
		d.Link.Refuse(Puts(Slots), errBroken)
		w.Fails(d.TryPut("a", "1"), errBroken)
		Pass(time.Minute + 2*time.Second)
		w.Open(polite).MustPut("a", "2")
	})
}
