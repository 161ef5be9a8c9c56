// Package compact merges runs: a pure planner, an executor, and the workers that
// claim jobs through the manifest. The same code runs embedded and standalone.
package compact

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/budget"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/internal/pin"
	"github.com/slatekv/slatekv/internal/site"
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

// An Engine is one process's compaction of one database.
type Engine struct {
	site   *site.Site
	pins   *pin.Keeper
	budget budget.Lane

	writer   layout.Epoch   // if embedded, the writer that it serves
	deferent bool           // it works only when writes are about to slow
	once     bool           // it serves Once
	round    layout.Version // if so, it is done when the merges begun by this version are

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

// Embed returns the engine of the writer with this epoch. It leaves the work to
// any standalone compactor, and if deferent to one that may not be running, until
// writes are about to slow.
func Embed(s *site.Site, pins *pin.Keeper, b budget.Lane, writer layout.Epoch, deferent bool) *Engine {
	return &Engine{site: s, pins: pins, budget: b, writer: writer, deferent: deferent, holds: map[manifest.RunID]hold{}}
}

// Standalone returns an engine with a pin of its own, or refuses if the process
// lacks a hook or a key. The caller drops it.
func Standalone(ctx context.Context, s *site.Site, lane budget.Lane, lease time.Duration) (*Engine, error) {
	e := &Engine{site: s, budget: lane, holds: map[manifest.RunID]hold{}}
	state, err := s.Load(ctx)
	if err != nil {
		return nil, err
	}
	if err := e.Equip(ctx, state); err != nil {
		return nil, err
	}
	e.pins, err = pin.Keep(ctx, s.Store, state, pin.Compactor, lease, s.Logger)
	return e, err
}

// Drop deletes a standalone engine's pin.
func (e *Engine) Drop(ctx context.Context) { e.pins.Drop(ctx) }

func (e *Engine) newWorker(resident bool) *worker {
	return &worker{Engine: e, resident: resident, token: layout.NewID()}
}

// admissible returns an error if the engine may take no role in s.
func (e *Engine) admissible(s *manifest.State) error {
	if e.writer != 0 && s.Writer.Epoch != e.writer {
		return fmt.Errorf("%w: another writer has taken over", kv.ErrFenced)
	}
	if s.Locked() {
		return site.Locked(s)
	}
	return site.CheckLive(s)
}

// Equip makes ready to merge. A writer is allowed to lack the merge operator: it
// must compact to keep going, and then carries the operands along unmerged.
func (e *Engine) Equip(ctx context.Context, s *manifest.State) error {
	if e.writer != 0 {
		return nil
	}
	if err := e.site.Equip(ctx, s); err != nil {
		return err
	}
	return e.site.Hooks().Lacking(s.Settings)
}

// active reports whether the engine should claim work in s.
func (e *Engine) active(s *manifest.State) bool {
	if e.once {
		return e.pending(s)
	} else if e.writer == 0 || len(s.Runs) >= urgentRuns {
		return true
	}
	// Whoever asked for a full merge counts on the filter meeting every row.
	if slices.ContainsFunc(s.Merges, func(m manifest.Merge) bool { return m.Rewrite }) && e.site.Hooks().LackingForTables(s.Settings) != nil {
		return false
	}
	return (!e.deferent || e.site.IsShort()) && !slices.ContainsFunc(s.Compactors, func(r manifest.Role) bool { return !r.Embedded })
}

func (e *Engine) policy(s *manifest.State) policy {
	e.mu.Lock()
	defer e.mu.Unlock()
	if s.Flushed > e.flushed || e.quietSince.IsZero() {
		e.flushed, e.quietSince = s.Flushed, time.Now()
	}
	p, short := busy, e.site.IsShort()
	if e.once || short || time.Since(e.quietSince) >= quietAfter {
		p = quiet
	}
	p.cramped, p.held = short, e.heldRuns(s)
	return p
}

// now returns the time that the engine may commit. While there is a writer, only
// its clock may expire rows.
func (e *Engine) now(s *manifest.State) kv.Time {
	if e.writer == 0 && s.Writer.Epoch != 0 {
		return s.Time
	}
	return max(s.Time, e.site.Clock.Now())
}

// schedule adds to s the merges that it needs, and reports whether it changed s.
func (e *Engine) schedule(s *manifest.State) bool {
	if e.once {
		return false // it only does the merges that Once has listed
	}
	return e.addMerges(s)
}

func (e *Engine) addMerges(s *manifest.State) (changed bool) {
	p, now := e.policy(s), e.now(s)
	if !e.once && !e.active(s) {
		changed = now > s.Time && plan(s, p, s.Time) == nil && plan(s, p, now) != nil
	} else {
		for m := plan(s, p, now); m != nil; m = plan(s, p, now) {
			s.Merges, changed = append(s.Merges, *m), true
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
func (e *Engine) Run(ctx context.Context, workers int, interval time.Duration) error {
	e.settle(ctx)
	group, ctx := errgroup.WithContext(ctx)
	for i := range workers {
		group.Go(func() error { return e.newWorker(i == 0 && e.writer == 0).run(ctx, i == 0, interval) })
	}
	return group.Wait()
}

func (w *worker) run(ctx context.Context, leads bool, interval time.Duration) error {
	defer w.retire(ctx)
	for ctx.Err() == nil {
		changed := w.site.Manifest.Changed()
		worked, err := w.step(ctx)
		if err == nil && !worked && leads {
			err = w.evict(ctx)
		}
		switch {
		case ctx.Err() != nil:
		case err != nil && w.writer == 0 && (errors.Is(err, kv.ErrInvalid) || errors.Is(err, kv.ErrFenced)):
			return err
		case err != nil:
			w.site.Report("compact", err)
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
		w.site.Report("give up the compactor's role", err)
	}
}

// evict removes the compactors that hold work up: those whose pins have lapsed
// and, for a writer that is about to slow, any that have gone silent.
func (e *Engine) evict(ctx context.Context) error {
	state := e.site.Manifest.Latest()
	if len(state.Merges) == 0 && plan(state, e.policy(state), state.Time) == nil {
		return nil
	}
	for _, role := range e.suspects(state) {
		if e.writer == 0 || len(state.Runs) < urgentRuns {
			p, err := pin.Read(ctx, e.site.Store, state.ID, role.Pin)
			if err != nil {
				return err
			} else if p != nil && !p.Lapsed {
				continue
			}
		}
		_, err := e.site.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
			if now := s.Role(role.Epoch); now == nil || now.Commit != role.Commit {
				return manifest.ErrUnchanged
			}
			s.RemoveCompactor(role.Epoch)
			return nil
		})
		if err != nil {
			return err
		}
		e.site.Logger.Warn("removed a compactor that had stopped", "epoch", role.Epoch)
	}
	return nil
}

// suspects returns other processes' compactors that are due a check.
func (e *Engine) suspects(s *manifest.State) (due []manifest.Role) {
	e.mu.Lock()
	defer e.mu.Unlock()
	heard := map[layout.Epoch]sighting{}
	for _, role := range s.Compactors {
		if role.Pin == e.pins.ID() || role.Embedded && e.writer != 0 {
			continue
		}
		last, known := e.heard[role.Epoch]
		if !known || last.commit != role.Commit {
			last = sighting{role.Commit, time.Now()}
		}
		if e.once || time.Since(last.at) >= suspectAfter {
			due, last.at = append(due, role), time.Now()
		}
		heard[role.Epoch] = last
	}
	e.heard = heard
	return due
}
