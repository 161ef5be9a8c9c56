package clone

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// A hold keeps the tables of one owner, for the sake of one source.
type hold struct {
	checkpoint.Hold
	source *source
	// If the owner is not the source itself but its ancestor, the hold has its own connection.
	sourceID, owner layout.ID
	taken           bool
}

func (j *job) addHold(src *source, owner layout.ID, conn *store.Conn) *checkpoint.Hold {
	h := &hold{Hold: checkpoint.Hold{Conn: conn, Clone: j.draft.ID, URL: j.dst.URL()}, source: src, sourceID: src.state.ID, owner: owner}
	j.holds = append(j.holds, h)
	return &h.Hold
}

// hold takes provisional holds in the sources, and in their own ancestors.
func (j *job) hold(ctx context.Context) error {
	for _, src := range j.sources {
		src.hold = j.addHold(src, src.state.ID, src.Conn)
		for _, a := range src.state.Ancestors {
			conn, err := src.Conn.OpenRelative(ctx, a.URL)
			if err != nil {
				return err
			}
			conn.Manifest.KeepFormat()
			j.addHold(src, a.ID, conn)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, h := range j.holds {
		group.Go(func() error { return h.Conn.Name("hold", h.take(ctx)) })
	}
	return group.Wait()
}

// take freezes the source, or shares all that the source holds in an ancestor. The
// source may have let go of that ancestor already, and then needs none of it.
func (h *hold) take(ctx context.Context) (err error) {
	if h.owner == h.sourceID {
		h.taken = true
		return h.source.freeze(ctx)
	}
	h.taken, err = h.Share(ctx, func(c *manifest.Checkpoint) bool { return c.Holder == h.sourceID })
	if errors.Is(err, objstore.ErrNotExist) {
		return nil
	}
	return err
}

// settle confirms the holds in the ancestors whose tables image uses, and returns
// those. It releases the others.
func (j *job) settle(ctx context.Context, image *manifest.State) (used []manifest.Ancestor, err error) {
	owners := map[layout.ID]bool{}
	for t := range image.Objects() {
		owners[t.ID.Owner] = true
	}
	for _, h := range j.holds {
		for t := range h.source.state.Objects() {
			if !h.taken && t.ID.Owner == h.owner {
				return nil, kv.Corrupt(t.ID.Name(), fmt.Errorf("%s no longer keeps it for %s", h.Conn.URL(), h.source.Conn.URL()))
			}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, h := range j.holds {
		if h.taken && owners[h.owner] {
			group.Go(func() error { return h.Conn.Name("hold", h.Confirm(ctx)) })
		}
	}
	for _, a := range j.draft.Ancestors {
		if !owners[a.ID] {
			group.Go(func() error { return collection.Disown(ctx, j.dst.Conn, j.draft.ID, a) })
		}
	}
	return slices.DeleteFunc(slices.Clone(j.draft.Ancestors), func(a manifest.Ancestor) bool { return !owners[a.ID] }), group.Wait()
}

func (j *job) closeAncestors() {
	for _, h := range j.holds {
		if h.owner != h.sourceID {
			_ = h.Conn.Close() // its commits have been answered
		}
	}
}
