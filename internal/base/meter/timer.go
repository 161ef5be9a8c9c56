package meter

import (
	"iter"
	"slices"
	"sync/atomic"
	"time"
)

const us, ms = time.Microsecond, time.Millisecond

// bounds are the longest times of a histogram's buckets. One more bucket takes the rest.
var bounds = [...]time.Duration{
	us, 2500 * time.Nanosecond, 5 * us, 10 * us, 25 * us, 50 * us, 100 * us, 250 * us, 500 * us,
	ms, 2500 * us, 5 * ms, 10 * ms, 25 * ms, 50 * ms, 100 * ms, 250 * ms, 500 * ms,
	time.Second, 2500 * ms, 5 * time.Second, 10 * time.Second,
}

// A Latency is a histogram of how long something took.
type Latency struct {
	Counts  [len(bounds) + 1]int64 // in each bucket; the last is for times beyond every bound
	Seconds float64                // the times, summed
}

// Total returns the sum of the counts.
func (l Latency) Total() (total int64) {
	for _, n := range l.Counts {
		total += n
	}
	return total
}

// Buckets yields each bound, shortest first, and how many took no longer than that.
func (l Latency) Buckets() iter.Seq2[time.Duration, int64] {
	return func(yield func(time.Duration, int64) bool) {
		var within int64
		for i, bound := range bounds {
			within += l.Counts[i]
			if !yield(bound, within) {
				return
			}
		}
	}
}

const (
	// A timer takes half as many samples after two that were closer than crowded, and
	// twice as many after two that were further apart than sparse.
	crowded, sparse = 100 * us, 2 * ms
	// After a gap of idle it times every call again.
	idle = 100 * ms
	// maxThinning makes one sample stand for 1,024 calls.
	maxThinning = 10
)

// A Timer keeps a Latency. Reading the clock twice would add a tenth to a cached get, so
// once calls come by the thousand a second it times only a share of them, and counts
// each of those for the ones that it skipped. The choice is made before the call, so slow
// and quick ones are equally likely to be timed.
type Timer struct {
	started  Counter
	thinning atomic.Int32 // one call in 2 to this power is timed
	_        [64]byte     // every call reads what is above, and only samples write what is below

	last   atomic.Int64 // when the last sample began, in Unix nanoseconds
	counts [len(bounds) + 1]atomic.Int64
	// The sum is in two parts, since 10,000 waiting callers would overflow nanoseconds in 11 days.
	millis, nanos atomic.Int64
	_             [64]byte
}

// A Timing is one call that a Timer may be timing.
type Timing struct {
	timer  *Timer // nil if the call is skipped
	began  time.Time
	weight int64
}

// Start begins a call.
func (t *Timer) Start() Timing {
	// Multiples of the golden ratio spread evenly, and keep step with no rhythm of the calls.
	lot, thinning := uint64(t.started.add(1))*0x9e3779b97f4a7c15, t.thinning.Load()
	if lot>>(64-thinning) != 0 {
		return Timing{}
	}
	return t.sample(thinning)
}

func (t *Timer) sample(thinning int32) Timing {
	now := time.Now()
	switch gap := time.Duration(now.UnixNano() - t.last.Swap(now.UnixNano())); {
	case thinning < maxThinning && gap < crowded:
		t.thinning.Store(thinning + 1)
	case thinning > 0 && gap > idle:
		t.thinning.Store(0)
	case thinning > 0 && gap > sparse:
		t.thinning.Store(thinning - 1)
	}
	return Timing{t, now, 1 << thinning}
}

// Stop ends the call.
func (s Timing) Stop() {
	if s.timer != nil {
		s.timer.record(time.Since(s.began), s.weight)
	}
}

func (t *Timer) record(took time.Duration, weight int64) {
	bucket, _ := slices.BinarySearch(bounds[:], took)
	t.counts[bucket].Add(weight)
	t.millis.Add(weight * int64(took/ms))
	t.nanos.Add(weight * int64(took%ms))
}

// Load returns the histogram so far. If a burst of calls has ended, it also goes back to
// timing them all, which the few that follow would take long to bring about.
func (t *Timer) Load() (l Latency) {
	if time.Now().UnixNano()-t.last.Load() > int64(idle) {
		t.thinning.Store(0)
	}
	for i := range t.counts {
		l.Counts[i] = t.counts[i].Load()
	}
	l.Seconds = float64(t.millis.Load())/1e3 + float64(t.nanos.Load())/1e9
	return l
}
