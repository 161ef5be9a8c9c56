// Package compaction joins neighbouring runs into one, and drops what is dead on the way.
//
// The planner (plan.go) lists compactions in the manifest, each split into parts by key
// range. A worker (worker.go) claims a part under a role of its own, runs it as a job
// (job.go), and commits the result. One that fails is given up (backoff.go).
package compaction

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// quietAfter is how long without a flush makes a database quiet.
	quietAfter = 10 * time.Second
	// suspectAfter is how long a compactor may go without a commit, while there is
	// work, before its pin is looked at.
	suspectAfter = 5 * time.Second
	// urgentRuns is the number of runs at which a writer stops relying on others.
	urgentRuns = manifest.SlowRuns - 4
)

// Config is what a [Compactor] needs.
type Config struct {
	Conn  *store.Conn
	Hooks *hook.Registry
	// Prepare makes ready to read the rows of a state.
	Prepare func(context.Context, *manifest.State) error
	Output  build.Output // whose table cache also serves the inputs
	Lane    budget.Lane
	// Trips, if not nil, says where this process's scans have met dead rows.
	Trips func() []read.Trip
}

// A Compactor is one process's compaction of one database.
type Compactor struct {
	Config
	pins *pin.Keeper

	writer  layout.Epoch   // if embedded, the writer that it serves
	standby bool           // it works only when writes are about to slow
	once    bool           // it serves Once
	round   layout.Version // if so, it is done when the compactions begun by this version are

	mu         sync.Mutex
	flushed    kv.Seq
	quietSince time.Time
	holds      map[manifest.RunID]hold
	heard      map[layout.Epoch]sighting
}

// A sighting is when a compactor's commit was first seen, or its pin last checked.
type sighting struct {
	commit layout.ID
	at     time.Time
}

// Embed returns the compactor of the writer with this epoch. It leaves the work to
// any standalone compactor, and if standby to one that may not be running, until
// writes are about to slow.
func Embed(config Config, pins *pin.Keeper, writer layout.Epoch, standby bool) *Compactor {
	return &Compactor{Config: config, pins: pins, writer: writer, standby: standby, holds: map[manifest.RunID]hold{}}
}

// Standalone returns a compactor with a pin of its own, or refuses if the process
// lacks a hook or a key. The caller drops it.
func Standalone(ctx context.Context, config Config, lease time.Duration) (*Compactor, error) {
	conn := config.Conn
	c := &Compactor{Config: config, holds: map[manifest.RunID]hold{}}
	state, err := conn.Load(ctx)
	if err != nil {
		return nil, err
	}
	if err := conn.Manifest.CheckFormat(state); err != nil {
		return nil, err
	}
	if err := c.Load(ctx, state); err != nil {
		return nil, err
	}
	c.pins, err = pin.Keep(ctx, conn.Store, state, pin.Compactor, lease, conn.Monitor.Logger)
	return c, err
}

// Drop deletes a standalone compactor's pin.
func (c *Compactor) Drop(ctx context.Context) { c.pins.Drop(ctx) }

func (c *Compactor) newWorker(resident bool) *worker {
	return &worker{Compactor: c, resident: resident, token: layout.NewID()}
}

// admissible returns an error if the compactor may take no role in s.
func (c *Compactor) admissible(s *manifest.State) error {
	if c.writer != 0 && s.Writer.Epoch != c.writer {
		return fmt.Errorf("%w: another writer has taken over", kv.ErrFenced)
	}
	if s.Locked() {
		return store.Locked(s)
	}
	return store.CheckLive(s)
}

// Load makes ready to compact. A writer is allowed to lack the merge operator: it
// must compact to keep going, and then carries the operands along unmerged.
func (c *Compactor) Load(ctx context.Context, s *manifest.State) error {
	if c.writer != 0 {
		return nil
	}
	if err := c.Prepare(ctx, s); err != nil {
		return err
	}
	return c.Hooks.Current().Lacking(s.Settings.Hooks())
}

// active reports whether the compactor should claim work in s.
func (c *Compactor) active(s *manifest.State) bool {
	if c.once {
		return c.pending(s)
	} else if c.writer == 0 || len(s.Runs) >= urgentRuns {
		return true
	}
	// Whoever asked for a full compaction counts on the filter meeting every row.
	if slices.ContainsFunc(s.Compactions, func(m manifest.Compaction) bool { return m.Rewrite }) && c.Hooks.Current().LackingForTables(s.Settings.Hooks()) != nil {
		return false
	}
	return (!c.standby || c.Conn.Monitor.IsShort()) && !slices.ContainsFunc(s.Compactors, func(r manifest.Role) bool { return !r.Embedded })
}

func (c *Compactor) policy(s *manifest.State) policy {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.Flushed > c.flushed || c.quietSince.IsZero() {
		c.flushed, c.quietSince = s.Flushed, time.Now()
	}
	p, short := busy, c.Conn.Monitor.IsShort()
	if c.once || short || time.Since(c.quietSince) >= quietAfter {
		p = quiet
	}
	p.cramped, p.held, p.overdue = short, c.heldRuns(s), overdueAt(s, c.Conn.Clock.Now())
	if c.Trips != nil {
		p.trips = c.Trips()
	}
	return p
}

