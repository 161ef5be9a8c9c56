package write

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const (
	// diskBlock is the least that a slot takes on a disk.
	diskBlock = 4 << 10
	// diskPoll is how often a write that waits for disk space looks again.
	diskPoll = 100 * time.Millisecond
)

// headroom returns the disk space that compaction and the manifest need to go on.
func headroom(state *manifest.State) int64 {
	var tables, bytes int64
	for _, run := range state.Runs {
		tables, bytes = tables+int64(len(run.Tables)), bytes+run.Totals().Size+run.Totals().Referenced
	}
	return min(bytes, 4*int64(state.Settings.TableSize)) + 16*diskBlock + 512*tables
}

// awaitDisk keeps writes from taking the last of a disk, which flushes and compactions
// need in order to free some. A small batch of deletes always passes.
//
// It asks the disk only when writes have used a quarter of what was left last time.
func (w *Writer) awaitDisk(ctx context.Context, bytes int, onlyDeletes func() bool) error {
	if !w.onDisk || w.diskCredit.Add(-int64(bytes+diskBlock)) >= 0 {
		return nil
	}
	for {
		free, known := objstore.Room(w.Conn.Store)
		reserve := headroom(w.Tree.State())
		left := free - reserve - w.account.Held() - 2*int64(bytes)
		if !known || left >= 0 {
			w.diskCredit.Store(left / 4)
			if known && left < reserve {
				w.Conn.Monitor.NoteShort()
			}
			return nil
		}
		w.Conn.Monitor.NoteShort()
		w.mu.Lock()
		err := w.refusal()
		if err == nil && len(w.queue) == 0 {
			w.freeze() // which frees its WAL, and the rows that it overwrites
		}
		w.mu.Unlock()
		if err != nil || int64(bytes) <= free/4 && onlyDeletes() {
			return err
		}
		full := fmt.Errorf("%w: %d bytes are free, and compaction needs %d; deletes still pass", objstore.ErrFull, free, reserve)
		if w.diskReported.CompareAndSwap(false, true) {
			w.Conn.Monitor.Report("take more writes", full)
		}
		if err := kv.Sleep(ctx, diskPoll, w.ctx.Done()); err != nil {
			return fmt.Errorf("%w, waiting for space: %w", err, full)
		}
	}
}
