package kv

import (
	"sync/atomic"
	"time"
)

// tolerance is the disagreement between two clocks that is left alone. A store reports
// whole seconds, so a smaller one cannot be measured.
const tolerance = 1500 * time.Millisecond

// A Clock tells the time by which rows expire. It takes a reading from the store, and
// carries that forward by the time that has elapsed, so setting the local clock changes
// nothing. It never runs backwards, unless it is reset.
//
// Elapsed time stands still while the machine sleeps. [Clock.Doubtful] notices that.
type Clock struct {
	local   func() time.Time // nil for time.Now
	reading atomic.Pointer[reading]
	floor   atomic.Int64
}

type reading struct {
	at    time.Time // when it was taken, to measure elapsed time from
	local time.Time // what the local clock showed
	time  time.Time // the true time, as far as it is known
	jumps int64     // how many readings, up to this one, have ended a doubt
}

// NewClock returns a clock that has no reading yet. The local clock may be nil.
func NewClock(local func() time.Time) *Clock { return &Clock{local: local} }

// wall returns what the local clock shows, given the result of time.Now.
func (c *Clock) wall(now time.Time) time.Time {
	if c.local != nil {
		now = c.local()
	}
	return now.Round(0)
}

// Now returns the time, which is at least every time returned before.
func (c *Clock) Now() Time {
	r := c.reading.Load()
	if r == nil {
		return Time(c.floor.Load())
	}
	return c.Raise(Time(r.time.Add(time.Since(r.at)).UnixMilli())) // which reads one clock, and time.Now two
}

// At is like Now, for a caller that has just called time.Now.
func (c *Clock) At(now time.Time) Time {
	r := c.reading.Load()
	if r == nil {
		return Time(c.floor.Load())
	}
	return c.Raise(Time(r.time.Add(now.Sub(r.at)).UnixMilli()))
}

// Doubtful reports whether, by now, the machine has slept or its clock has been set
// since the last reading. Only the store can say which.
func (c *Clock) Doubtful(now time.Time) bool {
	r := c.reading.Load()
	return r != nil && c.jumpedSince(r, now)
}

// Watch returns a function that reports whether the machine has since slept, or its clock
// has been set.
func (c *Clock) Watch() (jumped func() bool) {
	now := time.Now()
	start := reading{at: now, local: c.wall(now)}
	return func() bool { return c.jumpedSince(&start, time.Now()) }
}

func (c *Clock) jumpedSince(r *reading, now time.Time) bool {
	shown := time.Duration(c.wall(now).UnixNano() - r.local.UnixNano()) // Sub is slow without a monotonic reading
	return (shown - now.Sub(r.at)).Abs() > tolerance
}

// Jumps counts the times that the clock was doubtful, until a reading settled it.
func (c *Clock) Jumps() int64 {
	if r := c.reading.Load(); r != nil {
		return r.jumps
	}
	return 0
}

// Raise keeps the clock from showing less than t, and returns its floor.
func (c *Clock) Raise(t Time) Time {
	for {
		floor := c.floor.Load()
		if int64(t) <= floor {
			return Time(floor)
		}
		if c.floor.CompareAndSwap(floor, int64(t)) {
			return t
		}
	}
}

// Reset forgets the times that the clock has shown or been raised to.
func (c *Clock) Reset() { c.floor.Store(0) }

// Lead returns how far the clock has been raised beyond the store's.
func (c *Clock) Lead() time.Duration {
	r := c.reading.Load()
	if r == nil {
		return 0
	}
	return c.Now().Std().Sub(r.time.Add(time.Since(r.at)))
}

// Calibrate takes the store's time from a request that has just returned, and took the
// given time. The local clock is more exact, so it counts instead if the two agree.
func (c *Clock) Calibrate(store time.Time, took time.Duration) {
	now := time.Now()
	next := &reading{at: now, local: c.wall(now), time: store.Round(0), jumps: c.Jumps()}
	if c.Doubtful(now) {
		next.jumps++
	}
	agrees := func(t time.Time, delay time.Duration) bool {
		return !t.Before(store.Add(-tolerance)) && !t.After(store.Add(tolerance+delay))
	}
	if store.IsZero() || agrees(next.local, min(took, tolerance)) {
		next.time = next.local
	} else if r := c.reading.Load(); r != nil && agrees(r.time.Add(now.Sub(r.at)), took) {
		next.time = r.time.Add(now.Sub(r.at)) // a slow reply says less than the last reading
	}
	c.reading.Store(next)
}
