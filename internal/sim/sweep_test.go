package sim

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// TestCrashAtEveryRequest stops every process at the first request of a scripted
// life, then at the second, and so on until the life runs to its end. Each time the
// database is reopened, and judged as after a simulation.
func TestCrashAtEveryRequest(t *testing.T) {
	lives := map[string]scenario{
		"plain":                 {},
		"without a WAL":         {noWAL: 1},
		"encrypted, WAL placed": {encrypted: true, separateWAL: true},
	}
	for name, s := range lives {
		s.keys, s.faults.Latency = 12, 10*time.Millisecond
		for _, after := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/applied=%v", name, after), func(t *testing.T) {
				t.Parallel()
				n := int64(1)
				for ; crashAt(t, s, n, after) && !t.Failed(); n += int64(share(0, 1, 11)) {
				}
				t.Logf("the last stop was at request %d", n)
			})
		}
	}
}

// crashAt reports whether the life was long enough to be stopped at request n.
func crashAt(t *testing.T, s scenario, n int64, after bool) (stopped bool) {
	var requests atomic.Int64
	live(t, s, func(w *world) {
		w.trap = func(e storetest.Event) bool {
			if e.After == after {
				return requests.Add(1) >= n
			}
			return requests.Load() >= n
		}
		whole := w.scriptedLife()
		if stopped = requests.Load() >= n; !stopped && !whole {
			w.failf("the life failed with no crash")
		}
	})
	return stopped
}

// scriptedLife creates, writes, flushes, compacts, collects, takes over and closes.
// It reports whether every step succeeded.
func (w *world) scriptedLife() bool {
	founder, keeper, successor := w.spawn(w.dice.fork(), "founder"), w.spawn(w.dice.fork(), "keeper"), w.spawn(w.dice.fork(), "successor")
	defer founder.exit()
	defer keeper.exit()
	defer successor.exit()

	old := founder.open(founder.writerOptions())
	if old == nil {
		return false
	}
	defer old.close(old.db.Close) // by then it has been replaced
	flush := func(c *client) bool { return c.write(false) && c.write(c.noWait) && c.try("flush", c.db.Flush) }
	compact := func(ctx context.Context) error { return old.db.Compact(ctx, &db.CompactOptions{Full: true}) }
	if !flush(old) || !old.transfer() || !old.ingest() || !old.try("compact", compact) || !flush(old) ||
		!keeper.compactOnce(true) || !old.sync() || !keeper.pause(keeper.alive, 15*time.Second) || !keeper.collect(w.url) ||
		!old.write(false) || !old.write(old.noWait) {
		return false
	}
	c := successor.open(successor.writerOptions())
	if c == nil {
		return false
	}
	if old.write(false) {
		w.failf("a replaced writer acknowledged a write")
	}
	whole := c.readAll() && flush(c) && keeper.collect(w.url) && c.write(c.noWait)
	return c.close(c.db.Close) && whole
}
