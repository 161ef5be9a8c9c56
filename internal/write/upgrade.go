package write

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// Upgrade raises the database to the current format in one commit, and leaves it without
// a writer. It fences the one that it finds, unless the format is current already.
func Upgrade(ctx context.Context, conn *store.Conn, generation uint64, refuseLive bool) error {
	state, err := conn.Find(ctx)
	if err != nil {
		return err
	}
	if state.Status == manifest.Destroyed {
		return store.CheckLive(state)
	}
	if generation == 0 {
		generation = state.Generation
	}
	t := Takeover{Pin: layout.NewID(), Generation: generation, RefuseLive: refuseLive, vacate: true}
	t.Amend = func(state *manifest.State) error {
		if state.Current() {
			return manifest.ErrUnchanged
		}
		return nil
	}
	if _, err := t.Run(ctx, conn); !errors.Is(err, manifest.ErrUnchanged) {
		return err
	}
	return nil
}
