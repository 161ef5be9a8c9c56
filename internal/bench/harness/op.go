package harness

import (
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// An Op records one kind of call, under the second in which each returned. It is safe
// for concurrent use.
//
// Only the latest few seconds have histograms, so memory does not grow with the run.
// A call that is reported later than that is in every count and in the overall
// distribution, but not in its second's percentiles.
type Op struct {
	mu           sync.Mutex
	count, bytes int64
	ticks        []result.Tick
	sealed       int          // the seconds before this one have been merged into total
	open         [4]Histogram // of the later ones, by second modulo the length
	total        Histogram
}

// Record adds n calls that returned at end, each after latency.
func (o *Op) Record(end, latency time.Duration, n, bytes int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.add(int(end/time.Second), n, bytes).Record(latency, n)
}

// add counts calls, and returns the histogram for their latencies.
func (o *Op) add(second int, n, bytes int64) *Histogram {
	for len(o.ticks) <= second {
		if len(o.ticks)-o.sealed == len(o.open) {
			o.seal()
		}
		o.ticks = append(o.ticks, result.Tick{})
	}
	o.count, o.bytes = o.count+n, o.bytes+bytes
	o.ticks[second].Count += n
	o.ticks[second].Bytes += bytes
	if second < o.sealed {
		return &o.total
	}
	return &o.open[second%len(o.open)]
}

func (o *Op) seal() {
	h, tick := &o.open[o.sealed%len(o.open)], &o.ticks[o.sealed]
	o.sealed++
	if tick.Count > 0 {
		tick.P50Ms, tick.P99Ms, tick.P999Ms = h.Ms(50), h.Ms(99), h.Ms(99.9)
		o.total.counts().Merge(h.counts())
		h.counts().Reset()
	}
}

// Count returns the number of calls so far.
func (o *Op) Count() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.count
}

// Finish summarises the calls of a phase that took elapsed, and returns a tick for
// each of its [Seconds].
func (o *Op) Finish(elapsed time.Duration) (result.Op, []result.Tick) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.sealed < len(o.ticks) {
		o.seal()
	}
	ticks := make([]result.Tick, Seconds(elapsed))
	last := &ticks[len(ticks)-1]
	for _, late := range o.ticks[copy(ticks, o.ticks):] {
		last.Count, last.Bytes = last.Count+late.Count, last.Bytes+late.Bytes
	}
	return result.Op{Flow: Flow(o.count, o.bytes, elapsed), Latency: o.total.Latency()}, ticks
}

// Seconds returns how many intervals a phase's series has. The last one takes in a
// remainder of under half a second.
func Seconds(elapsed time.Duration) int { return max(1, int(elapsed.Round(time.Second)/time.Second)) }

// Flow returns totals with their rates.
func Flow(count, bytes int64, elapsed time.Duration) result.Flow {
	seconds := max(elapsed, 1).Seconds()
	return result.Flow{Total: count, PerSecond: float64(count) / seconds, Bytes: bytes, BytesPerSecond: float64(bytes) / seconds}
}

// A Tally gathers one goroutine's calls, and takes its Op's lock once for hundreds.
type Tally struct {
	op        *Op
	until     time.Duration // the end of the second that the calls belong to
	bytes     int64
	latencies []time.Duration
}

// Tally returns a tally, which the caller flushes when it is done.
func (o *Op) Tally() *Tally { return &Tally{op: o} }

// Add adds a call that returned at end, which is no earlier than the last one's.
func (t *Tally) Add(end, latency time.Duration, bytes int) {
	if end >= t.until || len(t.latencies) == 256 {
		t.Flush()
		t.until = end.Truncate(time.Second) + time.Second
	}
	t.latencies = append(t.latencies, latency)
	t.bytes += int64(bytes)
}

// Flush hands the calls to the Op.
func (t *Tally) Flush() {
	if len(t.latencies) == 0 {
		return
	}
	t.op.mu.Lock()
	defer t.op.mu.Unlock()
	h := t.op.add(int(t.until/time.Second)-1, int64(len(t.latencies)), t.bytes)
	for _, latency := range t.latencies {
		h.Record(latency, 1)
	}
	t.latencies, t.bytes = t.latencies[:0], 0
}
