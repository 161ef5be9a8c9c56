package clone

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/checkpoint"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/manifest"
)

// Release drops the holds that state, of the ancestor at s, lists for clones that were
// made at url and are no longer there.
//
// A clone stores its manifest before it takes a hold. So a holder that state lists, and
// that a later look does not find, cannot be one that is still to come.
func Release(ctx context.Context, s *site.Site, state *manifest.State, url string) error {
	config := s.Config
	config.Keyring = nil // the clone may have gone on to keys of its own
	there, err := site.Open(ctx, url, config)
	if err != nil {
		return fmt.Errorf("the clone: %w", err)
	}
	defer there.Close()

	holders := map[layout.ID]bool{}
	for _, c := range state.Checkpoints {
		if checkpoint.Held(&c) && c.Name == checkpoint.HoldName(there.URL()) {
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
	_, err = s.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return holders[c.Holder] })
		return nil
	})
	return err
}
