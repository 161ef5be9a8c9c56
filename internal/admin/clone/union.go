package clone

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/manifest"
)

func stored(s manifest.Settings) bool { return s.OperatorHash != layout.ID{} }

// commonSettings returns the settings of a database made from the sources' states.
// A filter, an extractor or a default TTL that they do not all share is left out.
func commonSettings(sources []*source) (manifest.Settings, error) {
	all := sources[0].state.Settings
	for _, src := range sources[1:] {
		s := src.state.Settings
		if all.Operator != "" && s.Operator != "" && (s.Operator != all.Operator || stored(s) && stored(all) && s.OperatorHash != all.OperatorHash) {
			return all, fmt.Errorf("%w: the merge operator %q of %s differs from the %q of an earlier source",
				kv.ErrInvalid, s.Operator, src.Conn.URL(), all.Operator)
		}
		all.Operator, all.OperatorHash, all.KeyID = cmp.Or(all.Operator, s.Operator), cmp.Or(all.OperatorHash, s.OperatorHash), cmp.Or(all.KeyID, s.KeyID)
		all.TableSize, all.Retention = max(all.TableSize, s.TableSize), max(all.Retention, s.Retention)
		if s.DefaultTTL != all.DefaultTTL {
			all.DefaultTTL = 0
		}
		if s.Filter != all.Filter {
			all.Filter = ""
		}
		if s.Prefixes != all.Prefixes {
			all.Prefixes = ""
		}
	}
	return all, nil
}

// join returns one image of the sources' own, whose tables dst can read.
//
// Tables also speak for keys that were deleted. So sources that seem to overlap are
// first cut down to where they have rows, which changes none of them.
func join(ctx context.Context, dst *engine.Parts, sources []*source) (*manifest.State, error) {
	if overlap(sources) != nil {
		if err := each(ctx, sources, func(ctx context.Context, src *source) error { return trim(ctx, dst, src.image) }); err != nil {
			return nil, err
		}
	}
	if err := overlap(sources); err != nil {
		return nil, err
	}
	for _, src := range sources[1:] {
		sources[0].image.Zip(src.image)
	}
	return sources[0].image, nil
}

// overlap returns an error if tables of two sources speak for the same key.
func overlap(sources []*source) error {
	type part struct {
		kv.Range
		of *source
	}
	var parts []part
	for _, src := range sources {
		var ranges []kv.Range
		for t := range src.image.Tables() {
			ranges = append(ranges, t.Range())
		}
		for _, r := range kv.Union(ranges) {
			parts = append(parts, part{r, src})
		}
	}
	slices.SortFunc(parts, func(a, b part) int { return bytes.Compare(a.Start, b.Start) })
	for i := 1; i < len(parts); i++ {
		if a, b := parts[i-1], parts[i]; a.Overlaps(b.Range) {
			return kv.ForKey(b.Start, fmt.Errorf("%w: the keys of %s and %s overlap; give each source a range of its own",
				kv.ErrInvalid, a.of.Conn.URL(), b.of.Conn.URL()))
		}
	}
	return nil
}

// trim clips an image to the keys from its first row to its last.
func trim(ctx context.Context, dst *engine.Parts, image *manifest.State) error {
	var runs []*run.Run
	for _, r := range image.Runs {
		runs = append(runs, run.Open(dst.Tables, r.Tables))
	}
	defer run.Close(dst.Tables, runs...)
	image.Time = max(image.Time, dst.Clock.Now())
	var first, last []byte
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		first, err = edge(ctx, runs, false, image.Time)
		return err
	})
	group.Go(func() (err error) {
		last, err = edge(ctx, runs, true, image.Time)
		return err
	})
	if err := group.Wait(); err != nil {
		return err
	}
	if first == nil {
		image.Runs = nil
	} else {
		image.Clip(kv.Range{Start: first, End: kv.After(last)})
	}
	return nil
}

// edge returns the first or the last key that may have a row, or nil.
func edge(ctx context.Context, runs []*run.Run, reverse bool, now kv.Time) ([]byte, error) {
	var m run.MergingIterator
	m.Init(ctx, table.IterOptions{Reverse: reverse, NoFill: true})
	defer m.Close()
	for _, r := range runs {
		m.AddRun(r)
	}
	m.Seek(nil)
	for e := m.Next(); e != nil; e = m.Next() {
		if e.Kind > kv.Tombstone || e.Kind == kv.Value && !e.Expires.Passed(now) {
			return bytes.Clone(e.Key), nil
		}
	}
	return nil, m.Err()
}
