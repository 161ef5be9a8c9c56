package compaction

import (
	"cmp"
	"slices"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

// A survey is what the planner needs to know of one list of tables. It is made once, so
// that planning after a commit costs nothing for the runs that did not change.
type survey struct {
	values, tombstones float64               // counts of rows
	tombstoneBytes     float64               // a guess
	expiring           []*manifest.TableMeta // in the order in which their rows begin to expire
	identity           *int                  // stands for the list without keeping it in memory

	mu       sync.Mutex
	against  *int // the identity of the run with which the overlap was last measured
	overlaps float64
}

var surveyOf = manifest.Memoize(func(tables []manifest.TableMeta) *survey {
	s := &survey{identity: new(int)}
	for i := range tables {
		t := &tables[i]
		share := t.Share(kv.Range{})
		s.values += share * float64(t.Rows-t.Tombstones)
		s.tombstones += share * float64(t.Tombstones)
		s.tombstoneBytes += float64(t.Bytes(kv.Range{})) * deadShare(t, 0)
		if t.Expiring > 0 {
			s.expiring = append(s.expiring, t)
		}
	}
	slices.SortFunc(s.expiring, func(a, b *manifest.TableMeta) int { return cmp.Compare(a.MinExpiry, b.MinExpiry) })
	return s
})

// deadBytes guesses the size of the tombstones, and of the rows that have expired by now.
func (s *survey) deadBytes(now kv.Time) float64 {
	dead := s.tombstoneBytes
	for _, t := range s.expiring {
		if !t.MinExpiry.Passed(now) {
			break
		}
		dead += float64(t.Bytes(kv.Range{})) * (deadShare(t, now) - deadShare(t, 0))
	}
	return dead
}

// overlap returns the bytes in those tables of run that share keys with a table of older.
func overlap(run, older *manifest.Run) float64 {
	s, identity := surveyOf(run), surveyOf(older).identity
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.against != identity {
		s.against, s.overlaps = identity, 0
		for i := range run.Tables {
			if t := &run.Tables[i]; len(older.Within(t.Range())) > 0 {
				s.overlaps += float64(t.Bytes(kv.Range{}))
			}
		}
	}
	return s.overlaps
}

// A coverage is the keys for which some runs have tables, one set for each run.
type coverage []kv.RangeSet

var rangesOf = manifest.Memoize(func(tables []manifest.TableMeta) kv.RangeSet {
	ranges := make([]kv.Range, len(tables))
	for i := range tables {
		ranges[i] = tables[i].Range()
	}
	return kv.Union(ranges)
})

func occupied(runs []manifest.Run) (c coverage) {
	for i := range runs {
		c = append(c, rangesOf(&runs[i]))
	}
	return c
}

// Overlaps reports whether some of keys are covered.
func (c coverage) Overlaps(keys kv.Range) bool {
	return slices.ContainsFunc(c, func(set kv.RangeSet) bool { return set.Overlaps(keys) })
}

// Holds reports whether key is covered.
func (c coverage) Holds(key []byte) bool {
	return slices.ContainsFunc(c, func(set kv.RangeSet) bool {
		_, found := set.Find(key)
		return found
	})
}
