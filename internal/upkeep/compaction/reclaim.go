package compaction

import (
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// tombstoneWorth is how many bytes it is worth rewriting to be rid of one tombstone, which
	// costs every scan that crosses it.
	tombstoneWorth = 512
	// tripWorth is the same for a dead entry that a scan has crossed, while writes go on.
	// It is 16 times more once they have stopped.
	tripWorth = 1 << 10
	// enoughParts is where a purge stops taking more ranges. The next takes the rest.
	enoughParts = 32
)

// spoiled reports whether t is known to hold or hide something that is dead at now.
func spoiled(t *manifest.TableMeta, now kv.Time) bool {
	return t.Decay.Garbage > 0 || t.HasDeletes() || t.MinExpiry.Passed(now)
}

// widen extends keys to whole tables of run, since a table that is cut keeps its dead bytes.
// It goes on up to the next tables, so that newer runs are not left in slivers between them.
func widen(run *manifest.Run, keys kv.Range) (wide kv.Range) {
	if tables := run.Within(keys); len(tables) > 0 {
		keys = keys.Hull(tables[0].Range()).Hull(tables[len(tables)-1].Range())
	}
	if before := run.Within(kv.Range{End: keys.Start}); len(keys.Start) > 0 && len(before) > 0 {
		wide.Start = before[len(before)-1].Range().End
	}
	if after := run.Within(kv.Range{Start: keys.End}); len(keys.End) > 0 && len(after) > 0 {
		wide.End = after[0].Range().Start
	}
	return wide
}

// rewriting returns about how many bytes a compaction of keys would read.
func rewriting(s *manifest.State, runs span, keys kv.Range) (bytes int64) {
	keys = widen(&s.Runs[runs.last], keys)
	for i := runs.first; i <= runs.last; i++ {
		bytes += s.Runs[i].Bytes(keys)
	}
	return max(bytes, 1)
}

// dirty returns the ranges whose dead bytes are worth a compaction of runs, which end with
// the oldest.
func dirty(s *manifest.State, runs span, p policy, now kv.Time) (ranges []kv.Range) {
	var dead int64
	for i := runs.first; i <= runs.last; i++ {
		dead += surveyOf(&s.Runs[i]).dead(now)
	}
	share := p.garbage
	if !p.tidy && runs.last-runs.first < 2 {
		share *= 1.2 // one round of overwrites is no reason to rewrite what the next will overwrite
	}
	wasteful := dead > 0 && float64(dead) >= share*float64(rewriting(s, runs, kv.Range{}))
	if !wasteful && !p.tidy {
		return nil
	}
	// The yield of a table's range is the share of its bytes that die because of that table.
	yields, best := map[*manifest.TableMeta]float64{}, 0.0
	for i := runs.first; i <= runs.last; i++ {
		survey := surveyOf(&s.Runs[i])
		for _, t := range slices.Concat(survey.dirty, survey.expired(now)) {
			gain := t.Dead(now)
			if !wasteful {
				gain += int64(tombstoneWorth * float64(t.Tombstones) * t.Share(kv.Range{}))
			}
			if gain > 0 && (wasteful || gain >= int64(s.Settings.TableSize/16)) {
				yields[t] = min(float64(gain)/float64(rewriting(s, runs, t.Range())), 1)
				best = max(best, yields[t])
			}
		}
	}
	for t, yield := range yields {
		if wasteful && yield >= best/8 || yield >= 0.5 {
			ranges = append(ranges, t.Range())
		}
	}
	return ranges
}

// tripped returns the ranges in which scans have met dead entries that runs still hold.
func tripped(s *manifest.State, runs span, p policy, now kv.Time) (ranges []kv.Range) {
	worth := int64(tripWorth)
	if p.tidy {
		worth *= 16
	}
	for _, trip := range p.trips {
		met := func(t manifest.TableMeta) bool { return t.Added <= trip.Version && spoiled(&t, now) }
		if rewriting(s, runs, trip.Keys) <= worth*trip.Entries &&
			slices.ContainsFunc(s.Runs[runs.first:runs.last+1], func(r manifest.Run) bool { return slices.ContainsFunc(r.Within(trip.Keys), met) }) {
			ranges = append(ranges, trip.Keys)
		}
	}
	return ranges
}

// newPurge returns a compaction of runs that leaves nothing dead in ranges, of what those runs
// know to be dead.
func newPurge(s *manifest.State, runs span, ranges []kv.Range, p policy) *manifest.Compaction {
	for i := range ranges {
		ranges[i] = widen(&s.Runs[runs.last], ranges[i])
	}
	return newExactPurge(s, runs, ranges, p)
}

// newExactPurge is like newPurge, but no new table reaches beyond its range.
func newExactPurge(s *manifest.State, runs span, ranges []kv.Range, p policy) *manifest.Compaction {
	m := &manifest.Compaction{Runs: runs.last - runs.first + 1, Into: s.Runs[runs.last].ID, Begun: s.Version, Purge: true}
	for _, keys := range kv.Union(ranges) {
		if len(m.Parts) < enoughParts {
			m.Parts = append(m.Parts, divide(s, runs, keys, p)...)
		}
	}
	return m
}
