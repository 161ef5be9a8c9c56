package manifest

import (
	"bytes"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
)

// AddCompactor gives a new role to the holder of pin.
func (s *State) AddCompactor(pin layout.ID, embedded bool) layout.Epoch {
	s.Epoch++
	s.Compactors = append(s.Compactors, Role{Epoch: s.Epoch, Pin: pin, Commit: s.Commit, Embedded: embedded})
	return s.Epoch
}

// RemoveCompactor ends a role and frees its claims. That is always safe: a
// compactor that is still running finds out when it next commits.
func (s *State) RemoveCompactor(e layout.Epoch) {
	s.Compactors = slices.DeleteFunc(s.Compactors, func(r Role) bool { return r.Epoch == e })
	for _, m := range s.Compactions {
		for i := range m.Parts {
			if m.Parts[i].Owner == e {
				m.Parts[i].Owner = 0
			}
		}
	}
}

// Span returns the indexes of the newest and the oldest run of m.
func (s *State) Span(m *Compaction) (first, last int) {
	last = slices.IndexFunc(s.Runs, func(r Run) bool { return r.ID == m.Into })
	return last - m.Runs + 1, last
}

// Compacting reports whether the run at index i is part of a compaction.
func (s *State) Compacting(i int) bool {
	return slices.ContainsFunc(s.Compactions, func(m Compaction) bool {
		first, last := s.Span(&m)
		return first <= i && i <= last
	})
}

// A Claim identifies a part of a compaction, and the compactor that holds it.
type Claim struct {
	Owner layout.Epoch
	Into  RunID
	Begun layout.Version
	Range kv.Range
}

// ClaimOf returns the claim that the compactor with epoch e holds.
func (s *State) ClaimOf(e layout.Epoch) (Claim, bool) {
	for _, m := range s.Compactions {
		if p := find(m.Parts, func(p Part) bool { return p.Owner == e }); p != nil && e != 0 {
			return Claim{e, m.Into, m.Begun, p.Range}, true
		}
	}
	return Claim{}, false
}

// Claimed returns the compaction and the index of the part that c names, or nil if
// the claim is not held.
func (s *State) Claimed(c Claim) (*Compaction, int) {
	if m := find(s.Compactions, func(m Compaction) bool { return m.Into == c.Into && m.Begun == c.Begun }); m != nil {
		for i, p := range m.Parts {
			if p.Owner == c.Owner && bytes.Equal(p.Range.Start, c.Range.Start) && bytes.Equal(p.Range.End, c.Range.End) {
				return m, i
			}
		}
	}
	return nil, 0
}

// A Result is what a compactor made of the part that it claimed.
type Result struct {
	Claim
	Tables   []TableMeta // new ones, and inputs that were kept as they are
	Filtered bool        // the compaction filter changed a row
}

// Finish replaces the claimed range of the compaction's runs with the result. It does
// nothing if the claim is no longer held.
func (s *State) Finish(r *Result) error {
	m, part := s.Claimed(r.Claim)
	if m == nil {
		return nil
	}
	tables, err := s.admit(s.Role(r.Owner), r.Tables, r.Range)
	if err != nil {
		return err
	}
	first, last := s.Span(m)
	var inputs []TableMeta
	for i := first; i <= last; i++ {
		inputs = append(inputs, s.Runs[i].Within(r.Range)...)
	}
	for i := first; i < last; i++ {
		s.Runs[i].replace(r.Range, nil)
	}
	s.Runs[last].replace(r.Range, tables)
	s.retire(inputs)
	if r.Filtered {
		s.change(r.Range)
	}
	m.Parts = slices.Delete(m.Parts, part, part+1)
	if len(m.Parts) == 0 {
		s.DropCompaction(m.Into)
	}
	return nil
}

// DropCompaction ends the compaction into a run, done or not, and drops the runs that it has
// emptied. Its finished parts stand.
func (s *State) DropCompaction(into RunID) {
	compaction := find(s.Compactions, func(m Compaction) bool { return m.Into == into })
	first, last := s.Span(compaction)
	s.Compactions = slices.DeleteFunc(s.Compactions, func(m Compaction) bool { return m.Into == into })
	for i := last; i >= first; i-- {
		if len(s.Runs[i].Tables) == 0 {
			s.Runs = slices.Delete(s.Runs, i, i+1)
		}
	}
}

// retire hands to GC those of tables, and of their value objects, that no run uses any more.
func (s *State) retire(tables []TableMeta) {
	done := map[layout.TableID]bool{}
	for i := range tables {
		for t := range tables[i].Objects() {
			if !done[t.ID] && !s.Lists(t.ID) {
				done[t.ID] = true
				s.Retired = append(s.Retired, Retired{ID: t.ID, Size: t.Size, Added: t.Added, Removed: s.Version})
			}
		}
	}
}

// The number of runs is the measure of compaction's debt. Writes slow from
// SlowRuns on, and stop at MaxRuns.
const (
	SlowRuns = 24
	MaxRuns  = 48
)
