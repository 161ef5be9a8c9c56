package clone

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/internal/upkeep/compaction"
	"github.com/slatekv/slatekv/manifest"
)

// The wait for running processes to move on from the ancestors' tables is pauses that
// double. They add up to a few of a writer's polls.
const firstPause, lastPause = 250 * time.Millisecond, 8 * time.Second

// Detach rewrites the tables that the database has from its ancestors, and
// releases those. It fences nobody.
func Detach(ctx context.Context, parts *engine.Parts, pool *budget.Pool, lease time.Duration) error {
	state, err := parts.Load(ctx)
	if err != nil || len(state.Ancestors) == 0 {
		return err
	}
	if borrows(state) {
		if err := rewrite(ctx, parts, pool, lease); err != nil {
			return err
		}
	}
	_, err = parts.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if !slices.ContainsFunc(state.Retired, func(r manifest.Retired) bool { return r.ID.Owner != state.ID && state.HistoryKeeps(r) }) {
			return manifest.ErrUnchanged
		}
		state.RestartHistory() // since the earlier moments depend on the ancestors
		return nil
	})
	if err != nil {
		return err
	}
	for pause := firstPause; ; pause *= 2 {
		if _, err := collection.New(parts.Conn, nil).Once(ctx, false); err != nil {
			return err
		}
		if state, err = parts.Load(ctx); err != nil || len(state.Ancestors) == 0 {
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

// rewrite runs a full compaction as a standalone compactor with this lease.
func rewrite(ctx context.Context, parts *engine.Parts, pool *budget.Pool, lease time.Duration) error {
	compactor, err := compaction.Standalone(ctx, parts.Compaction(pool.Lane(pool.Jobs())), lease)
	if err != nil {
		return err
	}
	defer compactor.Drop(ctx)
	return compactor.Once(ctx, pool.Jobs(), firstPause, true)
}

func borrows(state *manifest.State) bool {
	for t := range state.Objects() {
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
			return r.ID.Owner != state.ID && c.Covers(r.Added, r.Removed)
		}) {
			return &c
		}
	}
	return nil
}
