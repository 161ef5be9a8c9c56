package objstore

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// smallBody is the largest that never waits for bandwidth.
	smallBody = 64 << 10
	// A window lets in as many bodies as can each move goodPace times their weight a second.
	// A body weighs its size, up to maxWeight.
	maxWeight, goodPace = 512 << 10, 0.5
	// minLimit keeps two large bodies in flight, so that the link is never idle.
	minLimit = 2 * maxWeight
	// slowestRate, in bytes a second, is expected of a link that has not been
	// measured. It leaves room for overhead on 1 Mbit/s. No link is given more
	// time than minRate needs.
	slowestRate, minRate = 96 << 10, 4 << 10
	// maxBuffered is the most of an upload that socket buffers and proxies are taken to hold.
	maxBuffered = 16 << 20
	// maxShared is the longest that other bodies excuse the silence of one.
	maxShared = 2 * time.Minute
)

func timeFor(bytes int64, rate float64) time.Duration {
	return time.Duration(float64(bytes) / rate * float64(time.Second))
}

// A window fits the bodies that travel in one direction to the link's speed.
//
// It starts without a limit, so a fast link never waits. A body that turns out
// slow lowers the limit, and one that is fast raises it. Large bodies enter in
// the order of their calls. If too many have entered, the youngest step back, so
// the oldest finishes first and small requests get a useful share of the link.
type window struct {
	upload  bool
	reports atomic.Bool // the store tells of its progress in this direction

	mu       sync.Mutex
	limit    float64 // on load
	rate     float64 // the bytes a second that the link is trusted to carry
	bestPace float64 // the highest since a body last had the link nearly to itself
	calls    uint64
	flows    []*flow // in flight
	waiting  []*flow // in the order of their calls
	load     float64 // the weight of flows
	area     float64 // the integral of load over seconds, up to changed
	changed  time.Time
}

func newWindow(upload bool) *window {
	return &window{upload: upload, limit: math.Inf(1), bestPace: math.Inf(1), rate: slowestRate}
}

// A body is what a call sends or fetches, over all its attempts.
type body struct {
	size   int64
	urgent bool // it never waits, whatever its size
	late   bool // an attempt has timed out

	// The window's lock guards the rest.
	order   uint64
	yielded bool
	rate    float64 // the window's, but for timeouts since the last attempt entered
}

// A flow is one attempt to move a body.
type flow struct {
	body     *body
	size     int64
	queues   bool
	admitted chan struct{}
	began    time.Time
	area     float64 // the window's at that time
}

func (f *flow) weight() float64 { return float64(min(f.size, maxWeight)) }

// enter waits until the link has room for b. It returns nil if ctx ends or
// giveUp, which it asks at each interval, says so.
func (w *window) enter(ctx context.Context, b *body, interval time.Duration, giveUp func() bool) *flow {
	f := &flow{body: b, size: b.size, queues: b.size > smallBody && !b.urgent}
	if w.join(f) {
		return f
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	for {
		select {
		case <-f.admitted:
			return f
		case <-tick.C:
		case <-ctx.Done():
		}
		if ctx.Err() != nil || giveUp() {
			w.leave(f, errNoPermit)
			return nil
		}
	}
}

// join admits f and returns true, or queues it.
func (w *window) join(f *flow) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if f.body.order == 0 {
		w.calls++
		f.body.order = w.calls
	}
	at, _ := slices.BinarySearchFunc(w.waiting, f, func(a, b *flow) int { return cmp.Compare(a.body.order, b.body.order) })
	// A retry of the oldest call must not wait for the younger ones that took its place.
	if !f.queues || at == 0 && w.ahead(f) < w.limit {
		w.admit(f)
		return true
	}
	f.admitted = make(chan struct{})
	w.waiting = slices.Insert(w.waiting, at, f)
	return false
}

func (w *window) admit(f *flow) {
	w.addLoad(f.weight())
	f.began, f.area, f.body.rate = w.changed, w.area, w.rate
	w.flows = append(w.flows, f)
}

func (w *window) addLoad(weight float64) {
	now := time.Now()
	w.area += w.load * now.Sub(w.changed).Seconds()
	w.load += weight
	w.changed = now
}

