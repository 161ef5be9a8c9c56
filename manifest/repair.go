package manifest

import (
	"bytes"
	"slices"

	"github.com/slatekv/slatekv/internal/format/layout"
)

// Listing returns the index of the run with this ID, if that uses t for the very same keys.
func (s *State) Listing(run RunID, t *TableMeta) (index int, listed bool) {
	index = slices.IndexFunc(s.Runs, func(r Run) bool { return r.ID == run })
	keys := t.Range()
	return index, index >= 0 && slices.ContainsFunc(s.Runs[index].Within(keys), func(each TableMeta) bool {
		return each.ID == t.ID && bytes.Equal(each.Range().Start, keys.Start) && bytes.Equal(each.Range().End, keys.End)
	})
}

// GiveUp records that a repair has replaced a damaged object, so that no restore lists it
// again unchecked.
func (s *State) GiveUp(id layout.TableID) {
	if s.lastBase() != nil {
		s.History.GivenUp = append(slices.Clip(s.History.GivenUp), Retired{ID: id, Removed: s.Version})
	}
}

// GaveUp reports whether a repair has replaced an object that history may list.
func (s *State) GaveUp(id layout.TableID) bool {
	return slices.ContainsFunc(s.History.GivenUp, func(r Retired) bool { return r.ID == id })
}

// Replace puts a role's new tables, which lie within the keys of old, in its place in
// the run at index. The rows may differ. Any merge of that run is dropped, which is
// safe: its finished parts stand, and its claims are void.
func (s *State) Replace(role *Role, index int, old *TableMeta, tables []TableMeta) error {
	tables, err := s.admit(role, tables, old.Range())
	if err != nil {
		return err
	}
	s.Compactions = slices.DeleteFunc(s.Compactions, func(m Compaction) bool {
		first, last := s.Span(&m)
		return first <= index && index <= last
	})
	s.Runs[index].replace(old.Range(), tables)
	for i := len(s.Runs) - 1; i >= 0; i-- {
		if len(s.Runs[i].Tables) == 0 && !s.Compacting(i) {
			s.Runs = slices.Delete(s.Runs, i, i+1)
		}
	}
	s.retire([]TableMeta{*old})
	s.change(old.Range())
	if s.lastBase() != nil { // later moments must not rest on the old table
		s.BeginChapter(s.Time)
	}
	return nil
}
