package sim

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
)

// A lease is what the store knows of a pin.
type lease struct {
	holder  *process
	renewed time.Time // zero once its holder has deleted it
	lapsed  bool      // some renewal came too late
}

// A watched store notices a pin being taken from its holder. That excuses
// ErrExpired, and is itself allowed only once the lease has ended or
// the holder may be a writer that was replaced.
type watched struct {
	objstore.Store
	by *process
}

func (s watched) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	version, err := s.Store.Put(ctx, name, data, cond)
	if err == nil && isPin(name) {
		_, within, _ := strings.Cut(name, "/")
		p, err := pin.Decode(within, data)
		if err != nil {
			return "", err
		}
		s.touch(name, false, p.Revoked)
	}
	return version, err
}

// Get notices a pin being found after its lease has ended. To make room on a full store, GC may
// then pass over it without taking it, which excuses ErrExpired too.
func (s watched) Get(ctx context.Context, name string, unless objstore.Version) (objstore.Object, error) {
	if w := s.by.world; isPin(name) && w.mayBeFull() {
		w.mu.Lock()
		l, known := w.pins[name]
		w.mu.Unlock()
		if known && l.holder != s.by && !l.renewed.IsZero() && time.Since(l.renewed) >= l.holder.lease {
			l.holder.unpinned.Store(true)
		}
	}
	return s.Store.Get(ctx, name, unless)
}

func (s watched) Delete(ctx context.Context, names []string) error {
	for _, name := range names {
		if isPin(name) {
			s.touch(name, true, false)
		}
	}
	return s.Store.Delete(ctx, names)
}

func (s watched) Room() (free int64, known bool) { return objstore.Room(s.Store) }

func isTable(name string) bool { return strings.Contains(name, harness.Tables) }

func isPin(name string) bool {
	return strings.Contains(name, harness.Pins) && !strings.HasSuffix(name, harness.HotList)
}

func (s watched) touch(name string, deleting, revoking bool) {
	w := s.by.world
	w.mu.Lock()
	l, known := w.pins[name]
	own := !known || l.holder == s.by && !revoking // a process's own GC may revoke its pin
	// A request that was sent long before may land after the holder has deleted its pin.
	// Nobody holds what that leaves.
	givenUp := known && l.renewed.IsZero()
	if own && !deleting && !givenUp {
		w.pins[name] = lease{s.by, time.Now(), l.lapsed || known && time.Since(l.renewed) >= s.by.lease}
	} else if own && known {
		w.pins[name] = lease{holder: s.by}
	}
	w.mu.Unlock()
	if own || l.renewed.IsZero() || l.holder.unpinned.Swap(true) {
		return
	}
	replaced := deleting && s.by.writer.Load() && l.holder.writer.Load()
	// A full store takes no revocation, so a lapsed pin is deleted without one, even if it is renewed just then.
	overtaken := deleting && l.lapsed && w.mayBeFull()
	if !replaced && !overtaken && time.Since(l.renewed) < l.holder.lease {
		w.failf("%s took %s from %s within its lease", s.by.name, name, l.holder.name)
	}
}

func TestTakingAPinIsAFaultOnlyUntilItsHolderGivesItUp(t *testing.T) {
	for _, givenUp := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			const name = "db/id/pins/id"
			w := newWorld(t, scenario{})
			holder, collector := watched{by: w.spawn(w.dice, "reader")}, watched{by: w.spawn(w.dice, "collector")}
			holder.touch(name, false, false)
			if givenUp {
				holder.touch(name, true, false)
			}
			holder.touch(name, false, false) // the first attempt at creating it lands
			collector.touch(name, true, false)
			if w.failed() == givenUp {
				t.Errorf("given up: %v; failures: %v", givenUp, w.failures)
			}
		})
	}
}
