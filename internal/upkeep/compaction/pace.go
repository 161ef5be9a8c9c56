package compaction

import (
	"context"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/slatekv/slatekv/manifest"
)

const (
	// strideBytes is how much a job merges between two looks at its pace.
	strideBytes = 32 << 10
	// longestStride is the most that one stride counts for. A longer one was spent waiting.
	longestStride = time.Millisecond
	// slack is how far ahead of their pace jobs may get before they yield.
	slack = 2 * time.Millisecond
	// credit is how long unused time is kept for them.
	credit = 200 * time.Millisecond
	// contended is the time that a yield takes, at least, if others want the processor.
	contended = 200 * time.Microsecond

	// leastShare is the share of all processors that jobs may always take for merging. Their
	// downloads and uploads cost about twice as much again.
	leastShare = 1.0 / 16
	// headroom is how many times their recent share they may take.
	headroom = 1.5
	// recently is the time over which that share is averaged.
	recently = 40 * time.Second
	// From hurryRuns runs on, their share doubles with every doublingRuns more.
	hurryRuns, doublingRuns = manifest.SlowRuns - 8, 6
)

// A pacer spreads the jobs of a writer evenly over time, while the program wants every
// processor. Jobs come in bursts, and each burst would otherwise halve the program's speed.
//
// Jobs may take a little more than they have needed lately, and more as runs pile up. Beyond
// that they yield to other goroutines, but never sleep, so no processor is left idle.
type pacer struct {
	runs  func() int
	yield func()

	mu     sync.Mutex
	due    time.Time // when the work so far will be paid for
	last   time.Time // when recent was brought up to date
	recent float64   // in processors
}

// charge records work, and returns the time until which further work should give way.
func (p *pacer) charge(work time.Duration, now time.Time) time.Time {
	hurry := math.Exp2(float64(max(p.runs()-hurryRuns, 0)) / doublingRuns)
	least := leastShare * float64(runtime.GOMAXPROCS(0))
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.After(p.last) {
		p.recent *= math.Exp(-now.Sub(p.last).Seconds() / recently.Seconds())
		p.last = now
	}
	p.recent += work.Seconds() / recently.Seconds()
	if earliest := now.Add(-credit); p.due.Before(earliest) {
		p.due = earliest
	}
	p.due = p.due.Add(time.Duration(float64(work) / (hurry * max(least, headroom*p.recent))))
	return p.due.Add(-slack)
}

// giveWay yields until a time, or until nobody else wants the processor.
func (p *pacer) giveWay(ctx context.Context, until time.Time) {
	for now := time.Now(); now.Before(until) && ctx.Err() == nil; now = time.Now() {
		p.yield()
		if time.Since(now) < contended {
			p.mu.Lock()
			p.due = now
			p.mu.Unlock()
			return
		}
	}
}

// A stride is the work of one job since it last looked at its pace.
type stride struct {
	pacer *pacer // nil if the job is not paced
	bytes int
	began time.Time
}

// advance notes that the job has merged more bytes, and gives way if it is ahead.
func (s *stride) advance(ctx context.Context, bytes int) {
	s.bytes += bytes
	if s.bytes >= strideBytes && s.pacer != nil {
		s.end(ctx)
	}
}

func (s *stride) end(ctx context.Context) {
	now := time.Now()
	s.pacer.giveWay(ctx, s.pacer.charge(min(now.Sub(s.began), longestStride), now))
	s.bytes, s.began = 0, time.Now()
}
