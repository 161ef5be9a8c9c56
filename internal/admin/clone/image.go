package clone

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// uploads is how many tables of one memtable may upload at once.
const uploads = 4

// A Target is where the rows that a source has only in its WAL become tables.
type Target struct {
	Parts        *engine.Parts // made ready by [Prepare]
	Namer        *build.Namer
	MemtableSize int64
}

// Image returns the rows in keys of frozen, a state of src whose streams have all
// ended, as a state that needs no WAL. Its newest runs may be the target's own.
func (t Target) Image(ctx context.Context, src *store.Conn, frozen *manifest.State, keys kv.Range) (*manifest.State, error) {
	r := replay{Target: t, image: frozen.Clone(), keys: keys}
	r.image.Clip(keys)
	defer r.discard()
	for _, stream := range frozen.Unflushed() {
		for slot, err := range src.WAL().Read(ctx, frozen.StreamStart(stream.Epoch), stream.End, int(stream.End)) {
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
	Target
	image *manifest.State
	keys  kv.Range
	mem   *memtable.Memtable // nil until its first batch
}

func (r *replay) apply(b *batch.Committed) {
	r.image.Flushed, r.image.Time = b.Seq, max(r.image.Time, b.Time)
	kept := batch.Committed{Stamp: b.Stamp, Ops: within(b.Ops, r.keys)}
	if len(kept.Ops) == 0 {
		return
	}
	if r.mem == nil {
		r.mem = memtable.New(r.Parts.Hooks.Current().Operator)
	}
	r.mem.Apply(&kept)
}

// within returns what ops do to keys.
func within(ops batch.Ops, keys kv.Range) (kept batch.Ops) {
	if keys.Covers(kv.Range{}) {
		return ops
	}
	for op := (batch.Op{}); ops.Next(&op); {
		inside := keys.Contains(op.Key)
		if op.Verb == batch.DeleteRange {
			part := op.Range().Intersect(keys)
			op.Key, op.Value, inside = part.Start, part.End, !part.Empty()
		}
		if inside {
			kept = kept.Append(&op)
		}
	}
	return kept
}

// flush makes the memtable, if there is one, the image's newest run.
func (r *replay) flush(ctx context.Context) error {
	if r.mem == nil {
		return nil
	}
	defer r.discard()
	builder := build.New(ctx, build.Options{Output: r.Parts.Output(), Hooks: r.Parts.Hooks.Current().Set, Namer: r.Namer, Settings: r.image.Settings, Uploads: uploads, Interim: true})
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

// Prepare makes dst ready to write tables for draft, and to read its ancestors'. It
// neither needs a WAL nor compiles a stored operator.
func Prepare(ctx context.Context, dst *engine.Parts, draft *manifest.State, settings manifest.Settings) error {
	return dst.Prepare(ctx, &manifest.State{
		ID: draft.ID, Ancestors: draft.Ancestors, Settings: manifest.Settings{Operator: settings.Operator, Prefixes: settings.Prefixes},
	})
}

// CopyModule gives dst the code of the operator that state names, if that is stored.
func CopyModule(ctx context.Context, dst, src *store.Conn, state *manifest.State) error {
	if !stored(state.Settings) {
		return nil
	}
	module, err := src.Module(ctx, state)
	if err == nil {
		_, err = dst.StoreModule(ctx, dst.Manifest.Latest().ID, module)
	}
	return err
}
