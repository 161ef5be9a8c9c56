package sim

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/test/harness"
)

var (
	seeds = flag.Uint64("seeds", 0, "how many seeds to simulate (default 100, or 25 with -short)")
	first = flag.Uint64("first", 0, "the first seed")
)

// share returns the size that a flag asks for, or else that of the quick share.
func share(asked, quick, short uint64) uint64 {
	switch {
	case asked > 0:
		return asked
	case testing.Short():
		return short
	}
	return quick
}

const enoughFailures = 5

func TestSimulation(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(800)) // the heap is tiny, and would be collected all the time
	var failures atomic.Int32
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := uint64(0); i < share(*seeds, 100, 25) && failures.Load() < enoughFailures; i++ {
		runs.Go(func() error {
			if !t.Run(fmt.Sprint("seed=", *first+i), func(t *testing.T) { live(t, randomScenario(*first+i), (*world).storm) }) {
				failures.Add(1)
			}
			return nil
		})
	}
	_ = runs.Wait() // failures go to t
}

// live tells a story in a new world, lets the world converge, and judges its history.
func live(t *testing.T, s scenario, story func(*world)) {
	var w *world
	defer func() { w.report(t) }() // also if synctest panics over a goroutine that was left
	synctest.Test(t, func(bubble *testing.T) {
		w = newWorld(bubble, s)
		if s.pageUnit > 0 {
			harness.UsePages(bubble, w.Store.Traits().URL, s.pageUnit)
		}
		if s.diskCache {
			w.disk = bubble.TempDir()
		}
		watchdog := time.AfterFunc(12*time.Hour, func() {
			w.failf("the story does not end")
			w.report(t)
			panic(t.Name() + " does not end")
		})
		defer watchdog.Stop()
		story(w)
		w.rest()
		w.converge()
		w.rest()
	})
	if !w.failed() {
		w.checkPrefixes()
		w.checkRegisters()
		w.checkTimes()
	}
}

// storm runs every kind of actor under faults, and ends when the faults have.
func (w *world) storm() {
	cast := func(n int, role string, act func(*process)) {
		for range n {
			d := w.dice.fork()
			w.actors.Go(func() { w.recur(d, role, act) })
		}
	}
	cast(w.writers, "writer", (*process).runWriter)
	cast(w.readers, "reader", (*process).runReader)
	cast(w.compactors, "compactor", (*process).runCompactor)
	cast(w.collectors, "collector", (*process).runCollector)
	cast(w.tools, "tool", (*process).runTool)
	if w.retention > 0 {
		cast(3, "historian", (*process).recall)
	}

	for end := time.Now().Add(w.length); time.Now().Before(end) && !w.failed(); {
		time.Sleep(w.dice.upTo(w.length / 3))
		if w.diskCache && w.dice.oneIn(2) {
			w.scratchDisk()
		}
		if w.stepped {
			w.stepClocks()
		}
		if w.smallDisk {
			w.resizeDisk(pick(w.dice, w.dice.Int64N(4<<10), w.dice.Int64N(160<<10), ampleDisk))
		}
		if w.dice.oneIn(6) {
			w.endure(outage, w.dice.upTo(25*time.Second))
		} else if w.fills && w.dice.oneIn(3) {
			w.endure(noRoom, w.dice.upTo(25*time.Second))
		} else if w.dice.oneIn(60) {
			end = end.Add(w.hibernate(time.Hour + w.dice.upTo(2*time.Hour)))
		}
	}
}

// recur runs one process after another in a role, until the faults stop.
func (w *world) recur(d dice, role string, act func(*process)) {
	for pause := d.upTo(3 * time.Second); sleep(w.storming, pause); pause = d.upTo(w.length / 4) {
		p := w.spawn(d.fork(), role)
		act(p)
		p.exit()
	}
}
