// Package meter counts and times work that many cores do at once. A call that is counted
// writes only memory of its own core, unless it is one of the few that are timed.
//
// The zero value of each type is ready for use.
package meter

import (
	"errors"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Calls describes the calls of one kind.
type Calls struct {
	Count   int64 // that have begun
	Errors  int64 // that failed, other than for a missing row or a conflict
	Latency Latency
}

// A CallMeter measures the calls of one kind.
type CallMeter struct {
	errors Counter
	timer  Timer
}

// A Call is one that is under way. Ending the zero Call does nothing.
type Call struct {
	meter  *CallMeter
	timing Timing
}

// Start counts a call, which the caller then ends.
func (m *CallMeter) Start() Call {
	return Call{m, m.timer.Start()}
}

// End records the call's outcome. It takes a pointer so that it can be deferred.
func (c Call) End(outcome *error) {
	c.timing.Stop()
	if err := *outcome; err != nil && c.meter != nil && !errors.Is(err, kv.ErrNotFound) && !errors.Is(err, kv.ErrConflict) {
		c.meter.errors.Add(1)
	}
}

// Load returns the totals so far.
func (m *CallMeter) Load() Calls {
	return Calls{Count: m.timer.started.Load(), Errors: m.errors.Load(), Latency: m.timer.Load()}
}
