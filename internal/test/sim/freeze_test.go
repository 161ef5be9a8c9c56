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

// TestFreezeAtEveryRequest stops one process at each of its requests in turn. Before
// it wakes, its lease ends, and all that it knew of is rewritten and collected.
func TestFreezeAtEveryRequest(t *testing.T) {
	roles := map[string]func(*process){
		"writer": func(p *process) {
			if c := p.open(p.writerOptions()); c != nil {
				c.write(false)
				c.writeAndFlush()
				c.write(false)
				c.close(c.db.Close)
			}
		},
		"reader": func(p *process) {
			if c, r := p.openReader(p.options()); c != nil {
				c.readAll()
				c.sync()
				c.readAll()
				c.try("close", r.Close)
			}
		},
		"compactor": func(p *process) { p.compactOnce(true) },
		"collector": func(p *process) { p.collect(p.url) },
		"cloner":    func(p *process) { p.clone(nil, modelled) },
		"checkpointer": func(p *process) {
			p.checkpoint(patient, func(ctx context.Context, name string) (db.Checkpoint, error) {
				return db.CreateCheckpoint(ctx, p.url, name, 0, p.options())
			})
		},
	}
	for role, act := range roles {
		for _, writer := range []interlude{busy, idle, superseded} {
			t.Run(fmt.Sprintf("%s/the writer is %s", role, writer), func(t *testing.T) {
				t.Parallel()
				sweep(t, func(w *world, n int64) bool { return w.oversleep(role, act, n, writer) }, scenario{})
				if role == "writer" && writer == superseded || role == "reader" && writer != idle {
					sweep(t, func(w *world, n int64) bool { return w.oversleep(role, act, n, writer) }, scenario{appends: true})
				}
			})
		}
	}
}

// An interlude is what becomes of the writer while a process is frozen.
type interlude string

const (
	busy       interlude = "busy"
	idle       interlude = "idle" // it leaves no WAL, so a slot that GC took looks unwritten
	superseded interlude = "replaced"
)

// oversleep reports whether act was long enough to be frozen at request n.
func (w *world) oversleep(role string, act func(*process), n int64, writer interlude) (frozen bool) {
	others, sleeper := w.spawn(w.dice.fork(), "others"), w.spawn(w.dice.fork(), role)
	defer others.exit()
	defer sleeper.exit()
	c := others.open(others.writerOptions())
	if c == nil {
		return false
	}
	defer c.close(c.db.Close)
	c.writeAndFlush()
	c.writeAndFlush()
	if writer != idle {
		c.write(false)
	}

	var requests atomic.Int64
	asleep, done := make(chan struct{}), make(chan struct{})
	sleeper.lease = time.Second
	sleeper.link.SetHook(func(ctx context.Context, e storetest.Event) error {
		if !e.After && requests.Add(1) == n {
			sleeper.notef("FREEZES")
			sleeper.link.Freeze()
			close(asleep)
		}
		return sleeper.meet(ctx, e)
	})
	go func() {
		defer close(done)
		act(sleeper)
	}()
	select {
	case <-done:
		sleeper.link.Thaw()
		return false
	case <-asleep:
	}
	if writer == superseded {
		successor := w.spawn(w.dice.fork(), "successor")
		defer successor.exit()
		if c = successor.open(successor.writerOptions()); c == nil {
			return false
		}
		defer c.close(c.db.Close)
	}
	c.writeAndFlush()
	c.try("compact", c.compactAll)
	time.Sleep(2 * longestPoll)
	others.collect(w.url)
	others.collect(w.url) // what the first pass took off the manifest is a stray now
	if writer != idle {
		c.write(false)
	}
	sleeper.link.Thaw()
	<-done
	c.write(false)
	return true
}
