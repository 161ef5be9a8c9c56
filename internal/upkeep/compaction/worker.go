package compaction

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A worker runs one job at a time, under a role of its own in the manifest.
type worker struct {
	*Compactor
	resident bool // it keeps its role while idle, to show that a compactor is running
	leaving  bool // it claims no further job

	token    layout.ID // the commit ID with which it joins, by which it finds its role
	epoch    layout.Epoch
	names    *build.Namer
	job      *job // run, but not yet known to be committed
	jobs     int  // started so far
	failures int  // of the latest jobs, in a row
}

// find returns the worker's role in s, which it may hold without knowing.
func (w *worker) find(s *manifest.State) *manifest.Role {
	if i := slices.IndexFunc(s.Compactors, func(r manifest.Role) bool { return r.Commit == w.token }); i >= 0 {
		return &s.Compactors[i]
	}
	return s.Role(w.epoch)
}

// advance is the worker's one edit: publish its job, plan, and claim the next,
// joining or leaving as that requires.
func (w *worker) advance(s *manifest.State) error {
	if err := w.admissible(s); err != nil {
		return err
	}
	role, changed := w.find(s), false
	if role != nil && w.job != nil {
		if compaction, _ := s.Claimed(w.job.Claim); compaction != nil {
			if err := s.Finish(&w.job.Result); err != nil {
				return err
			}
			role.Mark, changed = w.names.Issued(), true
		}
	}
	var part *manifest.Part
	if role != nil {
		if _, working := s.ClaimOf(role.Epoch); working {
			return manifest.ErrUnchanged
		}
	}
	changed = w.schedule(s) || changed
	if w.active(s) && !w.leaving {
		divideRest(s, w.policy(s))
		part = w.choose(s)
	}
	switch {
	case part == nil && !w.resident:
		if role != nil {
			s.RemoveCompactor(role.Epoch)
			changed = true
		}
	case role == nil:
		role = s.Role(s.AddCompactor(w.pins.ID(), w.writer != 0))
		role.Commit, changed = w.token, true
	}
	if part != nil {
		part.Owner, role.Pin, changed = role.Epoch, w.pins.ID(), true
	}
	if !changed {
		return manifest.ErrUnchanged
	}
	return nil
}

// choose returns a free part of the compaction that has the fewest workers, and of
// those the newest, since small compactions are what keep writes flowing.
//
// While writes are being slowed there is always a small compaction, and the large ones
// that free space would starve. So then the oldest gets two jobs in three.
func (w *worker) choose(s *manifest.State) (best *manifest.Part) {
	oldestFirst := len(s.Runs) >= manifest.SlowRuns && w.jobs%3 != 0
	var fewest, bestAge int
	for _, m := range s.Compactions {
		free, workers := slices.IndexFunc(m.Parts, func(p manifest.Part) bool { return p.Owner == 0 }), 0
		for _, p := range m.Parts {
			if p.Owner != 0 {
				workers++
			}
		}
		age, _ := s.Span(&m)
		better := workers < fewest || workers == fewest && age < bestAge
		if oldestFirst {
			better = age > bestAge
		}
		if free >= 0 && (best == nil || better) {
			best, fewest, bestAge = &m.Parts[free], workers, age
		}
	}
	return best
}

// step commits what there is to commit, and then runs the job that the worker
// holds. It reports false if there was none.
func (w *worker) step(ctx context.Context) (worked bool, err error) {
	state, err := w.commit(ctx)
	if err != nil {
		return false, err
	}
	claim, claimed := state.ClaimOf(w.epoch)
	if !claimed {
		return false, nil
	}
	if err := w.Load(ctx, state); err != nil {
		return false, err
	}
	done, err := w.Lane.Compact(ctx)
	if err != nil {
		return false, err
	}
	defer done()
	w.jobs++
	w.job, err = w.runJob(ctx, state, claim)
	if err == nil {
		w.failures = 0
		return true, nil
	}
	if state, readErr := w.Conn.Manifest.Read(ctx); readErr == nil {
		if compaction, _ := state.Claimed(claim); compaction == nil {
			return true, nil // the claim was taken away, and with it the inputs
		}
		w.failures++
		if w.failures >= patience || !errors.Is(err, kv.ErrUnavailable) || errors.Is(err, objstore.ErrFull) {
			w.failures = 0
			_ = w.giveUp(ctx, claim, err) // if this fails too, the claim is simply tried again
		}
	} else if errors.Is(err, kv.ErrCorrupt) {
		err = readErr // a missing table is damage only if the claim still holds
	}
	return false, fmt.Errorf("merge tables: %w", err)
}

// runJob does the claimed part. Hooks that would hold writes up are left out, except from
// a full compaction, whose caller counts on the filter meeting every row.
func (w *worker) runJob(ctx context.Context, state *manifest.State, claim manifest.Claim) (*job, error) {
	names := w.names
	work := hook.Work[*job]{
		Hooks: w.Hooks.Current().Set,
		Attempt: func(ctx context.Context, hooks hook.Set) (done *job, err error) {
			j := newJob(ctx, &w.Config, state, claim, names, hooks)
			defer func() {
				if done == nil {
					j.builder.Release()
				}
			}()
			if err := j.run(ctx); err != nil {
				return nil, err
			}
			return j, nil
		},
	}
	if compaction, _ := state.Claimed(claim); !compaction.Rewrite {
		work.Urgent = func() bool { return len(w.Conn.Manifest.Latest().Runs) >= urgentRuns }
	}
	return hook.Supervise(ctx, &w.Hooks.Supervisor, work)
}

func (w *worker) commit(ctx context.Context) (*manifest.State, error) {
	state := w.Conn.Manifest.Latest()
	w.adopt(state)
	// Trying the edit on a copy costs no request, so an idle worker is free.
	err := w.advance(state.Clone())
	if err == nil {
		state, err = w.Conn.Manifest.Commit(ctx, w.epoch, w.advance)
		if errors.Is(err, kv.ErrFenced) && w.epoch != 0 {
			return w.rejoin(ctx, err)
		}
	} else if errors.Is(err, manifest.ErrUnchanged) {
		err = nil
	}
	if err != nil {
		return nil, err
	}
	if w.job != nil {
		w.Conn.Monitor.Compactions.Add(1)
	}
	w.dropJob()
	w.adopt(state)
	return state, nil
}

// rejoin starts again after the worker's role has ended, by its own commit or
// because somebody took it for dead.
func (w *worker) rejoin(ctx context.Context, fenced error) (*manifest.State, error) {
	if w.find(w.Conn.Manifest.Latest()) != nil {
		return nil, fenced // it is the writer or the database that has gone
	}
	return w.commit(ctx)
}

// adopt takes up the role that s shows, or forgets one that it does not.
func (w *worker) adopt(s *manifest.State) {
	switch role := w.find(s); {
	case role == nil && w.epoch != 0:
		w.dropJob()
		w.epoch, w.token = 0, layout.NewID()
	case role != nil && role.Epoch != w.epoch:
		w.epoch, w.names = role.Epoch, build.NewNamer(s.ID, role.Epoch)
	}
}

func (w *worker) dropJob() {
	if w.job != nil {
		w.job.builder.Release()
		w.job = nil
	}
}

// leave gives up the worker's role, so that others may take its claim.
func (w *worker) leave(ctx context.Context) error {
	defer w.dropJob()
	if w.find(w.Conn.Manifest.Latest()) == nil {
		return nil
	}
	_, err := w.Conn.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
		role := w.find(s)
		if role == nil {
			return manifest.ErrUnchanged
		}
		s.RemoveCompactor(role.Epoch)
		return nil
	})
	return err
}
