package contract

import (
	"context"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// reaching routes the URL of another bucket through the given link.
func reaching(p *Process, link objstore.Store) *Process {
	own := p.Stores
	p.Stores = func(ctx context.Context, url string) (objstore.Store, error) {
		if url == link.Traits().URL {
			return objstore.Use(link)(ctx, url)
		}
		return own(ctx, url)
	}
	return p
}

func TestWALInASeparateStore(t *testing.T) {
	Story(t, func(w *World) {
		express := w.Elsewhere()
		near := func(o db.Options) *Process {
			return reaching(w.Process(o).Slowed(RoundTrip), express.Process(defaults).Slowed(RoundTrip/5).Link)
		}
		old := near(db.Options{WALStore: express.URL}).Open()
		w.TakesAtMost(RoundTrip/5, func() { old.MustPut("a", "1") })
		w.Expect(len(w.Objects(Slots)) == 0 && len(express.Objects(Slots)) == 1, "the WAL is in the wrong store")

		// Everybody else learns the place from the manifest.
		w.Holds(near(defaults).Follow(), Rows{"a": "1"})
		d := near(defaults).Open()
		w.Fails(old.TryPut("b", "2"), db.ErrFenced)
		d.MustPut("c", "3")
		d.Kill()

		// An emptied store does not pass for an empty WAL.
		logged := express.Contents()
		express.Remove(express.Objects(Anything)...)
		w.Fails(Failure(near(defaults).TryOpen()), db.ErrCorrupt, express.URL)
		w.Fails(Failure(near(defaults).TryFollow()), db.ErrCorrupt, express.URL)
		for name, data := range logged {
			express.Overwrite(name, []byte(data))
		}
		w.Holds(near(defaults).Open(), Rows{"a": "1", "c": "3"})
		Pass(2 * pinsMove)
		w.Expect(len(express.Objects(Slots)) == 2, "want only the two ending seals, got %v", express.Objects(Slots))
	})
}

func TestWALOff(t *testing.T) {
	Story(t, func(w *World) {
		first := w.Open(defaults)
		first.MustPut("logged", "1")
		first.Kill()

		d := w.Open(db.Options{NoWAL: true})
		logged := d.Link.Count(Asks(Slots, storetest.Put))
		d.MustPut("waited", "1")
		unhurried := d.MustWrite(Rows{"unhurried": "1"}, noWait)
		Pass(11 * time.Second)
		w.Expect(d.Stats().Durable == unhurried, "a write that nobody waits for never became durable")
		lost := d.MustWrite(Rows{"lost": "1"}, noWait)
		w.Expect(logged() == 0, "%d slots were written", logged())
		d.Kill()

		d = w.Open(defaults)
		w.Holds(d, Rows{"logged": "1", "waited": "1", "unhurried": "1"})
		w.Fails(d.WaitDurable(w.Ctx, lost), db.ErrLost)
	})
}