// now returns the time that the compactor may commit. While there is a writer, only
// its clock may expire rows.
func (c *Compactor) now(s *manifest.State) kv.Time {
	if c.writer == 0 && s.Writer.Epoch != 0 {
		return s.Time
	}
	return max(s.Time, c.Conn.Clock.Now())
}

// schedule adds to s the compactions that it needs, and reports whether it changed s.
func (c *Compactor) schedule(s *manifest.State) bool {
	if c.once {
		return false // it only does the compactions that Once has listed
	}
	return c.addCompactions(s)
}

func (c *Compactor) addCompactions(s *manifest.State) (changed bool) {
	p, now := c.policy(s), c.now(s)
	if !c.once && !c.active(s) {
		changed = now > s.Time && plan(s, p, s.Time) == nil && plan(s, p, now) != nil
	} else {
		for m := plan(s, p, now); m != nil; m = plan(s, p, now) {
			s.Compactions, changed = append(s.Compactions, *m), true
		}
	}
	if changed {
		s.Time = now
	}
	return changed
}

// Run compacts until ctx ends, looking for work at every change of the manifest
// and at least every interval. It returns early only for a failure that retrying
// cannot mend, and never when embedded.
func (c *Compactor) Run(ctx context.Context, workers int, interval time.Duration) error {
	c.delayStart(ctx)
	group, ctx := errgroup.WithContext(ctx)
	for i := range workers {
		group.Go(func() error { return c.newWorker(i == 0 && c.writer == 0).run(ctx, i, interval) })
	}
	return group.Wait()
}

// run is the life of the worker that comes after rank others.
func (w *worker) run(ctx context.Context, rank int, interval time.Duration) error {
	defer w.retire(ctx)
	for ctx.Err() == nil {
		changed := w.Conn.Manifest.Changed()
		if state := w.Conn.Manifest.Latest(); rank > len(state.Compactors) && w.epoch == 0 && w.find(state) == nil {
			_ = kv.Sleep(ctx, interval, changed) // an earlier worker is idle too, and will do the planning
			continue
		}
		worked, err := w.step(ctx)
		if err == nil && !worked && rank == 0 {
			err = w.evict(ctx)
		}
		switch {
		case ctx.Err() != nil:
		case err != nil && w.writer == 0 && (errors.Is(err, kv.ErrInvalid) || errors.Is(err, kv.ErrFenced)):
			return err
		case err != nil:
			w.Conn.Monitor.Report("compact", err)
			if !errors.Is(err, kv.ErrUnavailable) {
				_ = w.leave(ctx) // if this fails too, the claim is simply tried again
			}
			_ = kv.Sleep(ctx, time.Second, nil)
		case !worked:
			_ = kv.Sleep(ctx, interval, changed)
		}
	}
	return nil
}

// retire ends a worker. An embedded one that runs for as long as its writer does
// loses its role along with the writer's.
func (w *worker) retire(ctx context.Context) {
	if w.writer != 0 && !w.once {
		w.dropJob()
		return
	}
	ctx, cancel := kv.Cleanup(ctx)
	defer cancel()
	if err := w.leave(ctx); err != nil {
		w.Conn.Monitor.Report("give up the compactor's role", err)
	}
}

// evict removes the compactors that hold work up: those whose pins have lapsed
// and, for a writer that is about to slow, any that have gone silent.
func (c *Compactor) evict(ctx context.Context) error {
	state := c.Conn.Manifest.Latest()
	if len(state.Compactions) == 0 && plan(state, c.policy(state), state.Time) == nil {
		return nil
	}
	for _, role := range c.suspects(state) {
		if c.writer == 0 || len(state.Runs) < urgentRuns {
			p, err := pin.Read(ctx, c.Conn.Store, state.ID, role.Pin)
			if err != nil {
				return err
			} else if p != nil && !p.Lapsed {
				continue
			}
		}
		_, err := c.Conn.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
			if now := s.Role(role.Epoch); now == nil || now.Commit != role.Commit {
				return manifest.ErrUnchanged
			}
			s.RemoveCompactor(role.Epoch)
			return nil
		})
		if err != nil {
			return err
		}
		c.Conn.Monitor.Logger.Warn("removed a compactor that had stopped", "epoch", role.Epoch)
	}
	return nil
}

// suspects returns other processes' compactors that are due a check.
func (c *Compactor) suspects(s *manifest.State) (due []manifest.Role) {
	c.mu.Lock()
	defer c.mu.Unlock()
	heard := map[layout.Epoch]sighting{}
	for _, role := range s.Compactors {
		if role.Pin == c.pins.ID() || role.Embedded && c.writer != 0 {
			continue
		}
		last, known := c.heard[role.Epoch]
		if !known || last.commit != role.Commit {
			last = sighting{role.Commit, time.Now()}
		}
		if c.once || time.Since(last.at) >= suspectAfter {
			due, last.at = append(due, role), time.Now()
		}
		heard[role.Epoch] = last
	}
	c.heard = heard
	return due
}
