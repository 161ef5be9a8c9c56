package compaction

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// tidyRuns is the number of runs at which opening a database merges small ones.
	catchUpRuns = 8
	// briefLife is how long a writer lives before it starts on a large compaction.
	briefLife = time.Second
)

// CatchUp merges runs before it returns, if they have piled up: all that is cheap, or else
// one part of a large compaction. That keeps a database in shape whose writers never live
// long enough to compact it.
func (c *Compactor) CatchUp(ctx context.Context) (err error) {
	state := c.Conn.Manifest.Latest()
	if len(state.Runs) < catchUpRuns || !c.active(state) {
		return nil
	}
	w := c.newWorker(false)
	for worked, due := true, overdue(state); worked && err == nil && (due || cheap(c.Conn.Manifest.Latest())); due = false {
		worked, err = w.step(ctx)
	}
	w.leaving = true
	if err == nil && w.job != nil {
		_, err = w.commit(ctx)
	}
	return errors.Join(err, w.leave(ctx))
}

// delayStart spares a writer that is about to exit the cost of a compaction that it would not finish.
func (c *Compactor) delayStart(ctx context.Context) {
	if s := c.Conn.Manifest.Latest(); c.writer != 0 && len(s.Runs) < urgentRuns && !cheap(s) {
		_ = kv.Sleep(ctx, briefLife, nil) // the workers notice if ctx has ended
	}
}

func cheap(s *manifest.State) bool { return Debt(s) <= int64(s.Settings.TableSize) }

// overdue reports whether runs are piling up behind a large compaction.
func overdue(s *manifest.State) bool {
	small := 0
	for _, run := range s.Runs {
		if len(run.Tables) == 1 && s.Small(&run.Tables[0]) {
			small++
		}
	}
	return small >= catchUpRuns+2 || len(s.Runs) >= urgentRuns
}
