package kv

import (
	"sync/atomic"
	"time"
)

// tolerance is the disagreement with the store's clock that is left alone. A
// store reports whole seconds, so a smaller one cannot be measured.
const tolerance = 1500 * time.Millisecond

// A Clock tells the time by which rows expire: the local clock or, while that is
// wrong, the store's. It never runs backwards.
type Clock struct {
	local func() time.Time
	store atomic.Pointer[reading] // nil while the local clock is right
	floor atomic.Int64
}

// A reading of the store's clock is carried forward by elapsed time. An offset from
// the local clock would overshoot, for good, the moment that clock was put right.
type reading struct{ showed, at time.Time }

// NewClock returns a clock that reads local, or time.Now if that is nil.
func NewClock(local func() time.Time) *Clock {
	if local == nil {
		local = time.Now
	}
	return &Clock{local: local}
}

// Now returns the time, which is at least every time returned before.
func (c *Clock) Now() Time {
	if r := c.store.Load(); r != nil {
		return c.Raise(Time(r.showed.Add(time.Since(r.at)).UnixMilli()))
	}
	return c.Raise(Time(c.local().UnixMilli()))
}

// Raise keeps the clock from ever showing less than t, and returns its floor.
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

// Calibrate takes a reading of the store's clock from a request that has just
// returned after the given time. A slow request says too little and is ignored.
func (c *Clock) Calibrate(store time.Time, took time.Duration) {
	if store.IsZero() || took > 10*time.Second {
		return
	}
	if store.Sub(c.local()).Abs() <= tolerance+took {
		c.store.Store(nil)
	} else {
		c.store.Store(&reading{store, time.Now()})
	}
}
