package compact

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// tidyRuns is the number of runs at which opening a database merges small ones.
	tidyRuns = 8
	// briefLife is how long a writer lives before it starts on a large merge.
	briefLife = time.Second
)

// Tidy merges runs before it returns, if they have piled up: all that is cheap, or else
// one part of a large merge. That keeps a database in shape whose writers never live
// long enough to compact it.
func (e *Engine) Tidy(ctx context.Context) (err error) {
	state := e.site.Manifest.Latest()
	if len(state.Runs) < tidyRuns || !e.active(state) {
		return nil
	}
	w := e.newWorker(false)
	for worked, due := true, overdue(state); worked && err == nil && (due || cheap(e.site.Manifest.Latest())); due = false {
		worked, err = w.step(ctx)
	}
	if w.leaving = true; err == nil && w.job != nil {
		_, err = w.commit(ctx)
	}
	return errors.Join(err, w.leave(ctx))
}

// settle spares a writer that is about to exit the cost of a merge that it would not finish.
func (e *Engine) settle(ctx context.Context) {
	if s := e.site.Manifest.Latest(); e.writer != 0 && len(s.Runs) < urgentRuns && !cheap(s) {
		_ = kv.Sleep(ctx, briefLife, nil) // the workers notice if ctx has ended
	}
}

func cheap(s *manifest.State) bool { return Debt(s) <= int64(s.Settings.TableSize) }

// overdue reports whether runs are piling up behind a large merge.
func overdue(s *manifest.State) bool {
	small := 0
	for _, run := range s.Runs {
		if len(run.Tables) == 1 && s.Small(&run.Tables[0]) {
			small++
		}
	}
	return small >= tidyRuns+2 || len(s.Runs) >= urgentRuns
}
