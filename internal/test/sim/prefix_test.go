package sim

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/slatekv/slatekv/db"
)

// A step is a batch and the state that it led to. The batches that survive form one
// line, from which those that a writer lost branch off.
type step struct {
	*write
	lost  bool
	state state
}

// checkPrefixes judges the history by the prefix rule.
func (w *world) checkPrefixes() {
	for _, v := range w.verdicts {
		if v.lost != w.lost[v.seq] {
			w.failf("%s was told that write %d is lost: %v; in the end it is lost: %v", v.by, v.seq, v.lost, !v.lost)
		}
	}
	steps := w.replay()
	slices.SortFunc(w.sights, func(a, b *sight) int { return cmp.Compare(a.begun, b.begun) })
	earlier := map[*handle][]*sight{}
	for _, s := range w.sights {
		for _, e := range earlier[s.by] {
			if e.fixed < s.begun && e.level <= s.level {
				s.floor = max(s.floor, e.floor) // no handle goes back
			}
		}
		if !w.failed() && w.explain(s, steps) {
			earlier[s.by] = append(earlier[s.by], s)
		}
	}
	for _, d := range w.feeds {
		w.checkFeed(d, steps)
	}
}

// replay applies the writes in the order of their numbers.
func (w *world) replay() []step {
	slices.SortFunc(w.writes, func(a, b *write) int { return cmp.Compare(a.seq, b.seq) })
	steps, past := []step{{write: &write{}}}, map[*handle]bool{}
	var surviving state
	for _, next := range w.writes {
		last, lost, base := steps[len(steps)-1], w.lost[next.seq], surviving
		switch {
		case next.seq == last.seq:
			w.failf("the number %d was issued twice", next.seq)
		case next.by != last.by && past[next.by]:
			w.failf("write %d of %s lies among the numbers of a later writer", next.seq, next.by.name)
		case next.by == last.by && last.lost && !lost:
			w.failf("write %d survived, though %d before it is lost", next.seq, last.seq)
		case next.by == last.by && last.lost:
			base = last.state
		}
		past[next.by] = true
		s := step{next, lost, base.after(next.changes)}
		if next.restores != nil {
			s.state = base.restored(next.restores, steps)
		}
		steps = append(steps, s)
		if !lost {
			surviving = s.state
		}
		if sum := s.state.money(); sum != 0 && !w.failed() {
			w.failf("after write %d the accounts sum to %d", s.seq, sum)
		}
	}
	return steps
}

// explain finds the earliest state that the sight may show and does, and raises its
// floor to that.
func (w *world) explain(s *sight, steps []step) bool {
	var possible []step
	for _, each := range steps {
		visible := !each.lost || each.by == s.by && s.level != durableOnly
		if visible && each.called < s.fixed && (!s.exact || each.seq <= s.seq) {
			possible = append(possible, each)
		}
	}
	from := sort.Search(len(possible), func(i int) bool { return possible[i].seq > s.floor }) - 1
	if s.exact {
		if s.seq < s.floor {
			w.failf("%s: %s is as of write %d, but must show %d", s.by.name, s.what, s.seq, s.floor)
			return false
		}
		from = len(possible) - 1
	}
	shown := func(each step) bool {
		return !slices.ContainsFunc(s.reads, func(r read) bool { return !each.state.shows(r.cells, r.first, r.last) })
	}
	if i := slices.IndexFunc(possible[from:], shown); i >= 0 {
		s.floor = possible[from+i].seq
		return true
	}
	hint := "no state at all"
	if i := slices.IndexFunc(steps, shown); i >= 0 {
		hint = fmt.Sprintf("the state after write %d (lost: %v)", steps[i].seq, steps[i].lost)
	}
	w.failf("%s: %s at ticks %d-%d must show a write from %d to %d, but shows %s: %s", s.by.name, s.what, s.begun, s.fixed,
		possible[from].seq, possible[len(possible)-1].seq, hint, possible[from].state.objection(s.reads))
	return false
}

// objection names the cells that differ from s.
func (s state) objection(reads []read) (text string) {
	for _, r := range reads {
		for _, c := range r.cells {
			if !s.shows([]cell{c}, r.first, r.last) && len(text) < 500 {
				text += fmt.Sprintf("\n\t%v at %d, where the first of those has %v", c, r.first%100000, s[c.key])
			}
		}
	}
	return text
}

// checkTimes makes sure that, of all the commits that feeds gave, none has an earlier time
// than one before it.
func (w *world) checkTimes() {
	var commits []db.Commit
	for _, d := range w.feeds {
		commits = append(commits, d.commits...)
	}
	slices.SortFunc(commits, func(a, b db.Commit) int { return cmp.Compare(a.Seq, b.Seq) })
	for i := 1; i < len(commits); i++ {
		if last, next := commits[i-1], commits[i]; next.Time.Before(last.Time) {
			w.failf("write %d has the time %v, but %d before it has %v", next.Seq, next.Time, last.Seq, last.Time)
		}
	}
}

// checkFeed makes sure that a feed gave every surviving batch once, in order, as it
// was written, and skipped only those that it said had bypassed the WAL.
func (w *world) checkFeed(d *delivery, steps []step) {
	last, commits := d.after, []db.Commit(nil)
	for _, c := range d.commits {
		if c.Seq <= last {
			w.failf("%s: a feed gave %d after %d", d.by.name, c.Seq, last)
			return
		}
		last = c.Seq
		if modelled.Contains(c.Changes[0].Key) {
			commits = append(commits, c)
		}
	}
	for _, s := range steps {
		bypassed := slices.ContainsFunc(d.bypasses, func(b db.BypassError) bool { return b.First <= s.seq && s.seq <= b.Last })
		if s.lost || s.seq <= d.after || s.seq > last || bypassed && s.unlogged {
			continue
		}
		if len(commits) == 0 || commits[0].Seq != s.seq ||
			!slices.EqualFunc(commits[0].Changes, s.changes, func(a db.Change, b change) bool { return changeOf(a) == b }) {
			w.failf("%s: a feed from %d should have given write %d, %v, and gave %v", d.by.name, d.after, s.seq, s.changes, commits[:min(len(commits), 1)])
			return
		}
		commits = commits[1:]
	}
	if len(commits) > 0 {
		w.failf("%s: a feed gave %d, which is no surviving write", d.by.name, commits[0].Seq)
	}
}
