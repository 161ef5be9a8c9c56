package clone

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/gc"
	"github.com/slatekv/slatekv/internal/checkpoint"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/manifest"
)

// lastPause ends the wait for running processes to move on from the ancestors'
// tables. The pauses add up to a few of a writer's polls.
const lastPause = 8 * time.Second

// Detach rewrites the tables that the database at s has from its ancestors, and
// releases those. It fences nobody.
func Detach(ctx context.Context, s *site.Site, o compactor.Options) error {
	state, err := s.Load(ctx)
	if err != nil || len(state.Ancestors) == 0 {
		return err
	}
	if borrows(state) {
		o.Full = true
		if _, err := compactor.RunOnce(ctx, s.URL(), &o); err != nil {
			return err
		}
	}
	for pause := 250 * time.Millisecond; ; pause *= 2 {
		if _, err := gc.RunOnce(ctx, s.URL(), &gc.Options{Stores: o.Stores, Logger: o.Logger}); err != nil {
			return err
		}
		if state, err = s.Load(ctx); err != nil || len(state.Ancestors) == 0 {
			return err
		}
		if c := keeper(state); c != nil && checkpoint.Held(c) {
			return fmt.Errorf("%w: the tables are rewritten, but the %s still keeps the old ones; detach or destroy that, and then try again", kv.ErrConflict, c.Name)
		} else if c != nil {
			return fmt.Errorf("%w: the tables are rewritten, but checkpoint %q still keeps the old ones; delete it, and then try again", kv.ErrConflict, c.Name)
		} else if pause > lastPause {
			return fmt.Errorf("%w: the tables are rewritten, but a snapshot, a scan, or a process that died within its lease still keeps the old ones; try again later", kv.ErrConflict)
		}
		if err := kv.Sleep(ctx, pause, nil); err != nil {
			return err
		}
	}
}

func borrows(state *manifest.State) bool {
	for t := range state.Tables() {
		if t.ID.Owner != state.ID {
			return true
		}
	}
	return false
}

// keeper returns a checkpoint that keeps a retired table of an ancestor, or nil.
func keeper(state *manifest.State) *manifest.Checkpoint {
	for _, c := range state.Checkpoints {
		if slices.ContainsFunc(state.Retired, func(r manifest.Retired) bool {
			return r.ID.Owner != state.ID && r.Added <= c.Version && c.Version < r.Removed
		}) {
			return &c
		}
	}
	return nil
}
