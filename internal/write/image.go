package write

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// An Imager makes tables of the rows that a state has only in its WAL: for a clone, a backup
// or a restore.
type Imager struct {
	Output       build.Output
	Hooks        *hook.Registry
	Namer        *build.Namer
	MemtableSize int64
}

// Image returns the rows in keys of frozen, a state of src whose streams have all
// ended, as a state that needs no WAL. Its newest runs may be the imager's own.
func (t Imager) Image(ctx context.Context, src *store.Conn, frozen *manifest.State, keys kv.Range) (*manifest.State, error) {
	r := replay{Imager: t, image: frozen.Clone(), keys: keys}
	r.image.Clip(keys)
	defer r.discard()
	for _, stream := range frozen.Unflushed() {
		start := wal.Cursor{Position: frozen.StreamStart(stream.Epoch)}
		for slot, err := range src.WAL().Read(ctx, start, wal.KnownEnd(frozen, &stream), int(stream.End)) {
			if err != nil {
				return nil, err
			}
			if slot.First != max(r.image.Flushed+1, stream.First) {
				return nil, kv.Corrupt(frozen.ID.Slot(slot.Position()), errors.New("its batches do not follow those before it"))
			}
			if err := slot.Each(src.Keyring, r.apply); err != nil {
				return nil, err
			}
			if r.mem != nil && r.mem.Size() >= t.MemtableSize {
				if err := r.flush(ctx); err != nil {
					return nil, err
				}
			}
		}
	}
	return r.image, r.flush(ctx)
}

// A replay adds batches to an image.
type replay struct {
	Imager
	image *manifest.State
	keys  kv.Range
	mem   *memtable.Memtable // nil until its first batch
}

func (r *replay) apply(b *batch.Committed) {
	r.image.Flushed, r.image.Time = b.Seq, max(r.image.Time, b.Time)
	kept := batch.Committed{Stamp: b.Stamp, Ops: b.Ops.Within(r.keys)}
	if len(kept.Ops) == 0 {
		return
	}
	if r.mem == nil {
		r.mem = memtable.New(r.Hooks.Current().Operator)
	}
	r.mem.Apply(&kept)
}

// flush makes the memtable, if there is one, the image's newest run.
func (r *replay) flush(ctx context.Context) error {
	if r.mem == nil {
		return nil
	}
	defer r.discard()
	builder := build.New(ctx, build.Options{Output: r.Output, Hooks: r.Hooks.Current().Set, Namer: r.Namer, Settings: r.image.Settings, Uploads: flushUploads, Interim: true})
	defer builder.Release()
	if err := builder.AddMemtable(r.mem, nil); err != nil {
		return err
	}
	tables, err := builder.Finish()
	if err != nil {
		return fmt.Errorf("write the rows of the WAL: %w", err)
	}
	builder.Guess(ctx, r.image.Runs)
	r.image.AddRun(tables)
	return nil
}

func (r *replay) discard() {
	if r.mem != nil {
		r.mem.Unref()
		r.mem = nil
	}
}
