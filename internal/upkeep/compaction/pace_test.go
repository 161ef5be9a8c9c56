package compaction

import (
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// paced runs a job for a time, and returns the share of one processor that it took. Each
// yield takes wait.
func paced(t *testing.T, p *pacer, length, wait time.Duration) float64 {
	const step = longestStride / 2
	p.yield = func() { time.Sleep(wait) }
	s := stride{pacer: p, began: time.Now()}
	var worked time.Duration
	start := time.Now()
	for ; time.Since(start) < length; worked += step {
		time.Sleep(step)
		s.advance(t.Context(), strideBytes)
	}
	return worked.Seconds() / time.Since(start).Seconds()
}

func TestJobsGiveWayOnlyToABusyProgram(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	const busyWait = time.Millisecond
	for name, c := range map[string]struct {
		runs         int
		length, wait time.Duration
		least, most  float64
	}{
		"an idle program":           {8, 10 * time.Second, 0, 0.99, 1},
		"a burst beside a busy one": {8, 10 * time.Second, busyWait, 0.12, 0.15},
		"work that never ends":      {8, 10 * time.Minute, busyWait, 0.6, 1},
		"far behind":                {hurryRuns + 4*doublingRuns, 10 * time.Second, busyWait, 0.99, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := &pacer{runs: func() int { return c.runs }}
			if share := paced(t, p, c.length, c.wait); share < c.least || share > c.most {
				t.Errorf("%s: the job took %.2f of a processor", name, share)
			}
		})
	}
}
