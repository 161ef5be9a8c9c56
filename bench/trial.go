package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/machine"
)

// childVariable marks a process that is to run the trial on its standard input.
const childVariable = "SLATEKV_BENCH_TRIAL"

// A kind says what a trial's name refers to.
type kind string

const (
	loadKind     kind = "load"
	workloadKind kind = "workload"
	shapeKind    kind = "shape"
	patternKind  kind = "pattern"
)

// A trial is one side's part in one comparison. Each has a process of its own, so none
// pays for another's garbage or gains from its memory.
type trial struct {
	Kind  kind
	Name  string
	Setup setup
	Base  string // the database to clone first, if any
	Local string // the folder that holds this side's files
	Flags flags
}

// A measurement is the rate of one timed step.
type measurement struct {
	Step      string
	PerSecond float64
	PeakRSS   int64 // of the process, so far
}

// spawn runs the trial in a child process.
func (t trial) spawn(ctx context.Context) ([]measurement, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	input, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	child := exec.CommandContext(ctx, self)
	child.Env = append(os.Environ(), childVariable+"=1")
	child.Stdin, child.Stderr = bytes.NewReader(input), os.Stderr
	var measured []measurement
	output, err := child.Output()
	if err == nil {
		err = json.Unmarshal(output, &measured)
	}
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", t.Name, t.Setup.Side, err)
	}
	return measured, nil
}

// serve is the other end of spawn.
func serve(ctx context.Context) error {
	r := runner{sampler: machine.NewSampler(ctx)}
	if err := json.NewDecoder(os.Stdin).Decode(&r.trial); err != nil {
		return fmt.Errorf("read a trial (%s is set): %w", childVariable, err)
	}
	r.Setup.Sync = r.Flags.Sync
	var err error
	switch r.Kind {
	case loadKind:
		err = r.load(ctx)
	case workloadKind:
		err = r.workload(ctx)
	case patternKind:
		err = r.pattern(ctx)
	case shapeKind:
		err = r.shape(ctx)
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(r.measured)
}

// A runner carries a trial out.
type runner struct {
	trial
	sampler  *machine.Sampler
	measured []measurement
}

// with opens a database for the length of use.
func (s setup) with(ctx context.Context, use func(engine) error) error {
	e, err := s.open(ctx)
	if err != nil {
		return err
	}
	return errors.Join(use(e), e.close(ctx))
}

// A task works until it is done or its phase is over, and counts its operations.
type task func(*harness.Phase) (int64, error)

// measure times a task, and profiles it if that was asked for.
func (r *runner) measure(ctx context.Context, step string, length time.Duration, work task) error {
	var profile string
	if r.Flags.Profiles != "" && r.Setup.Side == ours {
		profile = filepath.Join(r.Flags.Profiles, strings.TrimSuffix(r.Name+"."+step, ".")+".prof")
	}
	return harness.Profile(profile, func() error {
		p := harness.NewPhase(length)
		count, err := work(p)
		rate := float64(count) / p.Now().Seconds()
		r.sampler.Sample(ctx)
		r.measured = append(r.measured, measurement{step, rate, r.sampler.PeakRSS()})
		return err
	})
}

// measureWarm runs a task for the warm-up, and then again to time it.
func (r *runner) measureWarm(ctx context.Context, step string, work task) error {
	if _, err := work(harness.NewPhase(r.Flags.Warmup)); err != nil {
		return err
	}
	return r.measure(ctx, step, r.Flags.Duration, work)
}

// measureLoad times a task that ends by itself. The flush is in the time, so that
// neither side gains by keeping rows in memory. The compaction that follows is not.
func (r *runner) measureLoad(ctx context.Context, step string, e engine, rows int64, load func(*harness.Phase) error) error {
	err := r.measure(ctx, step, 0, func(p *harness.Phase) (int64, error) {
		if err := load(p); err != nil {
			return 0, err
		}
		return rows, e.flush(ctx)
	})
	if err != nil {
		return err
	}
	return e.compact(ctx)
}
