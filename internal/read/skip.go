package read

import (
	"bytes"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
)

const (
	// seekCost is about how many entries a scan can visit in the time of one seek.
	seekCost = 8
	// worthRemembering is the cost from which a stretch of dead entries becomes a gap.
	worthRemembering = 32
	// worthCompacting is how many stored entries a stretch must have to call for compaction.
	worthCompacting = 1024
	// longSkip is the cost of a gap that is worth skipping even if reading ahead has to
	// start again.
	longSkip = 4096
	// maxTrips is how many of the latest calls for compaction are kept.
	maxTrips = 16
)

// A stretch is what a scan has passed since its last row or seek.
type stretch struct {
	sought bool   // it began with a seek
	from   []byte // the key of that seek, within the scan's range

	dead        int    // how many keys have had no row
	first, last []byte // of those keys
	skipped     bool
	gaps        kv.Range // covers the gaps that it has skipped, if any

	visited, stored int64 // the merger's counts when it began
}

// beginStretch starts a stretch at a seek, and skips the gap that is known there.
func (s *Scan) beginStretch(key []byte) {
	s.endStretch()
	st := &s.stretch
	if s.reverse {
		key = s.keys.Intersect(kv.Range{End: key}).End
	} else {
		key = s.keys.Intersect(kv.Range{Start: key}).Start
	}
	s.rows, st.sought, st.from = 0, true, append(st.from[:0], key...)
	if !s.keys.Empty() {
		s.skipGap(st.from)
	}
}

// passDead notes a key that has no row, and now and then looks for a gap that holds it.
func (s *Scan) passDead(key []byte) {
	st := &s.stretch
	st.last = append(st.last[:0], key...)
	if st.dead == 0 {
		st.first = append(st.first[:0], key...)
	}
	st.dead++
	if st.dead%seekCost == 1 {
		s.skipGap(st.last)
	}
}

// skipGap skips the gap that lies ahead of key, if one is known. A seek ends reading ahead,
// so the longer a scan has gone on, the longer the gap must be.
func (s *Scan) skipGap(key []byte) {
	g, ok := s.snapshot.view.gaps.find(&s.snapshot, key, s.reverse)
	if !ok || g.cost < min(s.rows, longSkip) {
		return
	}
	st := &s.stretch
	// In reverse a gap may end just short of the dead key, which is behind the scan by now.
	if s.reverse && st.dead > 0 {
		g.End = kv.After(key)
	}
	if !st.skipped {
		st.skipped, st.gaps = true, g.Range
	}
	st.gaps = st.gaps.Hull(g.Range)
	st.visited -= seekCost
	spared := 0
	if s.snapshot.own != nil {
		spared = 1 // gaps know nothing of a transaction's own writes
	}
	s.merger.Skip(g.Range, spared)
}

// endStretch remembers the stretch if it was costly, and starts the next.
func (s *Scan) endStretch() {
	st := &s.stretch
	if st.dead >= seekCost && s.merger.Visited-st.visited >= max(worthRemembering, min(s.rows, longSkip)) && s.earnsRoom() {
		s.remember()
	}
	st.sought, st.dead, st.skipped, st.visited, st.stored = false, 0, false, s.merger.Visited, s.merger.Stored
}

// earnsRoom reports whether the stretch extends a gap, or is costly enough to start one. Every
// change to the gaps copies the list of them, so many short ones would cost more than they save.
func (s *Scan) earnsRoom() bool {
	const gapsPerEntry = 4
	set := s.snapshot.view.gaps.current.Load()
	return s.stretch.skipped || set == nil || s.merger.Visited-s.stretch.visited >= int64(len(set.gaps)/gapsPerEntry)
}

func (s *Scan) remember() {
	st, snap := &s.stretch, &s.snapshot
	low, high := st.first, st.last
	if s.reverse {
		low, high = high, low
	}
	dead := gap{Range: kv.Range{Start: bytes.Clone(low), End: kv.After(high)}, seq: snap.Seq, time: snap.Now, cost: s.merger.Visited - st.visited}
	if stored := s.merger.Stored - st.stored; stored >= worthCompacting {
		snap.tree.trip(Trip{dead.Range, stored, snap.view.state.Version})
	}
	if st.skipped {
		dead.Range = dead.Hull(st.gaps)
	}
	// The way from the seek to the first dead key costs nothing, and is where rows often
	// arrive. As a gap of its own, it can be lost without harm to the other.
	found, lead := []gap{dead}, gap{seq: snap.Seq, time: snap.Now}
	if st.sought && s.reverse && kv.CompareEnds(dead.End, st.from) < 0 {
		lead.Range = kv.Range{Start: dead.End, End: bytes.Clone(st.from)}
		found = []gap{dead, lead}
	} else if st.sought && !s.reverse && bytes.Compare(st.from, dead.Start) < 0 {
		lead.Range = kv.Range{Start: bytes.Clone(st.from), End: dead.Start}
		found = []gap{lead, dead}
	}
	if snap.own == nil || !snap.own.HasRangeDeletes() && snap.own.Count(found[0].Hull(found[len(found)-1].Range)) == 0 {
		snap.view.gaps.add(snap, found...)
	}
}

// A Trip is a range of keys in which a scan met many dead entries in tables, and no row.
type Trip struct {
	Keys    kv.Range
	Entries int64
	Version layout.Version // of the manifest that listed the tables
}

// Trips returns the latest trips, so that their ranges can be compacted.
func (t *Tree) Trips() []Trip {
	t.tripping.Lock()
	defer t.tripping.Unlock()
	return slices.Clone(t.trips)
}

func (t *Tree) trip(trip Trip) {
	t.tripping.Lock()
	defer t.tripping.Unlock()
	t.trips = append(t.trips[max(len(t.trips)+1-maxTrips, 0):], trip)
}

// Visited returns how many entries, live or dead, the scans that have ended looked at.
func (t *Tree) Visited() int64 { return t.visited.Load() }
