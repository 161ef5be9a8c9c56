package collection

import (
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// garbage is the entries of a state that nothing needs any more.
type garbage struct {
	tables      []manifest.Retired
	segments    []manifest.Segment
	pages       []layout.PageID
	streams     []manifest.Stream     // that will have no segment left
	ancestors   []manifest.Ancestor   // none of whose tables will be left
	checkpoints []manifest.Checkpoint // that have expired; what they keep goes in a later pass
	compactors  []manifest.Role       // that have no pin; what they left goes in a later pass
	restorer    layout.ID             // the missing pin of a writer whose restore claims history, if any

	keptWAL []manifest.Segment // the segments that stay, and keep the value objects that they name
}

func (g *garbage) empty() bool {
	return len(g.tables)+len(g.pages)+len(g.segments)+len(g.streams)+len(g.ancestors)+len(g.checkpoints)+len(g.compactors) == 0 && g.restorer == layout.ID{}
}

// unneeded finds the garbage in s, given the claims of pins that were read after
// it. The time, which is the store's own, ends only retention and checkpoints.
func unneeded(s *manifest.State, claims []pin.Claim, now kv.Time) (g garbage) {
	owners := map[layout.ID]bool{}
	for i := range s.Runs {
		for _, owner := range s.Runs[i].Totals().Owners {
			owners[owner] = true
		}
	}
	g.pages = s.Superseded
	kept := keptBy(s.Checkpoints)
	occupied := map[layout.Epoch]bool{}
	for _, segment := range s.Segments {
		old, retained := s.Retained(segment, now)
		if old.From < old.To && segmentNeeded(s, claims, old) {
			retained = segment
		} else if old.From < old.To {
			g.segments = append(g.segments, old)
		}
		if retained.From < retained.To {
			occupied[segment.Epoch], g.keptWAL = true, append(g.keptWAL, retained)
		}
	}
	for _, r := range s.Retired {
		if s.HistoryKeeps(r) || tableNeeded(kept, claims, r) || s.Logs(r.ID, g.keptWAL) {
			owners[r.ID.Owner] = true
		} else {
			g.tables = append(g.tables, r)
		}
	}
	for _, stream := range s.Streams {
		if end := (layout.Position{Epoch: stream.Epoch, Slot: stream.End}); !stream.Open && !occupied[stream.Epoch] && !s.Replay.Before(end) {
			g.streams = append(g.streams, stream)
		}
	}
	g.ancestors = slices.DeleteFunc(slices.Clone(s.Ancestors), func(a manifest.Ancestor) bool { return owners[a.ID] })
	g.checkpoints = slices.DeleteFunc(slices.Clone(s.Checkpoints), func(c manifest.Checkpoint) bool { return !c.Expires.Passed(now) })
	return g
}

// versions are those whose tables some checkpoints keep.
type versions struct {
	single []layout.Version      // sorted
	spans  []manifest.Checkpoint // of past moments, which keep several each
}

func keptBy(checkpoints []manifest.Checkpoint) (v versions) {
	for _, c := range checkpoints {
		if c.Through > c.Version {
			v.spans = append(v.spans, c)
		} else {
			v.single = append(v.single, c.Version)
		}
	}
	slices.Sort(v.single)
	return v
}

// tableNeeded reports whether a pin or a checkpoint keeps r.
func tableNeeded(kept versions, claims []pin.Claim, r manifest.Retired) bool {
	first, _ := slices.BinarySearch(kept.single, r.Added)
	return first < len(kept.single) && kept.single[first] < r.Removed ||
		slices.ContainsFunc(kept.spans, func(c manifest.Checkpoint) bool { return c.Covers(r.Added, r.Removed) }) ||
		slices.ContainsFunc(claims, func(c pin.Claim) bool { return c.Covers(r.Added, r.Removed) })
}

// segmentNeeded reports whether a pin or a checkpoint keeps a segment.
func segmentNeeded(s *manifest.State, claims []pin.Claim, segment manifest.Segment) bool {
	return slices.ContainsFunc(claims, func(c pin.Claim) bool { return c.After < segment.Last }) ||
		slices.ContainsFunc(s.Checkpoints, func(c manifest.Checkpoint) bool { return c.Keeps(segment) })
}

// forget is the edit that follows the deletion of g. Repeating it changes nothing.
func (g *garbage) forget(s *manifest.State, now kv.Time) {
	gone := map[layout.TableID]bool{}
	for _, r := range g.tables {
		gone[r.ID] = true
	}
	s.Retired = slices.DeleteFunc(s.Retired, func(r manifest.Retired) bool { return gone[r.ID] })
	s.Superseded = slices.DeleteFunc(s.Superseded, func(p layout.PageID) bool { return slices.Contains(g.pages, p) })
	for _, deleted := range g.segments {
		for i := range s.Segments {
			// The writer may have lengthened the segment since it was read.
			if each := &s.Segments[i]; each.Epoch == deleted.Epoch && deleted.From <= each.From && each.From < deleted.To {
				each.From, each.After = deleted.To, deleted.Last
			}
		}
	}
	s.Segments = slices.DeleteFunc(s.Segments, func(each manifest.Segment) bool { return each.From >= each.To })
	for _, stream := range g.streams {
		s.Streams = slices.DeleteFunc(s.Streams, func(each manifest.Stream) bool { return each.Epoch == stream.Epoch })
	}
	for _, role := range g.compactors {
		s.RemoveCompactor(role.Epoch)
	}
	if g.restorer == s.Writer.Pin {
		s.Writer.Restoring = 0
	}
	for _, a := range g.ancestors {
		s.Ancestors = slices.DeleteFunc(s.Ancestors, func(each manifest.Ancestor) bool { return each.ID == a.ID })
	}
	s.Checkpoints = slices.DeleteFunc(s.Checkpoints, func(c manifest.Checkpoint) bool { return c.Expires.Passed(now) })
}

// strays returns the listed objects that s neither names nor can ever come to.
// They were listed before s was read, or belong to a stream that has ended. An archived
// chapter may still name them: see [Collector.unarchived].
func strays(s *manifest.State, listed []objstore.Attrs) (found []objstore.Attrs) {
	known := map[layout.TableID]bool{}
	for _, r := range s.Retired {
		known[r.ID] = true
	}
	pages := map[layout.PageID]bool{}
	for _, p := range s.Pages() {
		pages[p] = true
	}
	for _, b := range s.Bases {
		pages[b.Name()] = true
		for _, p := range b.Pages {
			pages[p] = true
		}
	}
	for _, attrs := range listed {
		o, ours := layout.Parse(attrs.Name)
		if !ours || o.Database != s.ID {
			continue
		}
		if o.Kind == layout.TableObject && !known[o.Table] && !s.Lists(o.Table) && unpublishable(s, o.Table) ||
			(o.Kind == layout.PageObject || o.Kind == layout.BaseObject) && !pages[o.Page] && o.Page.Version <= s.Version ||
			o.Kind == layout.ChapterObject && o.Chapter < s.History.First ||
			o.Kind == layout.SlotObject && straySlot(s, o.Position, wal.IsSeal(attrs.Size)) ||
			o.Kind == layout.CheckpointObject && s.Checkpoint(o.ID) == nil {
			found = append(found, attrs)
		}
	}
	return found
}

func unpublishable(s *manifest.State, t layout.TableID) bool {
	if role := s.Role(t.Epoch); role != nil {
		return t.Number < role.Mark
	}
	return t.Epoch <= s.Epoch
}

func straySlot(s *manifest.State, p layout.Position, seal bool) bool {
	stream := s.Stream(p.Epoch)
	switch {
	case stream == nil:
		// A seal here may be the one that stops a writer who is still asleep.
		return !seal && p.Epoch <= s.Epoch
	case !stream.Open && p.Slot >= stream.End:
		return p.Slot > stream.End || !stream.Sealed
	}
	return p.Before(s.Replay) && !slices.ContainsFunc(s.Segments, func(each manifest.Segment) bool {
		return each.Epoch == p.Epoch && each.From <= p.Slot && p.Slot < each.To
	})
}
