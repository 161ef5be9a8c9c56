package collection

import (
	"context"
	"slices"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// MakeRoom deletes the garbage of a live database without writing anything, so that a
// full store can take a commit. A later pass forgets it. The checkpoint with the ID
// abandoned, if there is one, keeps nothing: nobody must be able to open it any more.
func MakeRoom(ctx context.Context, conn *store.Conn, abandoned layout.ID) error {
	c := New(conn, nil)
	listed, err := c.survey(ctx, conn.Manifest.Latest(), tables)
	if err != nil {
		return err
	}
	state, err := conn.Load(ctx)
	if err != nil {
		return err
	}
	if err := conn.Attach(ctx, state); err != nil {
		return err
	}
	var report result
	claims, _, err := c.claims(ctx, state, true, &report)
	if err != nil {
		return err
	}
	state = state.Clone()
	state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.ID == abandoned })
	g := unneeded(state, claims, conn.Manifest.StoreTime())
	stray, err := c.unarchived(ctx, state, strays(state, listed))
	if err != nil {
		return err
	}
	own, log := doomed(state, &g, stray, &report)
	return c.remove(ctx, state, &garbage{}, own, log)
}
