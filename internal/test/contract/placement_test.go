package contract

import (
	"context"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// reaching routes the URL of another bucket through the given link.
func (p *process) reaching(link objstore.Store) *process {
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
	story(t, func(w *world) {
		express := w.elsewhere()
		near := func(o db.Options) *process {
			return w.process(o).slowed(roundTrip).reaching(express.process(defaults).slowed(roundTrip / 5).link)
		}
		old := near(db.Options{WALStore: express.url}).open()
		w.takesAtMost(roundTrip/5, func() { old.put("a", "1") })
		w.expect(len(w.objects(slots)) == 0 && len(express.objects(slots)) == 1, "the WAL is in the wrong store")

		// Everybody else learns the place from the manifest.
		w.holds(near(defaults).follow(), rows{"a": "1"})
		d := near(defaults).open()
		w.fails(old.tryPut("b", "2"), db.ErrFenced)
		d.put("c", "3")
		d.kill()

		// An emptied store does not pass for an empty WAL.
		logged := express.contents()
		express.remove(express.objects(anything)...)
		w.fails(failure(near(defaults).tryOpen()), db.ErrCorrupt, express.url)
		w.fails(failure(near(defaults).tryFollow()), db.ErrCorrupt, express.url)
		for name, data := range logged {
			express.overwrite(name, []byte(data))
		}
		w.holds(near(defaults).open(), rows{"a": "1", "c": "3"})
		pass(2 * pinsMove)
		w.expect(len(express.objects(slots)) == 2, "want only the two ending seals, got %v", express.objects(slots))
	})
}

func TestWALOff(t *testing.T) {
	story(t, func(w *world) {
		first := w.open(defaults)
		first.put("logged", "1")
		first.kill()

		d := w.open(db.Options{NoWAL: true})
		logged := d.count(asks(slots, storetest.Put))
		d.put("waited", "1")
		unhurried := d.write(rows{"unhurried": "1"}, noWait)
		pass(11 * time.Second)
		w.expect(d.Stats().Durable == unhurried, "a write that nobody waits for never became durable")
		lost := d.write(rows{"lost": "1"}, noWait)
		w.expect(logged() == 0, "%d slots were written", logged())
		d.kill()

		d = w.open(defaults)
		w.holds(d, rows{"logged": "1", "waited": "1", "unhurried": "1"})
		w.fails(d.WaitDurable(w.ctx, lost), db.ErrLost)
	})
}
