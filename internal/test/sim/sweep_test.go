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
		"plain":                        {},
		"without a WAL":                {noWAL: 1},
		"encrypted, paged, WAL placed": {encrypted: true, pageUnit: 16, separateWAL: true},
		"on a folder":                  {appends: true, encrypted: true, retention: 2 * time.Minute},
		"with large values":            {separates: true},
		"with history and restores":    {retention: 2 * time.Minute, pageUnit: 16},
	}
	for name, s := range lives {
		for _, after := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/applied=%v", name, after), func(t *testing.T) {
				t.Parallel()
				sweep(t, func(w *world, n int64) bool { return w.crashAt(n, after) }, s)
			})
		}
	}
}

// sweep tells a story for n = 1, 2 and so on, until it reports that it has no
// request n. With -short it takes longer strides.
func sweep(t *testing.T, story func(w *world, n int64) bool, s scenario) {
	s.keys, s.faults.Latency = 12, 10*time.Millisecond
	for n, more := int64(1), true; more && !t.Failed(); n += int64(share(0, 1, 7)) {
		live(t, s, func(w *world) { more = story(w, n) })
		if !more || t.Failed() {
			t.Logf("stopped at request %d", n)
		}
	}
}

// crashAt reports whether the life was long enough to be stopped at request n.
func (w *world) crashAt(n int64, after bool) (stopped bool) {
	var requests atomic.Int64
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
	return stopped
}

func (c *client) writeAndFlush() bool {
	return c.write(false) && c.write(c.noWait) && c.try("flush", c.db.Flush)
}

func (c *client) compactAll(ctx context.Context) error {
	return c.db.Compact(ctx, &db.CompactOptions{Full: true})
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
	if !old.writeAndFlush() || !old.transfer() || !old.ingest() || !old.try("compact", old.compactAll) || !old.writeAndFlush() ||
		!keeper.compactOnce(true) || !old.sync() || !keeper.pause(keeper.alive, 15*time.Second) || !keeper.collect(w.url) ||
		!old.restore() || !old.write(false) || !old.write(old.noWait) {
		return false
	}
	c := successor.open(successor.writerOptions())
	if c == nil {
		return false
	}
	if old.write(false) {
		w.failf("a replaced writer acknowledged a write")
	}
	whole := c.readAll() && c.restore() && c.writeAndFlush() && keeper.collect(w.url) && c.write(c.noWait)
	return c.close(c.db.Close) && whole
}
