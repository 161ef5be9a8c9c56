package contract

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// errBroken is a failure of the store that no retry can mend, like a failed fsync.
var errBroken = errors.New("input/output error")

func TestHandlesOutlastAStoreThatRefusesEverything(t *testing.T) {
	Variants(t, map[string]error{"denied": objstore.ErrDenied, "invalid": objstore.ErrInvalid}, func(w *World, refusal error) {
		d := w.Process(db.Options{CacheRAM: 1}).Slowed(RoundTrip).Open()
		d.MustLoad(Rows{"cold": "1"})
		r := w.Process(defaults).Slowed(RoundTrip).Follow()
		until := time.Now().Add(5 * time.Minute)
		for _, p := range []*Process{d.Process, r.Process} {
			p.Link.Refuse(func(storetest.Event) bool { return time.Now().Before(until) }, refusal)
		}
		put := Start(func() error { return d.TryPut("a", "2") })
		err := Failure(d.Get(w.Ctx, []byte("cold")))
		w.Fails(err, db.ErrUnavailable, refusal.Error())
		w.Expect(!errors.Is(err, db.ErrInvalid), "the caller is blamed: %v", err)
		w.OK(put())
		Pass(time.Minute)
		w.OK(errors.Join(d.Err(), r.Err()))
		w.Holds(r, Rows{"cold": "1", "a": "2"})
	})
}

func TestFirstRequestOfEachKindMayBeRefused(t *testing.T) {
	Story(t, func(w *World) {
		p := w.Process(defaults)
		for _, op := range []storetest.Op{storetest.Get, storetest.ReadAt, storetest.Put, storetest.Delete, storetest.List} {
			p.Link.Refuse(Asks(Anything, op).Nth(1), objstore.ErrDenied)
		}
		d, want := p.Open(), Numbered(100, "v", 100)
		d.MustLoad(want)
		d.MustCompact(full)
		Pass(2 * time.Hour)
		w.Holds(d, want)
		w.OK(d.Err())
		d.MustClose()
	})
}

func TestFeedOpensOnAReaderThatLearnsLateThatItCannotWrite(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(db.Options{Retention: time.Hour}).MustPut("a", "1")
		p, later := w.Process(defaults), time.Now().Add(time.Minute)
		p.Link.On(func(_ context.Context, e storetest.Event) error {
			switch {
			case e.Op != storetest.Put:
				return nil
			case time.Now().Before(later):
				return objstore.ErrFull
			}
			return objstore.ErrDenied
		})
		r := p.Follow()
		Pass(time.Minute)
		feed, err := r.Feed(w.Ctx, 0)
		w.OK(err)
		defer feed.Close()
		w.OK(Failure(feed.Next(w.Ctx)))
	})
}

func TestWriterThatMayNoLongerDeleteOrListGoesOn(t *testing.T) {
	Story(t, func(w *World) {
		w.Open(defaults).MustClose()
		d := w.Open(defaults)
		d.Link.On(func(_ context.Context, e storetest.Event) error {
			if e.Op == storetest.Delete || e.Op == storetest.List {
				return objstore.ErrDenied
			}
			return nil
		})
		d.MustLoad(Numbered(100, "v", 100))
		d.MustCompact(full)
		Pass(2 * time.Hour)
		w.OK(d.Err())
		d.MustPut("a", "1")
	})
}

func TestReaderOutlastsTheRefusalOfItsFirstListing(t *testing.T) {
	Variants(t, map[string]error{"denied": objstore.ErrDenied, "invalid": objstore.ErrInvalid}, func(w *World, refusal error) {
		d := w.Open(defaults)
		r, until := w.Follow(defaults), time.Now().Add(time.Minute)
		listings := r.Link.Count(Lists(Anything))
		r.Link.Refuse(func(e storetest.Event) bool { return e.Op == storetest.List && time.Now().Before(until) }, refusal)
		// A reader lists once the writer has twice moved on while it read.
		r.Link.At(Gets(Manifest), func() {
			if listings() == 0 {
				w.Flushed(d.DB, "a=1")
			}
		})
		Pass(2 * time.Minute)
		d.MustPut("a", "2")
		Pass(time.Minute)
		w.Expect(listings() > 0, "the reader never listed")
		w.OK(r.Err())
		w.Holds(r, Rows{"a": "2"})
	})
}

func TestReaderOutlastsTheRefusalOfAWALStoreThatCameLater(t *testing.T) {
	Story(t, func(w *World) {
		o := db.Options{WALStore: w.URLOf("log")}
		first := w.Named("db").Process(o)
		first.Link.DieAt(Puts(Pins)) // it has created the database, and not yet chosen the store
		w.Expect(Failure(first.TryOpen()) != nil, "the first writer lived")
		r, until := w.Named("db").Follow(db.Options{}), time.Now().Add(time.Minute)
		r.Link.Refuse(func(e storetest.Event) bool { return Gets("marker")(e) && time.Now().Before(until) }, objstore.ErrDenied)
		w.Named("db").Open(o).MustPut("a", "1")
		Pass(2 * time.Minute)
		w.Holds(r, Rows{"a": "1"})
	})
}
