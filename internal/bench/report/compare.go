package report

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/slatekv/slatekv/internal/bench/result"
)

var errRegression = errors.New("regression")

// Compare prints the ratios of the results in b to those in a, each a folder or a file.
//
// With a threshold above zero it fails if a run in b did not pass,
// or if its rate, its cost, or the p99 of a call is worse by more than that share:
// 0.1 allows a rate of 0.9 times a's, and a latency of 1.1 times.
func Compare(w io.Writer, a, b string, threshold float64) error {
	if !(0 <= threshold && threshold < 1) { // no rate can fall by more than all of it
		return fmt.Errorf("the threshold is %v; give a share below 1, such as 0.1 for a tenth, or 0 for none", threshold)
	}
	before, err := result.Load(a)
	if err != nil {
		return err
	}
	after, err := result.Load(b)
	if err != nil {
		return err
	}
	pairs, remarks := match(before, after)
	if len(pairs) == 0 {
		return fmt.Errorf("%s and %s have no workload in common", a, b)
	}

	rows := [][]string{{"workload", "figure", "A", "B", "B/A", ""}}
	var regressions []string
	for _, p := range pairs {
		remarks = append(remarks, p.remarks()...)
		if v := judge(p.b); threshold > 0 && v != passed {
			regressions = append(regressions, fmt.Sprintf("%s (%s)", p.b.Workload, v))
		}
		for _, c := range p.changes() {
			mark := ""
			if threshold > 0 && c.worseBy(threshold) {
				mark = "regression"
				regressions = append(regressions, p.b.Workload+" "+c.name)
			}
			rows = append(rows, []string{p.b.Workload, label(c.name), show(c.name, c.a), show(c.name, c.b), c.ratio(), mark})
		}
	}

	var s screen
	s.line("A is %s, and B is %s.", a, b)
	s.table(rows, 2, 5)
	for _, remark := range remarks {
		s.line("%s", remark)
	}
	if err := s.flush(w); err != nil {
		return err
	}
	if len(regressions) > 0 {
		return fmt.Errorf("%w beyond %s%%: %s", errRegression, number(100*threshold), plain(strings.Join(regressions, "; ")))
	}
	return nil
}

// A pair is two runs of one workload.
type pair struct{ a, b *result.Run }

func match(before, after []*result.Run) (pairs []pair, remarks []string) {
	unmatched := map[string]*result.Run{}
	for _, b := range after {
		unmatched[b.Workload] = b
	}
	for _, a := range before {
		if b, ok := unmatched[a.Workload]; ok {
			pairs = append(pairs, pair{a, b})
			delete(unmatched, a.Workload)
		} else {
			remarks = append(remarks, a.Workload+" is only in A.")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(unmatched)) {
		remarks = append(remarks, name+" is only in B.")
	}
	return pairs, remarks
}

// remarks returns the reasons why the two runs may not be comparable.
func (p pair) remarks() []string {
	var all []string
	differ := func(what, a, b string) {
		if a != b {
			all = append(all, fmt.Sprintf("%s: %s is %q in A and %q in B.", p.a.Workload, what, a, b))
		}
	}
	if a, b := judge(p.a), judge(p.b); a != passed || b != passed {
		all = append(all, fmt.Sprintf("%s: A is marked %s, and B %s.", p.a.Workload, a, b))
	}
	differ("the machine", p.a.Machine.String(), p.b.Machine.String())
	config := map[string]string{}
	for _, s := range p.a.Config {
		config[s.Name] = s.Value
	}
	for _, s := range p.b.Config {
		differ(s.Name, config[s.Name], s.Value)
	}
	return all
}

// A goal is the direction in which a figure must not regress.
type goal int

const (
	none goal = iota // the figure is only shown
	high
	low
)

// A change is one figure of a pair.
type change struct {
	name string
	a, b float64
	goal goal
}

func (p pair) changes() []change {
	var all []change
	add := func(name string, a, b float64, g goal) {
		if a != 0 || b != 0 {
			all = append(all, change{name, a, b, g})
		}
	}
	add("operations a second", p.a.PerSecond, p.b.PerSecond, high)
	for name, a := range busiestFirst(p.a.Ops) {
		if b, ok := p.b.Ops[name]; ok {
			add(name+" p50 ms", a.P50Ms, b.P50Ms, none)
			add(name+" p99 ms", a.P99Ms, b.P99Ms, low)
		}
	}
	// A faster run has a larger monthly bill, so that counts only where nothing is done.
	switch {
	case p.a.Free || p.b.Free:
	case p.a.PerSecond > 0:
		add("dollars a million", p.a.DollarsPerMillion, p.b.DollarsPerMillion, low)
	default:
		add("dollars a month", p.a.DollarsPerMonth, p.b.DollarsPerMonth, low)
	}
	add("peak RSS, MiB", float64(p.a.PeakRSSBytes)/mib, float64(p.b.PeakRSSBytes)/mib, none)
	return all
}

func (c change) worseBy(share float64) bool {
	return c.goal == high && c.b < c.a*(1-share) || c.goal == low && c.b > c.a*(1+share)
}

func (c change) ratio() string {
	if c.a == 0 {
		return "-"
	}
	return fmt.Sprintf("%.2f", c.b/c.a)
}
