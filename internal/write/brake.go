package write

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/manifest"
)

const (
	// The brake aims at steadyRuns runs, and lets go at releaseRuns. Beyond hardRuns it
	// closes to a stop.
	releaseRuns, steadyRuns, hardRuns = manifest.SlowRuns / 2, manifest.SlowRuns + 4, manifest.MaxRuns - 8
	// perRun is the share of the rate that each further run costs.
	perRun = 0.03
	// firstRate is the least rate to begin at, since a writer that has been slow so far has
	// shown nothing of what compaction can do.
	firstRate = 64 << 20
	// These are the flushes over which the gentle and the hard slowing become lasting.
	gentleFlushes, hardFlushes = 100, 16
)

// A brake holds writes to the rate that compaction can sustain.
//
// The number of runs swings widely as large compactions begin and end, even while writes are
// steady. So that number moves the limit only a little, around a rate that is learned
// slowly: it falls with each flush while runs are many, and rises while they are few.
type brake struct {
	limit atomic.Int64 // in bytes a second; zero while the brake is off

	mu        sync.Mutex
	runs      int
	on        bool
	sustained float64 // in bytes a second; while the brake is off, the writer's own rate
}

// observe is told the number of runs, and whether any are being compacted.
func (b *brake) observe(runs int, compacting bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.on && runs > manifest.SlowRuns {
		b.sustained = max(b.sustained, firstRate)
	}
	b.runs, b.on = runs, runs > manifest.SlowRuns || b.on && compacting && runs > releaseRuns
	b.setLimit()
}

// filled is told of each memtable that is frozen, and how long it took to fill.
func (b *brake) filled(bytes int64, took time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.on {
		gentle, hard := b.slowing()
		b.sustained *= math.Pow(gentle, 1.0/gentleFlushes) * math.Pow(hard, 1.0/hardFlushes)
	} else {
		b.sustained = max(float64(bytes)/max(took, time.Microsecond).Seconds(), b.sustained*3/4)
	}
	b.sustained = min(max(b.sustained, slowRate), 4*fastRate)
	b.setLimit()
}

// slowing returns the two factors by which the present runs change the rate.
func (b *brake) slowing() (gentle, hard float64) {
	room := max(manifest.MaxRuns-b.runs, 1)
	return math.Exp(perRun * float64(steadyRuns-b.runs)), min(float64(room)/(manifest.MaxRuns-hardRuns), 1)
}

func (b *brake) setLimit() {
	if !b.on {
		b.limit.Store(0)
		return
	}
	gentle, hard := b.slowing()
	b.limit.Store(int64(max(b.sustained*gentle*hard, slowRate)))
}
