package contract

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestSyncJustAfterAnOutageDoesNotGetItsError(t *testing.T) {
	for outage := 8 * time.Second; outage < 16*time.Second; outage += 100 * time.Millisecond {
		Story(t, func(w *World) {
			w.Open(db.Options{})
			r := w.Follow(db.Options{})
			r.Link.SetFaults(storetest.Faults{Outage: true, Latency: 400 * time.Millisecond})
			time.Sleep(outage)
			r.Link.SetFaults(storetest.Faults{})
			w.OK(r.Sync(w.Ctx))
		})
	}
}
