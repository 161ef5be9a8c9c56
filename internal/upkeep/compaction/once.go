package compaction

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// maxRounds stops a one-off compaction from chasing a busy writer for ever.
	maxRounds = 6
	// maxErasureRounds does the same for an erasure, which needs a round for each run that it cuts.
	maxErasureRounds = 1024
)

// Once merges until the database is in shape, or has been merged into one run of
// fresh tables if full. It shares the jobs with any other compactor. The compactor
// must not be running. If the filter fails on a row, Once goes on, and returns that error.
func (c *Compactor) Once(ctx context.Context, workers int, interval time.Duration, full bool) error {
	c.once = true
	earlier := c.Conn.Monitor.FilterFailure.Load()
	if err := c.rounds(ctx, workers, interval, full); err != nil {
		return err
	}
	// Only the compaction itself shows which separated values are dead.
	if full && planRepack(c.Conn.Manifest.Latest(), quiet) != nil {
		if err := c.rounds(ctx, workers, interval, false); err != nil {
			return err
		}
	}
	if latest := c.Conn.Monitor.FilterFailure.Load(); latest != earlier {
		return *latest
	}
	if !full {
		return nil
	}
	if err := c.dropHotList(ctx); err != nil { // the compaction stands, and GC deletes the list in time
		c.Conn.Monitor.Report("delete the list of hot rows", err)
	}
	return nil
}

// dropHotList deletes the list of hot rows, which may name erased keys or have an old
// encryption key.
func (c *Compactor) dropHotList(ctx context.Context) error {
	return c.Conn.Store.Delete(ctx, []string{c.Conn.Manifest.Latest().ID.HotList()})
}

// Erase compacts until no table or value object that the runs use holds anything that is
// dead by now in keys. It shares the jobs as Once does. The compactor must not be running.
func (c *Compactor) Erase(ctx context.Context, workers int, interval time.Duration, keys kv.Range) error {
	c.once = true
	state, err := c.Conn.Manifest.Read(ctx)
	if err != nil {
		return err
	}
	by := c.now(state)
	for range maxErasureRounds {
		var done bool
		state, err := c.Conn.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
			if err := c.admissible(s); err != nil {
				return err
			}
			var added bool
			done, added = c.addErasure(s, keys, by)
			if done {
				s.Erasures++ // whoever stores a hot list from an earlier state deletes it again
			} else if !added {
				return manifest.ErrUnchanged
			}
			return nil
		})
		if err != nil {
			return err
		} else if done {
			return c.dropHotList(ctx)
		}
		if err := c.work(ctx, state, workers, interval); err != nil {
			return err
		}
	}
	_, cause := c.Conn.Monitor.Failure()
	return fmt.Errorf("the erasure is not finished after %d compactions; call it again to go on: %w", maxErasureRounds, cmp.Or(cause, errInterrupted))
}

// addErasure replaces all compactions with the next that the erasure needs, if it is not done.
// It waits its turn behind those that somebody else may be waiting for.
func (c *Compactor) addErasure(s *manifest.State, keys kv.Range, by kv.Time) (done, added bool) {
	idle := *s
	idle.Compactions = nil
	m := erasure{&idle, keys, by, by}.plan(c.policy(s))
	if m == nil || slices.ContainsFunc(s.Compactions, func(m manifest.Compaction) bool { return m.Rewrite || m.Purge }) {
		return m == nil, false
	}
	s.Compactions, s.Time = []manifest.Compaction{*m}, max(s.Time, by)
	return false, true
}

// work takes part in the compactions that state lists, until they have ended.
func (c *Compactor) work(ctx context.Context, state *manifest.State, workers int, interval time.Duration) error {
	c.round = state.Version
	group, ctx := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error { return c.newWorker(false).finish(ctx, interval) })
	}
	return group.Wait()
}

func (c *Compactor) rounds(ctx context.Context, workers int, interval time.Duration, full bool) error {
	before := c.Conn.Manifest.Latest().Version
	for range maxRounds {
		state, err := c.Conn.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
			if err := c.admissible(s); err != nil {
				return err
			}
			if full && c.addFull(s, before) || !full && c.addCompactions(s) {
				return nil
			}
			return manifest.ErrUnchanged
		})
		if err != nil || len(state.Compactions) == 0 {
			return err
		}
		if err := c.work(ctx, state, workers, interval); err != nil || full && rewritten(c.Conn.Manifest.Latest(), before) {
			return err
		}
	}
	if !full {
		return nil
	}
	_, cause := c.Conn.Monitor.Failure()
	return fmt.Errorf("the full compaction was given up %d times: %w", maxRounds, cmp.Or(cause, kv.ErrConflict))
}

var errInterrupted = fmt.Errorf("%w: each restore or repair makes it start again", kv.ErrConflict)

// rewritten reports whether s has no table left that version before had. Another worker
// may have given the compaction up.
func rewritten(s *manifest.State, before layout.Version) bool {
	for t := range s.Tables() {
		if t.Added <= before {
			return false
		}
	}
	return true
}

// addFull replaces all compactions with one that rewrites everything. Dropping a compaction
// is safe: its finished parts stand, and its claims are void.
// One that began after version before will do, whoever asked for it.
func (c *Compactor) addFull(s *manifest.State, before layout.Version) bool {
	if len(s.Runs) == 0 || slices.ContainsFunc(s.Compactions, func(m manifest.Compaction) bool { return m.Rewrite && m.Begun > before }) {
		return false
	}
	m := newCompaction(s, span{0, len(s.Runs) - 1}, c.policy(s))
	m.Rewrite = true
	s.Compactions, s.Time = []manifest.Compaction{*m}, c.now(s)
	return true
}

// pending reports whether the round has a compaction left. A full compaction that replaced
// the round's own stands in for them.
func (c *Compactor) pending(s *manifest.State) bool {
	return slices.ContainsFunc(s.Compactions, func(m manifest.Compaction) bool { return m.Begun <= c.round || m.Rewrite })
}

func (w *worker) finish(ctx context.Context, interval time.Duration) error {
	defer w.retire(ctx)
	for {
		changed := w.Conn.Manifest.Changed()
		if worked, err := w.step(ctx); err != nil {
			return err
		} else if worked {
			continue
		}
		if !w.pending(w.Conn.Manifest.Latest()) {
			return nil
		}
		if err := kv.Sleep(ctx, interval, changed); err != nil {
			return err
		}
		if _, err := w.Conn.Manifest.Read(ctx); err != nil {
			return err
		}
		if err := w.evict(ctx); err != nil {
			return err
		}
	}
}
