package hook

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	// A hook is slow if it is found running slowSamples times in a row, and has meanwhile
	// been called fewer than slowCalls times between any two of them.
	sampleEvery = 250 * time.Millisecond
	slowSamples = 4
	slowCalls   = 2500
	// grace is how long work that must stop waits for a hook to return.
	grace = 50 * time.Millisecond
)

type kind uint64

const (
	noKind kind = iota
	operatorKind
	filterKind
	extractorKind
	kinds
)

func (k kind) String() string {
	return [...]string{"", "merge operator", "compaction filter", "prefix extractor"}[k]
}

// A call is a count of calls, times kinds, plus the kind of the one that is running.
type call uint64

// abandoned takes the place of a call for which nobody waits any more.
const abandoned = call(math.MaxUint64)

func (c call) kind() kind    { return kind(c) % kinds }
func (c call) count() uint64 { return uint64(c) / uint64(kinds) }

// A watch is shared by one goroutine that calls hooks, and its supervisor.
type watch struct {
	ctx      context.Context
	call     atomic.Uint64
	failures [kinds]error // the first of each kind of hook; read after the goroutine ends
}

// enter notes the start of a call. It ends the goroutine if the work has been cancelled.
func (w *watch) enter(k kind) call {
	if w == nil {
		return 0
	}
	if w.ctx.Err() != nil {
		runtime.Goexit()
	}
	return call(w.call.Add(uint64(kinds + k)))
}

// leave notes the end of a call. It ends the goroutine if that has been abandoned.
func (w *watch) leave(c call, key []byte, err *error) {
	if w == nil {
		return
	}
	if !w.call.CompareAndSwap(uint64(c), uint64(c)-uint64(c.kind())) {
		runtime.Goexit()
	}
	if *err != nil && w.failures[c.kind()] == nil {
		w.failures[c.kind()] = kv.ForKey(key, *err)
	}
}

// abandon gives up the call that is running, if there is one, and returns its kind.
func (w *watch) abandon() kind {
	c := call(w.call.Load())
	if c.kind() != noKind && w.call.CompareAndSwap(uint64(c), uint64(abandoned)) {
		return c.kind()
	}
	return noKind
}

// A Supervisor watches the hooks of one database.
type Supervisor struct {
	// Report is told of hooks that fail or are left out.
	Report func(what string, err error)

	stuck [kinds]atomic.Int32 // abandoned calls that have not returned
}

// Work is a flush or a compaction that can be started again.
type Work[T any] struct {
	// Hooks come from [Set.Guarded].
	Hooks Set
	// Urgent reports whether writes are about to wait for the work. If it is nil, the
	// work needs its hooks, however slow they are.
	Urgent func() bool
	// Attempt does the work with the given hooks, which it calls from its own goroutine.
	// Any such call may end that goroutine, so it must clean up in deferred calls.
	Attempt func(ctx context.Context, hooks Set) (T, error)
}

// Supervise does the work. If a hook is slow while the work is urgent, it starts again
// without that hook. When ctx ends, it waits only briefly for a hook to return.
//
// A hook that never returns keeps one goroutine and what that holds. No more pile up
// behind it, because later work goes without the hook for as long as it is stuck.
func Supervise[T any](ctx context.Context, s *Supervisor, work Work[T]) (result T, err error) {
	var omitted [kinds]bool
	for k := range kinds {
		omitted[k] = work.Urgent != nil && s.stuck[k].Load() > 0
	}
	for {
		attempting, cancel := context.WithCancel(ctx)
		w := &watch{ctx: attempting}
		hooks, watched := work.Hooks.watchedBy(w, omitted)
		if !watched {
			defer cancel()
			return work.Attempt(attempting, hooks)
		}
		var outcome T
		outcomeErr := errors.New("a hook ended its goroutine")
		done := make(chan struct{})
		go func() {
			defer close(done)
			outcome, outcomeErr = work.Attempt(attempting, hooks)
		}()
		slow := w.await(done, work.Urgent)
		cancel()
		if slow == noKind {
			s.reportFailures(w)
			if outcomeErr != nil && ctx.Err() != nil {
				return outcome, context.Cause(ctx)
			}
			return outcome, outcomeErr
		}
		s.stuck[slow].Add(1)
		go func() {
			<-done
			s.stuck[slow].Add(-1)
		}()
		if ctx.Err() != nil {
			return result, context.Cause(ctx)
		}
		s.Report("wait for the "+slow.String(), errors.New("it is too slow, so these tables are written without it"))
		omitted[slow] = true
	}
}

func (s *Supervisor) reportFailures(w *watch) {
	for k, err := range w.failures {
		if err != nil {
			s.Report("apply the "+kind(k).String()+" to a row, which stays as it is", err)
		}
	}
}

// watchedBy returns s without the omitted hooks, and whether w watches any of the rest.
func (s Set) watchedBy(w *watch, omitted [kinds]bool) (_ Set, watched bool) {
	if o, ok := s.Operator.(operator); omitted[operatorKind] {
		s.Operator = nil
	} else if ok {
		o.watch = w
		s.Operator, watched = o, true
	}
	if f, ok := s.Filter.(filter); omitted[filterKind] {
		s.Filter = nil
	} else if ok {
		f.watch = w
		s.Filter, watched = f, true
	}
	if x, ok := s.Prefixes.(extractor); omitted[extractorKind] {
		s.Prefixes = nil
	} else if ok {
		x.watch = w
		s.Prefixes, watched = x, true
	}
	return s, watched
}

// await returns noKind once done is closed, or else the kind of hook that it abandoned.
func (w *watch) await(done <-chan struct{}, urgent func() bool) kind {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	var last call
	for slowFor, cancelled := 0, w.ctx.Done(); ; {
		select {
		case <-done:
			return noKind
		case <-cancelled:
			cancelled = nil
			ticker.Reset(grace)
			continue
		case <-ticker.C:
		}
		now := call(w.call.Load())
		slowFor++
		if now.kind() == noKind || now.count()-last.count() >= slowCalls {
			slowFor = 0
		}
		last = now
		if cancelled == nil || slowFor >= slowSamples && urgent != nil && urgent() {
			if k := w.abandon(); k != noKind {
				return k
			}
		}
	}
}
