package checkpoint

import (
	"context"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// A Hold is the entries by which a new clone keeps the tables of one ancestor.
// They are provisional until they are confirmed. A Hold is used by one goroutine
// at a time.
type Hold struct {
	Conn  *store.Conn // of the ancestor
	Clone layout.ID
	URL   string // of the clone

	entries []layout.ID
}

// HoldName returns the name of the entries of the clone at url.
func HoldName(url string) string { return "clone " + url }

func (h *Hold) newEntry() manifest.Checkpoint {
	h.entries = append(h.entries, layout.NewID())
	return manifest.Checkpoint{ID: h.entries[len(h.entries)-1], Name: HoldName(h.URL), Holder: h.Clone}
}

// Present keeps every write that is durable now, and returns them as a state whose
// streams have all ended.
func (h *Hold) Present(ctx context.Context) (*manifest.State, error) {
	return freeze(ctx, h.Conn, h.newEntry(), func(*manifest.State) error { return nil })
}

// Share keeps all that the listed checkpoints which match do. It reports whether
// there was one.
func (h *Hold) Share(ctx context.Context, match func(*manifest.Checkpoint) bool) (found bool, err error) {
	had := len(h.entries)
	_, err = h.Conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if len(h.entries) > had && state.Checkpoint(h.entries[had]) != nil {
			return manifest.ErrUnchanged
		}
		h.entries = h.entries[:had]
		for _, c := range slices.Clone(state.Checkpoints) {
			if match(&c) {
				entry := h.newEntry()
				entry.Version, entry.Flushed, entry.Created, entry.Expires = c.Version, c.Flushed, Now(h.Conn), expiry(h.Conn, Provisional)
				entry.Through = c.Through
				state.Checkpoints = append(state.Checkpoints, entry)
			}
		}
		if len(h.entries) == had {
			return manifest.ErrUnchanged
		}
		return nil
	})
	return len(h.entries) > had, err
}

// Confirm lets go of the WAL, and keeps the tables until the clone disowns them.
func (h *Hold) Confirm(ctx context.Context) error {
	_, err := commit(ctx, h.Conn, func(state *manifest.State) error {
		for _, id := range h.entries {
			entry := state.Checkpoint(id)
			if entry == nil {
				return fmt.Errorf("%w: the clone was interrupted for too long, or destroyed meanwhile; try again", kv.ErrConflict)
			}
			entry.Ready, entry.Flushed, entry.Seq, entry.Expires = true, 0, 0, 0
		}
		return nil
	})
	return err
}