// ahead returns the weight in flight of the calls that are older than f's.
func (w *window) ahead(f *flow) (weight float64) {
	for _, other := range w.flows {
		if other.body.order < f.body.order {
			weight += other.weight()
		}
	}
	return weight
}

// leave ends a flow, learns from its outcome, and lets in those that now fit.
func (w *window) leave(f *flow, outcome error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i := slices.Index(w.flows, f); i >= 0 {
		w.learn(f, outcome)
		w.addLoad(-f.weight())
		w.flows = slices.Delete(w.flows, i, i+1)
	} else {
		w.waiting = slices.DeleteFunc(w.waiting, func(other *flow) bool { return other == f })
	}
	for len(w.waiting) > 0 && w.ahead(w.waiting[0]) < w.limit {
		w.admit(w.waiting[0])
		close(w.waiting[0].admitted)
		w.waiting = slices.Delete(w.waiting, 0, 1)
	}
}

func (w *window) learn(f *flow, outcome error) {
	switch {
	case f.size <= smallBody:
	case errors.Is(outcome, errTimeout):
		w.limit = max(min(w.limit, w.load)/2, minLimit)
		w.rate = min(w.rate, slowestRate)
	case outcome == nil:
		s := w.measure(f, f.size)
		w.rate = max(s.load*s.pace/3, minRate)
		for _, other := range w.flows {
			other.body.rate = w.rate
		}
		if f.queues && s.load < minLimit+maxWeight/2 || s.pace > w.bestPace {
			w.bestPace = s.pace
		}
		if s.pace < w.wantedPace() {
			w.limit = min(w.limit, w.fitting(s))
		} else {
			w.limit = max(w.limit, w.fitting(s))
		}
	}
}

// A sample is how fast one flow has gone, and in what company.
type sample struct {
	pace float64 // how many times its weight it has moved each second
	load float64 // the window's mean over that time
}

func (w *window) measure(f *flow, moved int64) sample {
	w.addLoad(0)
	seconds := max(w.changed.Sub(f.began), time.Microsecond).Seconds()
	// A link is shared by connection, so a light body among heavy ones speaks for them.
	weight := max(f.weight(), w.load/float64(len(w.flows)))
	return sample{pace: float64(moved) / weight / seconds, load: max((w.area-f.area)/seconds, f.weight())}
}

// wantedPace is goodPace, unless bodies are slower than that even with the link
// to themselves. Then more may enter for as long as they hardly slow each other:
// what is short may be the speed of each connection, or of the store.
func (w *window) wantedPace() float64 { return min(goodPace, 0.7*w.bestPace) }

// fitting returns the load at which flows like s would have the wanted pace.
func (w *window) fitting(s sample) float64 { return max(s.load*s.pace/w.wantedPace(), minLimit) }

// lagging hears of a flow that is taking seconds, and reports whether it should
// step back. A call does so at most once, and only while it has little to lose.
func (w *window) lagging(f *flow, moved int64) bool {
	if !f.queues || moved == 0 {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	// Bytes in buffers make the link look faster than it is, so this never raises the limit.
	if s := w.measure(f, moved); s.pace < w.wantedPace() {
		w.limit = min(w.limit, w.fitting(s))
	}
	if f.body.yielded || moved > f.size/8 || w.ahead(f) < w.limit {
		return false
	}
	f.body.yielded = true
	return true
}

// drainTime returns how long the bytes of f that nobody can see may need, on a
// link that it shares equally with the other flows. Those are what an upload
// has left in buffers, or the whole body if the store reports no progress.
func (w *window) drainTime(f *flow, moved int64) time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	unseen := f.size
	if w.reports.Load() {
		if !w.upload {
			return 0
		}
		unseen = min(moved, maxBuffered)
	}
	var others int64
	for _, other := range w.flows {
		if other != f {
			others += min(other.size, unseen)
		}
	}
	return timeFor(unseen, f.body.rate) + min(timeFor(others, f.body.rate), maxShared)
}

// expectLess hears that b timed out although the store answers. The link may be
// slower than was thought, so later attempts get more time.
func (w *window) expectLess(b *body) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if b.size > smallBody && b.rate > 0 {
		w.rate = min(w.rate, max(b.rate/2, minRate))
	}
}
