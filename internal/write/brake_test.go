package write

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/manifest"
)

const flushBytes = 64 << 20

func TestBrakeFindsASteadyRateThoughRunsSwing(t *testing.T) {
	for _, capacity := range []float64{10 << 20, 70 << 20, 500 << 20} {
		var b brake
		backlog, least, most := 0.0, 4*capacity, 0.0
		for flush := range 1500 {
			rate := 4 * capacity
			if limit := b.limit.Load(); limit > 0 {
				rate = min(rate, float64(limit))
			}
			b.filled(flushBytes, time.Duration(flushBytes/rate*float64(time.Second)))
			backlog = max(backlog+1-capacity/rate, 0)
			// A large compaction lets 12 runs gather, and then removes them at once.
			b.observe(min(10+int(backlog)+flush%60/5, manifest.MaxRuns), true)
			if flush >= 1000 {
				least, most = min(least, rate), max(most, rate)
			}
		}
		if least < 0.75*capacity || most > 1.3*capacity {
			t.Errorf("where compaction sustains %.0f bytes a second, writes swing from %.0f to %.0f", capacity, least, most)
		}
	}
}

func TestBrakeDoesNotHoldAWriterToItsIdleRate(t *testing.T) {
	var b brake
	b.filled(100, time.Minute)
	b.observe(manifest.SlowRuns, true)
	if limit := b.limit.Load(); limit != 0 {
		t.Errorf("writes are limited to %d bytes a second too soon", limit)
	}
	b.observe(manifest.SlowRuns+1, true)
	if limit := b.limit.Load(); limit < 50<<20 {
		t.Errorf("one run too many limits writes to %d bytes a second", limit)
	}
	b.observe(manifest.SlowRuns-1, false)
	if limit := b.limit.Load(); limit != 0 {
		t.Errorf("writes are limited to %d bytes a second, with nothing to compact", limit)
	}
}
