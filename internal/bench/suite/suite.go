// Package suite runs workloads on slatekv, each from start to finish: it loads the
// data, warms up, measures, reopens and audits, and erases what it wrote.
//
// It opens databases only below prefixes whose names it drew at random, so it can
// neither overwrite nor fence one of the user's.
package suite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/machine"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/tool/command"
)

// ErrInterrupted is the error of a run whose context ended.
var ErrInterrupted = errors.New("interrupted")

// A Suite runs workloads one after another, on one data set.
type Suite struct {
	config   Config
	progress *progress
	area     area
	walArea  *area  // if the WAL has a store of its own
	tempDir  string // holds the store, if none was named

	data     string // the data set's URL, once it is loaded
	loadTime time.Duration
}

// Open reaches the store, and writes nothing yet. The configuration must have passed
// its Check. Progress goes to log. The caller closes the suite.
func Open(ctx context.Context, c Config, log io.Writer) (_ *Suite, err error) {
	s := &Suite{config: c, progress: newProgress(log)}
	if c.Store == "" {
		if s.tempDir, err = os.MkdirTemp("", "slatebench-"); err != nil {
			return nil, err
		}
		c.Store = s.tempDir
	}
	if s.area, err = openArea(ctx, c.Store); err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.tempDir))
	}
	if c.Options.WALStore != "" {
		wal, err := openArea(ctx, c.Options.WALStore)
		if err != nil {
			return nil, errors.Join(err, s.Close(ctx))
		}
		s.walArea = &wal
	}
	return s, nil
}

// Close erases all that the suite wrote but a kept data set, even if ctx has ended.
func (s *Suite) Close(ctx context.Context) error {
	err := errors.Join(s.area.erase(ctx), s.area.store.Close(), os.RemoveAll(s.tempDir))
	if s.walArea != nil {
		err = errors.Join(err, s.walArea.store.Close())
	}
	return err
}

// Run runs one workload. If the workload began, there is a result even with an error,
// and it says what went wrong. When ctx ends, that result is marked partial.
func (s *Suite) Run(ctx context.Context, w Workload) (*result.Run, error) {
	t := trial{Suite: s, workload: w}
	err := t.prepare(ctx)
	var run *result.Run
	if err == nil {
		run = s.newResult(ctx, w)
		switch err = t.run(ctx, run); {
		case errors.Is(err, harness.ErrWrong):
			run.Wrong, run.Error = 1, err.Error()
		case err != nil && ctx.Err() != nil:
			run.Partial = true
		case err != nil:
			run.Error = err.Error()
		}
	}
	if err != nil && ctx.Err() != nil && !errors.Is(err, harness.ErrWrong) {
		err = ErrInterrupted // the rest are its consequences
	}
	if err = errors.Join(err, t.cleanUp(ctx)); err != nil {
		err = fmt.Errorf("%s: %w", w.Name, err)
	}
	return run, err
}

func (s *Suite) newResult(ctx context.Context, w Workload) *result.Run {
	traits := s.area.store.Traits()
	run := &result.Run{
		Workload: w.Name, Description: w.Summary, Started: time.Now(), Free: traits.Local,
		Ops: map[string]result.Op{}, Store: map[string]result.Method{},
		Config:  append([]result.Setting{{Name: "store", Value: traits.URL}}, s.config.Settings...),
		Version: command.Version(), Machine: machine.Describe(ctx),
		Series: result.Series{Warmup: []result.Second{}, Measured: []result.Second{}}, // never null in JSON
	}
	if s.tempDir != "" {
		run.Config[0].Value = "a temporary folder"
	}
	if w.loaded {
		run.LoadSeconds = s.loadTime.Seconds()
	}
	if s.config.Options.NoUpkeep {
		run.Notes = append(run.Notes, "The requests, CPU and memory of a standalone compactor are not counted.")
	}
	return run
}
