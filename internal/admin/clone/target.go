package clone

import (
	"context"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// A Target is where the rows that a source has only in its WAL become tables.
type Target struct {
	Parts        *engine.Parts // made ready by [Prepare]
	Namer        *build.Namer
	MemtableSize int64
}

// Image is [write.Imager.Image].
func (t Target) Image(ctx context.Context, src *store.Conn, frozen *manifest.State, keys kv.Range) (*manifest.State, error) {
	imager := write.Imager{Output: t.Parts.Output(), Hooks: t.Parts.Hooks, Namer: t.Namer, MemtableSize: t.MemtableSize}
	return imager.Image(ctx, src, frozen, keys)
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
