package contract

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestSyncTakesOneRoundTrip(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(db.Options{}).Slowed(RoundTrip).Open()
		r := w.Process(db.Options{PollInterval: time.Hour}).Slowed(RoundTrip).Follow()
		for range 10 { // through several renewals of the pin
			w.TakesAtMost(RoundTrip, func() { w.OK(r.Sync(w.Ctx)) })
			seq := d.MustWrite(Rows{"k": "v"}, &db.WriteOptions{NoWait: true})
			w.TakesAtMost(RoundTrip, func() { w.OK(d.Sync(w.Ctx)) })
			w.TakesAtMost(2*RoundTrip, func() { w.OK(r.Sync(w.Ctx)) }) // the new slot, and then the lack of another
			w.Expect(d.Stats().Durable == seq && r.Stats().Durable == seq, "write %d is not durable on both", seq)
			Pass(time.Minute)
		}
	})
}

func TestSyncOutlastsAnOutage(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{})
		d.Link.SetFaults(storetest.Faults{Outage: true})
		d.MustWrite(Rows{"k": "v"}, &db.WriteOptions{NoWait: true})
		synced := Start(func() error { return d.Sync(w.Ctx) })
		Pass(time.Minute)
		d.Link.SetFaults(storetest.Faults{})
		w.OK(synced())
	})
}

// The manifest is read, then the write is flushed and GC runs, and only then is its slot asked for.
func TestSyncSeesAWriteThatIsCollectedMeanwhile(t *testing.T) {
	type reader struct {
		noPin, renewals bool
		before, during  time.Duration
	}
	Variants(t, map[string]reader{
		"pinned":                 {renewals: true},
		"no pin":                 {noPin: true},
		"the pin has lapsed":     {before: time.Minute},
		"the pin lapses by then": {during: 3 * time.Second},
	}, func(w *World, c reader) {
		d := w.Open(db.Options{NoUpkeep: true})
		r := w.Follow(db.Options{NoPin: c.noPin, Lease: time.Second, PollInterval: time.Hour})
		if !c.renewals {
			r.Link.Refuse(Puts(Pins), objstore.ErrUnavailable)
		}
		Pass(c.before)
		d.MustPut("k", "v")
		slots := r.Link.Hold(Gets(Slots))
		synced := Start(func() error { return r.Sync(w.Ctx) })
		slots.Await()
		Pass(c.during)
		d.MustFlush()
		d.MustClose()
		collected := w.Collect().Slots > 0
		w.Expect(collected != c.renewals, "the slot was collected: %v", collected)
		slots.Release()
		w.OK(synced())
		w.Expect(w.Get(r, "k") == "v", "Sync missed a write")
	})
}

func TestReaderWithNoPinWritesNothing(t *testing.T) {
	Story(t, func(w *World) {
		d, rows := w.Open(db.Options{}), Numbered(100, "", 10)
		p := w.Process(db.Options{NoPin: true})
		changes := p.Link.Count(Changes(Anything))
		r := p.Follow()
		feed, err := r.Feed(w.Ctx, 0)
		w.OK(err)
		d.MustWrite(rows, nil)
		w.OK(Failure(feed.Next(w.Ctx)))
		feed.Close()
		d.MustCompact(full)
		Pass(time.Hour)
		w.Holds(r, rows)
		w.Expect(!r.Pinned(), "the reader claims a pin")
		w.Fails(Failure(r.Promote(w.Ctx, nil)), db.ErrInvalid, "NoPin")
		w.OK(Failure(p.TryVerify()))
		w.OK(r.Close(w.Ctx))
		w.Expect(changes() == 0, "it made %d writes and deletes", changes())
	})
}
