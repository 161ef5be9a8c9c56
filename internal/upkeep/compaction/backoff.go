package compaction

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const (
	// A run that cannot be merged is left alone for firstHold, and then for twice as long
	// after each further failure.
	firstHold, longestHold = 30 * time.Second, time.Hour
	// patience is how often in a row a job may find its tables unavailable, while the
	// manifest is not, before that counts against its compaction.
	patience = 3
)

// A hold keeps one run out of this process's plans for a time.
type hold struct {
	until time.Time
	pause time.Duration
}

// heldRuns returns the runs that are being left alone. The caller holds mu.
func (c *Compactor) heldRuns(s *manifest.State) (held []manifest.RunID) {
	for id, h := range c.holds {
		if !slices.ContainsFunc(s.Runs, func(r manifest.Run) bool { return r.ID == id }) {
			delete(c.holds, id)
		} else if time.Now().Before(h.until) {
			held = append(held, id)
		}
	}
	return held
}

// culprit returns the run that holds the table which err names, or else the oldest of m.
func culprit(s *manifest.State, m *manifest.Compaction, err error) manifest.RunID {
	if damage, ok := errors.AsType[*kv.CorruptError](err); ok {
		for _, run := range s.Runs {
			if slices.ContainsFunc(run.Tables, func(t manifest.TableMeta) bool { return t.ID.Name() == damage.Object }) {
				return run.ID
			}
		}
	}
	return m.Into
}

// giveUp drops the compaction whose job has failed, so that its other runs can be merged
// without the one that is to blame. Its finished parts stand.
func (w *worker) giveUp(ctx context.Context, claim manifest.Claim, cause error) error {
	state := w.Conn.Manifest.Latest()
	compaction, _ := state.Claimed(claim)
	if compaction == nil {
		return nil
	}
	// A full store is no run's fault. The compaction is planned again, in smaller parts.
	if !errors.Is(cause, objstore.ErrFull) {
		id := culprit(state, compaction, cause)
		w.mu.Lock()
		pause := min(max(2*w.holds[id].pause, firstHold), longestHold)
		w.holds[id] = hold{time.Now().Add(pause), pause}
		w.mu.Unlock()
	}
	_, err := w.Conn.Manifest.Commit(ctx, 0, func(s *manifest.State) error {
		if compaction, _ := s.Claimed(claim); compaction == nil {
			return manifest.ErrUnchanged
		}
		s.DropCompaction(claim.Into)
		s.RemoveCompactor(claim.Owner) // which lets GC have what the job had written
		return nil
	})
	return err
}
