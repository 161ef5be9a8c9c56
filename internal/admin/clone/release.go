package clone

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// grace is how long a released hold lasts, in case the clone has only moved.
	grace = 7 * 24 * time.Hour
	// ReclaimEvery is how often a clone's writer calls [Reclaim].
	ReclaimEvery = 6 * time.Hour
)

// Release puts an end, after a grace period, to the holds that state, of the ancestor at
// conn, lists for clones that were made at url and are no longer there.
//
// A clone stores its manifest before it takes a hold. So a holder that state lists, and
// that a later look does not find, cannot be one that is still to come.
func Release(ctx context.Context, conn *store.Conn, state *manifest.State, url string) error {
	there, err := conn.OpenRelative(ctx, url)
	if err != nil {
		return fmt.Errorf("the clone: %w", err)
	}
	defer there.Close()

	holders := map[layout.ID]bool{}
	for _, c := range state.Checkpoints {
		if checkpoint.Held(&c) && !checkpoint.Released(&c) && c.Name == checkpoint.HoldName(there.URL()) {
			holders[c.Holder] = true
		}
	}
	if len(holders) == 0 {
		return fmt.Errorf("%w: it keeps no tables for a clone at %s; its checkpoints name the clones that it has", kv.ErrInvalid, there.URL())
	}
	if found, err := there.Find(ctx); err != nil && !errors.Is(err, kv.ErrNoDatabase) {
		return there.Name("look for the clone at", err)
	} else if err == nil && found.Status != manifest.Destroyed {
		delete(holders, found.ID)
	}
	if len(holders) == 0 {
		return fmt.Errorf("%w: the clone at %s is still there; detach or destroy it instead", kv.ErrConflict, there.URL())
	}
	_, err = conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		// A hold that is not ready belongs to no clone that was ever served.
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return holders[c.Holder] && !c.Ready })
		for i := range state.Checkpoints {
			if c := &state.Checkpoints[i]; holders[c.Holder] {
				c.Expires = checkpoint.Now(conn) + kv.Time(grace.Milliseconds())
			}
		}
		return nil
	})
	return err
}

// Reclaim takes back the holds of the attached clone that were released by mistake.
// They get its present URL.
func Reclaim(ctx context.Context, conn *store.Conn) error {
	clone := conn.Manifest.Latest()
	var errs []error
	for _, a := range clone.Ancestors {
		_, err := manifest.Open(conn.StoreOf(a.ID), nil, nil).KeepFormat().Commit(ctx, 0, func(state *manifest.State) error {
			outcome := manifest.ErrUnchanged
			for i := range state.Checkpoints {
				if c := &state.Checkpoints[i]; c.Holder == clone.ID && checkpoint.Released(c) {
					c.Name, c.Expires, outcome = checkpoint.HoldName(conn.URL()), 0, nil
				}
			}
			return outcome
		})
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", a.URL, err))
		}
	}
	return errors.Join(errs...)
}
