package contract

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// errBroken is a failure of the store that no retry can mend, like a failed fsync.
var errBroken = errors.New("input/output error")

func TestHandlesOutlastAStoreThatRefusesEverything(t *testing.T) {
	variants(t, map[string]error{"denied": objstore.ErrDenied, "invalid": objstore.ErrInvalid}, func(w *world, refusal error) {
		d := w.process(db.Options{CacheRAM: 1}).slowed(roundTrip).open()
		d.load(rows{"cold": "1"})
		r := w.process(defaults).slowed(roundTrip).follow()
		until := time.Now().Add(5 * time.Minute)
		for _, p := range []*process{d.process, r.process} {
			p.refuse(func(storetest.Event) bool { return time.Now().Before(until) }, refusal)
		}
		put := start(func() error { return d.tryPut("a", "2") })
		err := failure(d.Get(w.ctx, []byte("cold")))
		w.fails(err, db.ErrUnavailable, refusal.Error())
		w.expect(!errors.Is(err, db.ErrInvalid), "the caller is blamed: %v", err)
		w.ok(put())
		pass(time.Minute)
		w.ok(errors.Join(d.Err(), r.Err()))
		w.holds(r, rows{"cold": "1", "a": "2"})
	})
}

func TestFirstRequestOfEachKindMayBeRefused(t *testing.T) {
	story(t, func(w *world) {
		p := w.process(defaults)
		for _, op := range []storetest.Op{storetest.Get, storetest.ReadAt, storetest.Put, storetest.Delete, storetest.List} {
			p.refuse(asks(anything, op).nth(1), objstore.ErrDenied)
		}
		d, want := p.open(), numbered(100, "v", 100)
		d.load(want)
		d.compact(full)
		pass(2 * time.Hour)
		w.holds(d, want)
		w.ok(d.Err())
		d.close()
	})
}

func TestFeedOpensOnAReaderThatLearnsLateThatItCannotWrite(t *testing.T) {
	story(t, func(w *world) {
		w.open(db.Options{Retention: time.Hour}).put("a", "1")
		p, later := w.process(defaults), time.Now().Add(time.Minute)
		p.on(func(_ context.Context, e storetest.Event) error {
			switch {
			case e.Op != storetest.Put:
				return nil
			case time.Now().Before(later):
				return objstore.ErrFull
			}
			return objstore.ErrDenied
		})
		r := p.follow()
		pass(time.Minute)
		feed, err := r.Feed(w.ctx, 0)
		w.ok(err)
		defer feed.Close()
		w.ok(failure(feed.Next(w.ctx)))
	})
}

func TestWriterThatMayNoLongerDeleteOrListGoesOn(t *testing.T) {
	story(t, func(w *world) {
		w.open(defaults).close()
		d := w.open(defaults)
		d.on(func(_ context.Context, e storetest.Event) error {
			if e.Op == storetest.Delete || e.Op == storetest.List {
				return objstore.ErrDenied
			}
			return nil
		})
		d.load(numbered(100, "v", 100))
		d.compact(full)
		pass(2 * time.Hour)
		w.ok(d.Err())
		d.put("a", "1")
	})
}
