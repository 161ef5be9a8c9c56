package compaction

import (
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

// overdueAt returns the time by which bytes must have died to be erased at now. The last
// quarter of the period is left for the flush before, and for the compaction and GC after.
func overdueAt(s *manifest.State, now kv.Time) kv.Time {
	return max(now-kv.Time(s.Settings.ErasurePeriod()*3/4/time.Millisecond), 0)
}

// An erasure finds all that may have died by some time in a range of keys. It relies on no
// estimate. Dead bytes lie in three places, which are cleared in this order:
//
//   - in the rows that the runs use, until their range is compacted into the oldest run;
//   - in the parts of tables that compactions of ranges have clipped off;
//   - in value objects, where no row refers to them any more.
type erasure struct {
	state *manifest.State
	keys  kv.Range
	by    kv.Time // zero finds nothing
	now   kv.Time // by which rows may be taken to have expired
}

func (e erasure) covers(since kv.Time) bool { return e.by != 0 && since <= e.by }

// plan returns the next compaction that the erasure needs, or nil. No run may be in use.
func (e erasure) plan(p policy) *manifest.Compaction {
	all := span{0, len(e.state.Runs) - 1}
	if ranges := e.buried(all); len(ranges) > 0 {
		return newPurge(e.state, all, ranges, p)
	}
	p.tidy, p.held = false, nil
	return e.planLeftovers(p)
}

// buried returns the ranges in which runs, which end with the oldest, may have dead rows.
func (e erasure) buried(runs span) (ranges []kv.Range) {
	add := func(t *manifest.TableMeta) {
		if keys := t.Range().Intersect(e.keys); !keys.Empty() {
			ranges = append(ranges, keys)
		}
	}
	for i := runs.first; i <= runs.last; i++ {
		run, older := &e.state.Runs[i], e.state.Runs[i+1:]
		survey := surveyOf(run)
		for _, t := range survey.expired(min(e.by, e.now)) {
			add(t)
		}
		if !e.covers(survey.since) {
			continue
		}
		for _, t := range survey.dirty {
			if t.HasDeletes() && e.covers(t.Decay.Since) {
				add(t)
			}
		}
		for j := 0; j < len(run.Tables) && len(older) > 0; j++ {
			t := &run.Tables[j]
			if e.covers(t.Decay.Since) && slices.ContainsFunc(older, func(r manifest.Run) bool { return len(r.Within(t.Range())) > 0 }) {
				add(t)
			}
		}
	}
	return ranges
}

// planLeftovers returns a compaction of one run that frees bytes which no run uses, or nil.
// A tidy policy rewrites clipped tables of any age.
func (e erasure) planLeftovers(p policy) *manifest.Compaction {
	s := e.state
	var free []int
	for _, runs := range freeSpans(s, p.held) {
		for i := runs.first; i <= runs.last; i++ {
			free = append(free, i)
		}
	}
	for _, i := range free {
		var ranges []kv.Range
		for _, t := range surveyOf(&s.Runs[i]).clipped {
			if t.ID.Owner == s.ID && t.Bounds.Overlaps(e.keys) && (p.tidy || e.covers(t.Decay.Since)) {
				ranges = append(ranges, t.Range())
			}
		}
		if len(ranges) > 0 {
			return newExactPurge(s, span{i, i}, ranges, p)
		}
	}
	free = slices.DeleteFunc(free, func(i int) bool { return !e.covers(surveyOf(&s.Runs[i]).valuesSince) })
	if len(free) == 0 {
		return nil
	}
	// Nothing says which keys the dead values of an object had, so e.keys cannot narrow this.
	usage := s.ValueUsage()
	holdsDead := func(use manifest.ValueUse) bool { return usage[use.ID].Dead > 0 && e.covers(use.Since) }
	for _, i := range free {
		var ranges []kv.Range
		for j := range s.Runs[i].Tables {
			if t := &s.Runs[i].Tables[j]; slices.ContainsFunc(t.Values, holdsDead) {
				ranges = append(ranges, t.Range())
			}
		}
		if len(ranges) > 0 {
			m := newExactPurge(s, span{i, i}, ranges, p)
			m.Repack = manifest.RepackErase
			return m
		}
	}
	return nil
}

// date gives a job's new tables the earliest time of its inputs. Its new value objects get the
// earliest at which a row of a newer run can have hidden one of their values.
func (j *job) date(tables []manifest.TableMeta) {
	earliest := func(runs []manifest.Run) kv.Time {
		since := j.state.Time
		for i := range runs {
			for _, t := range runs[i].Within(j.Range) {
				since = min(since, t.Decay.Since)
			}
		}
		return since
	}
	inputs, newer := earliest(j.state.Runs[j.runs.first:j.runs.last+1]), earliest(j.state.Runs[:j.runs.first])
	for i := range tables {
		tables[i].Date(newer)
		tables[i].Decay.Since = inputs
	}
}
