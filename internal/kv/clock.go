package kv

import (
	"sync/atomic"
	"time"
)

// tolerance is the disagreement with the store's clock that is left alone. A
// store reports whole seconds, so a smaller one cannot be measured.
const tolerance = 1500 * time.Millisecond

// A Clock tells the time by which rows expire: the local clock, corrected to
// the store's, and never running backwards.
type Clock struct {
	local  func() time.Time
	offset atomic.Int64 // milliseconds to add to the local clock
	floor  atomic.Int64
}

// NewClock returns a clock that reads local, or time.Now if that is nil.
func NewClock(local func() time.Time) *Clock {
	if local == nil {
		local = time.Now
	}
	return &Clock{local: local}
}

// Now returns the time, which is at least every time returned before.
func (c *Clock) Now() Time { return c.Raise(Time(c.local().UnixMilli() + c.offset.Load())) }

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
	skew := store.Sub(c.local())
	if skew.Abs() <= tolerance+took {
		skew = 0
	}
	c.offset.Store(skew.Milliseconds())
}
