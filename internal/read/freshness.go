package read

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
)

// Freshness bounds how stale a handle's reads can be. A handle that has not heard from
// the store for too long, or whose machine may have slept, asks before it reads.
type Freshness struct {
	// Bound is the longest that the handle may go on without a confirmation.
	Bound time.Duration

	clock     *kv.Clock
	origin    time.Time
	confirmed atomic.Int64 // when the last confirmation began, as a duration since origin
	jumps     atomic.Int64 // of the clock, by then
	check     atomic.Pointer[func(context.Context) error]
	checking  flight.Group
}

func newFreshness(clock *kv.Clock) *Freshness {
	return &Freshness{Bound: math.MaxInt64, clock: clock, origin: time.Now()}
}

// CheckBy sets the function that asks the store, and calls Confirm if all is well.
func (f *Freshness) CheckBy(check func(context.Context) error) { f.check.Store(&check) }

// Confirm records that the handle shows every write that was durable at the given time.
func (f *Freshness) Confirm(began time.Time) {
	f.jumps.Store(f.clock.Jumps())
	at := int64(began.Sub(f.origin))
	for old := f.confirmed.Load(); at > old && !f.confirmed.CompareAndSwap(old, at); {
		old = f.confirmed.Load()
	}
}

// Age returns how long ago the handle was last known to be current.
func (f *Freshness) Age() time.Duration { return f.ageAt(time.Now()) }

func (f *Freshness) ageAt(now time.Time) time.Duration {
	return now.Sub(f.origin) - time.Duration(f.confirmed.Load())
}

// holds reports whether a read that arrived at the given time may be served now.
func (f *Freshness) holds(arrived, now time.Time) bool {
	return f.ageAt(arrived) <= f.Bound && !f.clock.Doubtful(now) && f.jumps.Load() == f.clock.Jumps()
}

// Await returns once the handle may serve a read. Calls that arrive together share a check.
func (f *Freshness) Await(ctx context.Context) error {
	arrived := time.Now()
	if f.holds(arrived, arrived) {
		return nil
	}
	return f.checking.Do(ctx, flight.Waiter{}, func() bool { return f.holds(arrived, time.Now()) }, f.ask)
}

func (f *Freshness) ask(ctx context.Context) error {
	err := (*f.check.Load())(ctx)
	if errors.Is(err, kv.ErrUnavailable) && ctx.Err() == nil {
		err = fmt.Errorf("the handle was last known to be current %v ago (see Options.MaxStaleness): %w", f.Age().Round(time.Second), err)
	}
	return err
}
