package write

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/manifest"
)

// Restore gives keys the rows that they had at a moment, as one batch. It lists the tables of
// that moment again, and writes only the rows that were then in the WAL. Other writes go on
// meanwhile, and wait only for the publishing.
func (w *Writer) Restore(ctx context.Context, origin batch.Origin, at replica.Moment, keys kv.Range) (seq kv.Seq, err error) {
	building, cancel := w.Bind(ctx)
	defer cancel()
	if w.restoring.Acquire(building, 1) != nil {
		return 0, context.Cause(building)
	}
	// The builder makes no table. It keeps the mark below those of the image until they are published.
	f := &flush{builder: w.newBuilder(building, w.Hooks.Current().Set), built: true}
	f.Origin = origin
	if f.Restore, err = w.prepareRestore(building, at, keys); err == nil {
		seq, err = w.submit(ctx, f, keys)
	}
	if err != nil {
		f.builder.Release()
		w.restoring.Release(1)
		w.abandoned.Store(true)
		return 0, cmp.Or(w.Err(), err)
	}
	w.progress.Notify()
	return seq, w.AwaitOutcome(ctx, seq)
}

// dropStaleClaim ends the claim on history of a restore that has failed.
func (w *Writer) dropStaleClaim(state *manifest.State) {
	if state.Writer.Restoring != 0 && w.restoring.TryAcquire(1) {
		state.Writer.Restoring = 0
		w.restoring.Release(1)
	}
}

func (w *Writer) prepareRestore(ctx context.Context, at replica.Moment, keys kv.Range) (*manifest.Restore, error) {
	if err := w.AwaitDurable(ctx, w.Last()); err != nil { // the moment may be that of a write that nobody waited for
		return nil, err
	}
	state, err := w.Conn.Load(ctx)
	if err != nil {
		return nil, err
	}
	past, err := replica.Rewind(ctx, w.Conn, state, at)
	if err != nil {
		return nil, err
	}
	if err := w.claimHistory(ctx, past.Versions[0]); err != nil {
		return nil, err
	}
	imager := Imager{Output: w.Output, Hooks: w.Hooks, Namer: w.names, MemtableSize: w.MemtableSize}
	image, err := imager.Image(ctx, w.Conn, past.State, keys)
	if err != nil {
		return nil, past.Explain(ctx, w.Conn, err)
	}
	latest := w.Conn.Manifest.Latest()
	for t := range image.Objects() {
		if _, err := crypt.New(w.Conn.Keyring, t.KeyID, crypt.Salt{}); err != nil {
			return nil, fmt.Errorf("the rows of that moment could not be read: %w", err)
		}
		if latest.GaveUp(t.ID) {
			if err := w.checkMended(ctx, t); err != nil {
				return nil, err
			}
		}
	}
	// GC drops the claim of a writer that has been silent. Until the restore has its number, it
	// can still fail without ending the writer.
	if err := w.claimHistory(ctx, past.Versions[0]); err != nil {
		return nil, err
	}
	return &manifest.Restore{Keys: keys, Base: past.Versions[0], Runs: image.Runs}, nil
}

// claimHistory keeps a full base from GC, for as long as the writer keeps its present pin.
func (w *Writer) claimHistory(ctx context.Context, base layout.Version) error {
	_, err := w.Conn.Manifest.Commit(ctx, w.epoch, func(state *manifest.State) error {
		if state.Writer.Restoring == base && state.Writer.Pin == w.Pins.ID() {
			return manifest.ErrUnchanged
		}
		state.Writer.Pin = w.Pins.ID()
		return state.BeginRestore(base)
	})
	return err
}

// checkMended fails unless an object that a repair gave up has been put back since.
func (w *Writer) checkMended(ctx context.Context, t *manifest.TableMeta) error {
	reader := table.Open(table.Env{Store: w.Conn.StoreOf(t.ID.Owner), Keyring: w.Conn.Keyring}, t.ID.Name(), t.Info)
	defer reader.Close(false)
	data, err := reader.Verified(ctx)
	if errors.Is(err, kv.ErrCorrupt) {
		return fmt.Errorf("that moment has damage which a repair has since given up; restore a later moment or other keys, or clone the moment and repair the clone: %w", err)
	} else if err != nil {
		return err
	}
	offheap.Free(data)
	return nil
}
