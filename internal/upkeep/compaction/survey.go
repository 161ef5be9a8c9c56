package compaction

import (
	"cmp"
	"math"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

// A survey is what the planner needs to know of one list of tables. It is made once, so
// that planning after a commit costs nothing for the runs that did not change.
type survey struct {
	garbage int64   // the dead bytes, but for those that expire
	since   kv.Time // the earliest of the tables' times
	// valuesSince is the same for the value objects of which the tables do not use all.
	valuesSince kv.Time

	dirty    []*manifest.TableMeta // those that have garbage or deletes
	clipped  []*manifest.TableMeta
	expiring []*manifest.TableMeta // in the order in which their rows begin to expire
}

var surveyOf = manifest.Memoize(func(tables []manifest.TableMeta) *survey {
	s := &survey{since: math.MaxInt64, valuesSince: partlyUsedSince(tables)}
	for i := range tables {
		t := &tables[i]
		s.garbage, s.since = s.garbage+t.Dead(0), min(s.since, t.Decay.Since)
		if t.Decay.Garbage > 0 || t.HasDeletes() {
			s.dirty = append(s.dirty, t)
		}
		if t.Clipped() {
			s.clipped = append(s.clipped, t)
		}
		if t.Expiring > 0 {
			s.expiring = append(s.expiring, t)
		}
	}
	slices.SortFunc(s.expiring, func(a, b *manifest.TableMeta) int { return cmp.Compare(a.MinExpiry, b.MinExpiry) })
	return s
})

func partlyUsedSince(tables []manifest.TableMeta) kv.Time {
	since, usage := kv.Time(math.MaxInt64), manifest.UsageBy(tables)
	for i := range tables {
		for _, use := range tables[i].Values {
			if usage[use.ID].Dead > 0 {
				since = min(since, use.Since)
			}
		}
	}
	return since
}

// expired returns the tables in which some row has expired by now.
func (s *survey) expired(now kv.Time) []*manifest.TableMeta {
	n, _ := slices.BinarySearchFunc(s.expiring, now+1, func(t *manifest.TableMeta, at kv.Time) int { return cmp.Compare(t.MinExpiry, at) })
	return s.expiring[:n]
}

// dead returns about how many bytes the tables hold or hide that are dead at now.
func (s *survey) dead(now kv.Time) int64 {
	dead := s.garbage
	for _, t := range s.expired(now) {
		dead += t.Dead(now) - t.Dead(0)
	}
	return dead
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
