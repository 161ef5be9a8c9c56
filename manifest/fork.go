package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	// divergeGap is how far ahead of its source a copy starts: the leases of 65,536
	// crashes. It is small enough for 21 generations of copies to stay below 2^53,
	// which every reader of JSON holds exactly.
	divergeGap = seqLease << 16
	// lastDivergence leaves a copy some room below 2^63, where reserved numbers begin.
	lastDivergence = 1<<63 - 4*divergeGap
)

// Diverge moves a copy's sequence numbers far beyond those that its source may go on
// to issue, and marks all in between as lost. The distance is random, which keeps two
// copies of one source apart. No stream may be open.
func (s *State) Diverge() error {
	if s.Ceiling > lastDivergence {
		return fmt.Errorf("%w: copies of copies have used up the sequence numbers; export the rows, and import them into a new database", kv.ErrInvalid)
	}
	ceiling := s.Ceiling + divergeGap + rand.N[kv.Seq](divergeGap/2)
	s.skip(Skip{First: s.Ceiling + 1, Last: ceiling, Lost: true})
	s.Ceiling = ceiling
	return nil
}

// Last returns the last batch of a state that has no open stream.
func (s *State) Last() kv.Seq {
	last := s.Ceiling
	for skip := s.Skip(last); skip != nil && skip.Lost && last > s.Flushed; skip = s.Skip(last) {
		last = skip.First - 1
	}
	return max(last, s.Flushed)
}

// Unflushed returns the streams that may hold batches which the tables do not,
// from [State.StreamStart] on.
func (s *State) Unflushed() []Stream {
	return slices.DeleteFunc(slices.Clone(s.Streams), func(each Stream) bool { return each.Epoch < s.Replay.Epoch })
}

// Clip drops from the runs all that lies outside keys. They then share no list of tables
// with another state.
func (s *State) Clip(keys kv.Range) {
	var runs []Run
	for _, run := range slices.Backward(s.Runs) {
		var kept []TableMeta
		for _, t := range run.Within(keys) {
			kept = t.AppendClipped(kept, keys)
		}
		run.Tables = kept
		if len(kept) > 0 {
			runs = append(runs, run)
		}
	}
	slices.Reverse(runs)
	s.Runs, s.Compactions = runs, nil
}

// Zip adds the rows of other, none of whose tables overlaps one of s. Neither may
// have unflushed WAL. The runs are paired from the oldest on, so that the result
// has no more than the deeper of the two.
func (s *State) Zip(other *State) {
	s.zipRuns(other.Runs)
	s.Flushed, s.Ceiling, s.Time = max(s.Flushed, other.Flushed), max(s.Ceiling, other.Ceiling), max(s.Time, other.Time)
	// Each of the two has used the same numbers for writes of its own.
	s.Skips, s.Horizon = nil, max(s.Flushed, 1)-1
	if s.Ceiling > s.Flushed {
		s.skip(Skip{First: s.Flushed + 1, Last: s.Ceiling, Lost: true})
	}
}

// zipRuns pairs runs with those of s from the oldest on. A run that it adds has no ID.
func (s *State) zipRuns(runs []Run) {
	if extra := len(runs) - len(s.Runs); extra > 0 {
		s.Runs = append(make([]Run, extra), s.Runs...)
	}
	for i, run := range runs {
		into := &s.Runs[len(s.Runs)-len(runs)+i]
		into.insert(run.Tables)
		into.rejoin()
	}
}

// rejoin makes one table of neighbouring parts that a split had cut it into.
func (run *Run) rejoin() {
	var joined []TableMeta
	for _, t := range run.Tables {
		if n := len(joined) - 1; n >= 0 && joined[n].ID == t.ID && bytes.Equal(joined[n].Range().End, t.Range().Start) {
			joined[n].Clip.End = t.Clip.End
		} else {
			joined = append(joined, t)
		}
	}
	run.setTables(joined)
}

// Become makes s a live database with the rows and settings of image, whose tables
// hold all its batches. Tables that s no longer uses are retired. No writer may
// ever have opened s, but it may be locked.
func (s *State) Become(image *State) {
	var old []TableMeta
	added := map[layout.TableID]layout.Version{}
	for t := range s.Objects() {
		old, added[t.ID] = append(old, *t), t.Added
	}
	s.Runs, s.Compactions = slices.Clone(image.Runs), nil
	for i := range s.Runs {
		s.LastRun++
		s.Runs[i].ID = s.LastRun
		s.Runs[i].setTables(slices.Clone(s.Runs[i].Tables))
	}
	for t := range s.Tables() {
		t.Added = cmp.Or(added[t.ID], s.Version)
		t.EditValues(func(v *ValueObject) { v.Added = cmp.Or(added[v.ID], s.Version) })
	}
	s.editTables(func(t *TableMeta) { t.Date(image.Time) })
	s.retire(old)
	if s.Locked() { // the changes have the only other key ranges
		s.sealed, s.Changes = nil, nil
	}
	s.change(kv.Range{})
	s.Flushed, s.Ceiling, s.Time = image.Flushed, image.Ceiling, max(s.Time, image.Time)
	s.Skips, s.Horizon = slices.Clone(image.Skips), image.Horizon
	s.Status, s.Settings = Live, image.Settings
}

// MarkDestroyed turns s into the marker of a destroyed database, which anybody can read
// without a key. It still says where the remains lie.
func (s *State) MarkDestroyed() {
	*s = State{
		ID: s.ID, Format: frame.Format, Version: s.Version, Commit: s.Commit, Status: Destroyed, Epoch: s.Epoch,
		Writer: s.Writer, Streams: s.Streams, Ancestors: s.Ancestors, Settings: Settings{WALStore: s.Settings.WALStore},
	}
}

// ForgetRemains makes a marker forget the remains, once they are gone. It is an edit for
// [Object.Commit].
func (s *State) ForgetRemains() error {
	if len(s.Streams)+len(s.Ancestors) == 0 && s.Settings.WALStore == "" {
		return ErrUnchanged
	}
	s.Upgrade()
	s.Writer, s.Streams, s.Skips, s.Segments, s.Ancestors, s.Settings = Role{}, nil, nil, nil, nil, Settings{}
	return nil
}
