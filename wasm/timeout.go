package wasm

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	// fuelPerCheck is the fuel between two looks at the clock: tens of microseconds of most code.
	fuelPerCheck = 1 << 19
	// A key whose merge has timed out gets 1/slowKeyShare of the timeout, for the
	// length of slowKeyPeriod timeouts. Its operands stay stored, so every write,
	// read and compaction that meets them would otherwise wait in full again.
	slowKeyShare, slowKeyPeriod = 100, 60
)

// A halt is the reason why refuel stopped a call.
type halt struct{ error }

// refuel is the host's one function. It stops a call by panicking, which is wazero's
// way: the call returns the value as an error.
func refuel(ctx context.Context, results []uint64) {
	in := ctx.Value(instanceKey{}).(*instance)
	if in.op.closed.Load() {
		panic(halt{kv.ErrClosed})
	} else if err := ctx.Err(); err != nil {
		panic(halt{err})
	} else if err := in.watch.lap(time.Now(), in.op.limits.Timeout, &in.op.slowKeys); err != nil {
		panic(halt{err})
	}
	results[0] = fuelPerCheck
}

// A stopwatch times one call from its first refuelling, so most never read the clock.
type stopwatch struct {
	key   []byte // of a merge
	last  time.Time
	spent time.Duration
}

// lap returns an error if the call has had its time.
func (w *stopwatch) lap(now time.Time, timeout time.Duration, s *slowKeys) error {
	before, short := w.spent, timeout/slowKeyShare
	if !w.last.IsZero() {
		// One long lap is a pause of the process, which must not fail a sound call.
		w.spent += min(now.Sub(w.last), timeout/4+1)
	}
	w.last = now
	switch {
	case w.spent > timeout:
		if w.key != nil {
			s.add(w.key, now, now.Add(slowKeyPeriod*timeout))
		}
		return fmt.Errorf("it ran for more than %v", timeout)
	case before <= short && w.spent > short && w.key != nil && s.has(w.key, now):
		return fmt.Errorf("it recently ran for more than %v on this key, and was now stopped after %v", timeout, short)
	}
	return nil
}

// slowKeys are the keys that have lately timed out. Each took an instance a whole timeout to add,
// so they are few.
type slowKeys struct {
	mu    sync.Mutex
	until map[uint64]time.Time // by hash
}

func (s *slowKeys) add(key []byte, now, until time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.until == nil {
		s.until = map[uint64]time.Time{}
	}
	maps.DeleteFunc(s.until, func(_ uint64, t time.Time) bool { return now.After(t) })
	s.until[xxhash.Sum64(key)] = until
}

func (s *slowKeys) has(key []byte, now time.Time) bool {
	hash := xxhash.Sum64(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	return now.Before(s.until[hash])
}
