package meter

import (
	"maps"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestCounterLosesNothingToARace(t *testing.T) {
	var c Counter
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			for range 10_000 {
				c.Add(2)
			}
		})
	}
	group.Wait()
	if c.Load() != 160_000 {
		t.Fatal(c.Load())
	}
}

// spend makes a call that takes so long, and reports whether it was timed.
func spend(t *Timer, d time.Duration) bool {
	timing := t.Start()
	time.Sleep(d)
	timing.Stop()
	return timing.timer != nil
}

func TestRareCallsAreAllTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var timer Timer
		for _, d := range []time.Duration{ms, ms + 500*us, 30 * ms, time.Minute} {
			spend(&timer, d)
		}
		l := timer.Load()
		within := maps.Collect(l.Buckets())
		if within[500*us] != 0 || within[ms] != 1 || within[25*ms] != 2 || within[10*time.Second] != 3 || l.Total() != 4 || math.Abs(l.Seconds-60.0325) > 1e-9 {
			t.Fatalf("%+v", l)
		}
	})
}

func TestFrequentCallsAreSampledWithoutBias(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const calls = 400_000
		var timer Timer
		timed := 0
		for i := range calls {
			d := us
			if i%4 == 0 { // a rhythm that sampling every nth call would get wrong
				d = 4 * us
			}
			if spend(&timer, d) {
				timed++
			}
		}
		l := timer.Load()
		near := func(got int64, want float64) bool { return math.Abs(float64(got)/want-1) < 0.3 }
		if quick := l.Counts[0]; timed > calls/100 || !near(l.Total(), calls) || !near(quick, calls*3/4) || !near(l.Total()-quick, calls/4) {
			t.Fatalf("%d timed calls give %+v", timed, l)
		}

		time.Sleep(time.Second)
		before := timer.Load().Total()
		if !spend(&timer, ms) || timer.Load().Total() != before+1 {
			t.Fatal("a call after the burst is not timed")
		}
	})
}

func BenchmarkCall(b *testing.B) {
	var m CallMeter
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			var err error
			m.Start().End(&err)
		}
	})
}
