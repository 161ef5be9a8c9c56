package manifest

import (
	"slices"

	"github.com/slatekv/slatekv/internal/format/layout"
)

// Numbers are those from From up to, but not including, To.
type Numbers struct{ From, To layout.TableNumber }

func (n Numbers) hull(other Numbers) Numbers {
	switch {
	case n.From == n.To:
		return other
	case other.From == other.To:
		return n
	}
	return Numbers{min(n.From, other.From), max(n.To, other.To)}
}

// Logs reports whether the WAL may name an object, which must then stay even if no table
// uses it. Of the flushed WAL, only the given segments count.
//
// A writer uploads a large value before the slot that names it, and keeps its mark at or
// below that object until every batch that has a value there is flushed or given up.
func (s *State) Logs(id layout.TableID, segments []Segment) bool {
	stream := s.Stream(id.Epoch)
	switch {
	case !id.Values || id.Owner != s.ID || stream == nil:
		return false
	case stream.Open && id.Number >= s.Writer.Mark:
		return true
	case !stream.Open && s.Replay.Before(layout.Position{Epoch: stream.Epoch, Slot: stream.End}):
		return true
	}
	return slices.ContainsFunc(segments, func(each Segment) bool {
		return each.Epoch == id.Epoch && each.Values.From <= id.Number && id.Number < each.Values.To
	})
}

// publishLogged accounts for the value objects that the slots of a flush name, once its
// tables are listed, and returns their numbers. Those that no table uses are retired.
//
// One object may serve two flushes, and be retired between them. The writer's mark has
// kept it from GC meanwhile, so it can be taken back.
func (s *State) publishLogged(f *Flush) (numbers Numbers) {
	if len(f.Logged) == 0 {
		return numbers
	}
	used, logged := map[layout.TableID]bool{}, map[layout.TableID]bool{}
	for i := range f.Tables {
		for _, use := range f.Tables[i].Values {
			used[use.ID] = true
		}
	}
	var unused []TableMeta
	for _, object := range f.Logged {
		logged[object.ID] = true
		numbers = numbers.hull(Numbers{object.ID.Number, object.ID.Number + 1})
		if !used[object.ID] {
			unused = append(unused, *object.Meta())
		}
	}
	s.Retired = slices.DeleteFunc(s.Retired, func(r Retired) bool { return logged[r.ID] })
	if len(unused) > 0 {
		s.retire(unused)
	}
	return numbers
}
