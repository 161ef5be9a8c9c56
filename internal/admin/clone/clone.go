// Package clone makes databases that share the tables of others.
//
// The order of its commits is what lets it be killed at any point:
//
//  1. The clone's manifest is stored as a draft, which is never served, and which
//     names every ancestor. Destroying the draft releases them all.
//  2. A provisional hold is taken in each ancestor. One that is left behind expires.
//  3. If the draft is then still there, the holds that are needed are confirmed.
//  4. The draft becomes live.
package clone

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/admin/destroy"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/lineage"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// MaxSources is the most that one union may have.
	MaxSources = 256
	// parallel is how many sources' rows are read at once, each into a memtable.
	parallel = 4
	// ownEpoch is the epoch of the tables that a clone starts with.
	ownEpoch layout.Epoch = 1
)

var errRival = fmt.Errorf("%w: another process is making or destroying a database there", kv.ErrConflict)

// Options configure a clone.
type Options struct {
	WALStore     string // a URL; empty for the clone's own store
	MemtableSize int64  // for the rows that the sources have only in their WAL
}

// A job makes one clone.
type job struct {
	Options
	dst     *engine.Parts
	sources []*source
	draft   *manifest.State
	holds   []*hold
}

// Make creates at dst a database of the sources' rows, whose keys must not overlap.
func Make(ctx context.Context, dst *engine.Parts, sources []Source, o Options) error {
	ctx = lineage.Follow(ctx)
	j := &job{Options: o, dst: dst}
	found, err := j.survey(ctx, sources)
	if err != nil {
		return err
	}
	if err := j.makeDraft(ctx); err != nil {
		return err
	}
	if found != nil && j.finished(found) {
		return nil
	}
	if err := j.clear(ctx, found); err != nil {
		return err
	}
	stored, err := dst.Create(ctx, j.draft)
	if err != nil {
		return err
	} else if stored.ID != j.draft.ID {
		return errRival
	}
	if err = j.fill(ctx); err != nil {
		j.abandon(ctx)
	}
	if errors.Is(err, kv.ErrFenced) {
		return fmt.Errorf("%w, or at a source", errRival)
	}
	return err
}

// survey loads the sources, and returns what is at the destination, or nil.
func (j *job) survey(ctx context.Context, sources []Source) (found *manifest.State, err error) {
	group, ctx := errgroup.WithContext(ctx)
	for _, given := range sources {
		src := &source{Source: given}
		j.sources = append(j.sources, src)
		group.Go(func() (err error) {
			src.state, src.entry, err = src.Load(ctx)
			return err
		})
	}
	group.Go(func() (err error) {
		if found, err = j.dst.Find(ctx); errors.Is(err, kv.ErrNoDatabase) {
			return nil
		}
		return err
	})
	err = group.Wait()
	return found, err
}

// makeDraft makes the draft, and refuses what can be refused before anything is written.
func (j *job) makeDraft(ctx context.Context) error {
	settings, err := commonSettings(j.sources)
	if err != nil {
		return err
	}
	j.draft = manifest.New()
	j.draft.Status, j.draft.Epoch = manifest.Building, ownEpoch
	for _, src := range j.sources {
		moment := layout.NewID() // the present is never asked for twice
		if src.entry != nil {
			moment = src.entry.ID
		}
		j.draft.Origin.Source = src.Fingerprint(j.draft.Origin.Source, moment, settings.KeyID)
		for _, a := range append([]manifest.Ancestor{{ID: src.state.ID, URL: src.Conn.URL()}}, src.state.Ancestors...) {
			if i := slices.IndexFunc(j.draft.Ancestors, func(b manifest.Ancestor) bool { return a.ID == b.ID }); i < 0 {
				j.draft.Ancestors = append(j.draft.Ancestors, manifest.Ancestor{ID: a.ID, URL: a.URL})
			} else if other := j.draft.Ancestors[i].URL; other != a.URL {
				return fmt.Errorf("%w: %s and %s are one database, or plain copies of one; use one URL for it, or back a copy up first", kv.ErrInvalid, other, a.URL)
			}
		}
	}
	if j.WALStore != "" {
		log, err := j.dst.OpenStore(ctx, j.WALStore)
		if err != nil {
			return fmt.Errorf("the WAL's store: %w", err)
		}
		j.draft.Settings.WALStore = log.Traits().URL
	}
	return Prepare(ctx, j.dst, j.draft, settings)
}

