package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// idleFlush is how long a memtable waits for more writes. Flushing it then
	// frees its memory and its WAL, and lets its deletes free space.
	idleFlush = 10 * time.Second
	// unloggedFlush is how old a memtable may grow when no WAL protects it.
	unloggedFlush = 5 * time.Second
	// erasureFlushes is how often within the period of erasure a memtable is flushed, however
	// slowly it fills. Only then does the time for erasing what it hides begin.
	erasureFlushes = 8
	// pressedPoll is how often a slowed writer looks for a compactor's progress.
	pressedPoll = 200 * time.Millisecond
)

// maintain does the chores that no write triggers. Its poll of the manifest is how
// an idle writer learns that it has been replaced.
func (w *Writer) maintain(ctx context.Context) error {
	var last kv.Seq
	for quietSince := time.Now(); ; {
		pause := w.PollInterval
		if w.brake.limit.Load() > 0 {
			pause = min(pause, pressedPoll)
		}
		if err := kv.Sleep(ctx, pause, nil); err != nil {
			return err
		}
		w.mu.Lock()
		if w.last != last {
			last, quietSince = w.last, time.Now()
		}
		if w.mem != nil && (time.Since(quietSince) >= idleFlush || w.account.Crowded(w.mem.Size()) ||
			w.log == nil && time.Since(w.memBegan) >= unloggedFlush || time.Since(w.memBegan) >= w.settings.ErasurePeriod()/erasureFlushes) {
			w.freeze()
		}
		w.mu.Unlock()
		if err := w.Poll(ctx); errors.Is(err, kv.ErrUnavailable) {
			w.Conn.Monitor.Report("watch the manifest", err)
		} else if err != nil {
			return err
		}
	}
}

// Poll reads the manifest, and answers any node that doubts that the writer is alive.
func (w *Writer) Poll(ctx context.Context) error {
	w.diskCredit.Store(0) // other programs use the disk too
	w.diskReported.Store(false)
	if err := w.Confirm(ctx); err != nil {
		return err
	}
	if w.log == nil && w.queued.Load() > 0 {
		// With no WAL to run into a seal, a busy writer must look for one: its
		// commits could otherwise keep a slower newcomer out for ever.
		if seal, err := w.Conn.WAL().Get(ctx, layout.Position{Epoch: w.epoch}); err != nil {
			return err
		} else if seal != nil {
			return fmt.Errorf("%w: another writer is taking over", kv.ErrFenced)
		}
	}
	state := w.Conn.Manifest.Latest()
	doubted := state.Writer.Answered < state.Writer.Asked
	if w.abandoned.Swap(false) || doubted || state.Writer.Pin != w.Pins.ID() || w.markKeepsGarbage(state) {
		return w.amend(ctx, nil)
	}
	return nil
}

// markKeepsGarbage reports whether committing the present mark would let GC take a retired
// value object. The mark that a flush commits lies below that flush's own objects.
func (w *Writer) markKeepsGarbage(state *manifest.State) bool {
	mark := w.names.Mark()
	return slices.ContainsFunc(state.Retired, func(r manifest.Retired) bool {
		return r.ID.Epoch == w.epoch && r.ID.Number < mark && state.Logs(r.ID, nil)
	})
}
