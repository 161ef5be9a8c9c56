// Package harness times a benchmark's calls, second by second, at a cost of one
// reading of the clock and a few nanoseconds for each.
package harness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// ErrWrong marks an answer that the database should not have given.
var ErrWrong = errors.New("wrong answer")

// Wrong returns an error that matches [ErrWrong].
func Wrong(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrWrong, fmt.Sprintf(format, args...))
}

// A Phase is a stretch of a run, such as its warm-up, and all that was timed in it.
// Its times are durations since it began. It is safe for concurrent use.
type Phase struct {
	start   time.Time
	length  time.Duration
	stopped atomic.Bool

	mu  sync.Mutex
	ops map[string]*Op
}

// NewPhase begins a phase in which calls may start for the given time.
func NewPhase(length time.Duration) *Phase {
	return &Phase{start: time.Now(), length: length, ops: map[string]*Op{}}
}

// Length returns the time for which calls may start.
func (p *Phase) Length() time.Duration { return p.length }

// Now reads the clock.
func (p *Phase) Now() time.Duration { return time.Since(p.start) }

// Running reports whether a call may start at a time.
func (p *Phase) Running(at time.Duration) bool { return at < p.length && !p.stopped.Load() }

// SleepUntil waits for a time, or for ctx to end.
func (p *Phase) SleepUntil(ctx context.Context, at time.Duration) error {
	if wait := at - p.Now(); wait > 0 {
		_ = kv.Sleep(ctx, wait, nil) // it returns the cause, which may be a different client's error
	}
	return ctx.Err()
}

// Run calls client in n goroutines, and returns the first error. That error, or the
// end of ctx, stops the phase.
func (p *Phase) Run(ctx context.Context, n int, client func(ctx context.Context, id int) error) error {
	defer context.AfterFunc(ctx, func() { p.stopped.Store(true) })()
	g, clientCtx := errgroup.WithContext(ctx)
	for id := range n {
		g.Go(func() error {
			err := client(clientCtx, id)
			if err != nil {
				p.stopped.Store(true)
			}
			return err
		})
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// Op returns the record of the calls of a name, which it creates if need be.
func (p *Phase) Op(name string) *Op {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ops[name] == nil {
		p.ops[name] = new(Op)
	}
	return p.ops[name]
}

// Ops returns the records that hold any call.
func (p *Phase) Ops() map[string]*Op {
	p.mu.Lock()
	defer p.mu.Unlock()
	ops := maps.Clone(p.ops)
	maps.DeleteFunc(ops, func(_ string, o *Op) bool { return o.Count() == 0 })
	return ops
}

// Count returns how many calls of these names have been recorded.
func (p *Phase) Count(names ...string) (n int64) {
	for _, name := range names {
		n += p.Op(name).Count()
	}
	return n
}

// Profile calls work, and writes a CPU profile of it to path unless that is empty.
func Profile(path string, work func() error) error {
	if path == "" {
		return work()
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	if err = pprof.StartCPUProfile(file); err == nil {
		err = work()
		pprof.StopCPUProfile()
	}
	return errors.Join(err, file.Close())
}