// finished reports whether found is this very clone, and still as it was made.
func (j *job) finished(found *manifest.State) bool {
	return found.Status == manifest.Live && found.Origin.Source == j.draft.Origin.Source && found.Epoch == ownEpoch &&
		found.Settings.WALStore == j.draft.Settings.WALStore
}

// clear makes room for the draft. A half-made clone holds nothing worth resuming.
func (j *job) clear(ctx context.Context, found *manifest.State) error {
	switch {
	case found == nil:
		return nil
	case found.Status == manifest.Live:
		return fmt.Errorf("%w: there is a database there already; destroy it, or choose another location", kv.ErrInvalid)
	case found.Origin.Backup:
		return fmt.Errorf("%w: there is an unfinished backup there; destroy it, or choose another location", kv.ErrInvalid)
	}
	return destroy.Unfinished(ctx, j.dst.Conn, found)
}

// fill takes the draft to a live database.
func (j *job) fill(ctx context.Context) error {
	defer j.closeAncestors()
	if err := j.hold(ctx); err != nil {
		return err
	}
	settings, err := commonSettings(j.sources)
	if err != nil {
		return err
	}
	if err := j.gather(ctx, settings); err != nil {
		return err
	}
	image, err := join(ctx, j.dst, j.sources)
	if err != nil {
		return err
	}
	if err := image.Diverge(); err != nil {
		return err
	}
	image.Settings = settings
	image.Settings.WALStore = j.draft.Settings.WALStore
	ancestors, err := j.settle(ctx, image)
	if err != nil {
		return err
	}
	_, err = j.dst.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		switch state.Status {
		case manifest.Live:
			return manifest.ErrUnchanged
		case manifest.Destroyed:
			return errRival
		}
		state.Become(image)
		state.Ancestors = ancestors
		return nil
	})
	return err
}

// gather makes each source's image, and stores all else that the clone needs.
func (j *job) gather(ctx context.Context, settings manifest.Settings) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		i := slices.IndexFunc(j.sources, func(s *source) bool { return s.state.Settings.OperatorHash == settings.OperatorHash })
		return CopyModule(ctx, j.dst.Conn, j.sources[i].Conn, j.sources[i].state)
	})
	if j.WALStore != "" {
		group.Go(func() error {
			log, err := j.dst.OpenStore(ctx, j.WALStore)
			if err != nil {
				return err
			}
			return store.ClaimWALStore(ctx, log, j.draft.ID)
		})
	}
	// Whoever destroys the draft after this look finds the holds, and releases them.
	group.Go(func() error {
		state, err := j.dst.Manifest.Read(ctx)
		if err == nil && state.Status != manifest.Building {
			return errRival
		}
		return err
	})
	group.Go(func() error {
		target := Target{Parts: j.dst, Namer: build.NewNamer(j.draft.ID, ownEpoch), MemtableSize: j.MemtableSize}
		return each(ctx, j.sources, func(ctx context.Context, src *source) (err error) {
			state := src.state.Clone()
			state.Settings.KeyID = settings.KeyID
			src.image, err = target.Image(ctx, src.Conn, state, src.Keys)
			return src.Conn.Name("read", err)
		})
	})
	return group.Wait()
}

// each calls task for every source, a few at a time.
func each(ctx context.Context, sources []*source, task func(context.Context, *source) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for _, src := range sources {
		group.Go(func() error { return task(ctx, src) })
	}
	return group.Wait()
}

// abandon destroys the draft, unless it became live after all.
func (j *job) abandon(ctx context.Context) {
	ctx, cancel := kv.Cleanup(ctx)
	defer cancel()
	if err := destroy.Unfinished(ctx, j.dst.Conn, j.draft); err != nil && !errors.Is(err, kv.ErrConflict) {
		j.dst.Monitor.Report("remove an unfinished clone", err)
	}
}
