package manifest

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
)

// A RunID names a run for as long as it is listed.
type RunID uint64

// A Run is a sorted list of tables that do not overlap. Its entries and range
// deletes hide those of older runs; its range deletes never hide its own rows.
//
// Versions share the list, so an edit must replace Tables and never change it in
// place. In return, a commit costs nothing for the runs that it leaves alone.
type Run struct {
	ID      RunID
	Tables  []TableMeta
	unknown record.Unknown

	pages []page // that hold the tables, if the root does not
	memo  *memo
}

// A memo holds what has been worked out from one list of tables.
type memo struct {
	tables  []TableMeta
	results sync.Map
}

// Memoize returns a function that applies f to a run's tables once, for all the versions
// that share them. Nobody may change the result.
func Memoize[T any](f func([]TableMeta) T) func(*Run) T {
	key := &f
	return func(run *Run) T {
		if !run.memoized() {
			return f(run.Tables)
		}
		result, ok := run.memo.results.Load(key)
		if !ok {
			result, _ = run.memo.results.LoadOrStore(key, new(f(run.Tables)))
		}
		return *result.(*T)
	}
}

func (run *Run) memoized() bool { return run.memo != nil && sameSlice(run.memo.tables, run.Tables) }

// setTables gives the run a list that will not change any more.
func (run *Run) setTables(tables []TableMeta) {
	run.Tables = slices.Clip(tables)
	if !run.memoized() {
		run.memo = &memo{tables: tables}
	}
}

// SharesTables reports whether both runs have the very same list of tables.
func (run *Run) SharesTables(other *Run) bool { return sameSlice(run.Tables, other.Tables) }

func sameSlice[T any](a, b []T) bool { return len(a) == len(b) && (len(a) == 0 || &a[0] == &b[0]) }

// Totals are figures for all the tables of a run.
type Totals struct {
	Size       int64 // of the stored tables
	Bytes      int64 // a guess at the stored size of the rows, which leaves out what is clipped
	Referenced int64 // the bytes that the tables use in value objects
	Largest    Largest
	Owners     []layout.ID // the databases whose objects the run uses
}

// Totals returns the run's figures.
func (run *Run) Totals() Totals { return totalsOf(run) }

var totalsOf = Memoize(func(tables []TableMeta) (sum Totals) {
	for i := range tables {
		t := &tables[i]
		sum.Size += t.Size
		sum.Bytes += t.Bytes(kv.Range{})
		sum.Largest = Largest{max(sum.Largest.Value, t.Largest.Value), max(sum.Largest.Operands, t.Largest.Operands)}
		sum.Referenced += t.Referenced()
		for object := range t.Objects() {
			if !slices.Contains(sum.Owners, object.ID.Owner) {
				sum.Owners = append(sum.Owners, object.ID.Owner)
			}
		}
	}
	return sum
})

var idsOf = Memoize(func(tables []TableMeta) map[layout.TableID]bool {
	return (&State{Runs: []Run{{Tables: tables}}}).Listed()
})

// Lists reports whether some run uses the table or the value object.
func (s *State) Lists(id layout.TableID) bool {
	for i := range s.Runs {
		if idsOf(&s.Runs[i])[id] {
			return true
		}
	}
	return false
}

// disorder returns an error unless a run's tables are in order and do not overlap.
var disorder = Memoize(func(tables []TableMeta) error {
	var before kv.Range
	for i := range tables {
		keys := tables[i].Range()
		if keys.Empty() {
			return fmt.Errorf("%s holds no key", tables[i].ID.Name())
		}
		if i > 0 && kv.Below(keys.Start, before.End) {
			return fmt.Errorf("%s overlaps the table before it", tables[i].ID.Name())
		}
		before = keys
	}
	return nil
})

// Within returns the run's tables that overlap r.
func (run *Run) Within(r kv.Range) []TableMeta {
	first, end := run.search(r)
	return run.Tables[first:end:end]
}

// search returns the indexes between which the tables overlap r.
func (run *Run) search(r kv.Range) (first, end int) {
	tables := run.Tables
	first = sort.Search(len(tables), func(i int) bool { return kv.Below(r.Start, tables[i].Range().End) })
	return first, first + sort.Search(len(tables)-first, func(i int) bool { return !tables[first+i].Range().Overlaps(r) })
}

// Bytes guesses the stored size of the run's rows in r.
func (run *Run) Bytes(r kv.Range) (n int64) {
	first, end := run.search(r)
	if end-first > 2 && run.memoized() { // only the outer two can be partly in r
		before := bytesBefore(run)
		return run.Tables[first].Bytes(r) + before[end-1] - before[first+1] + run.Tables[end-1].Bytes(r)
	}
	for i := first; i < end; i++ {
		n += run.Tables[i].Bytes(r)
	}
	return n
}

// bytesBefore returns, for each table of a run, the bytes of the rows in those before it.
var bytesBefore = Memoize(func(tables []TableMeta) []int64 {
	before := make([]int64, len(tables))
	for i := 1; i < len(tables); i++ {
		before[i] = before[i-1] + tables[i-1].Bytes(kv.Range{})
	}
	return before
})

// replace puts sorted tables, which lie in r, in the place of all that the run has
// there. A table that reaches past r stays, clipped.
func (run *Run) replace(r kv.Range, tables []TableMeta) {
	first, end := run.search(r)
	if first == end && len(tables) == 0 {
		return
	}
	var before, after []TableMeta
	if first < end && len(r.Start) > 0 {
		before = run.Tables[first].AppendClipped(nil, kv.Range{End: r.Start})
	}
	if first < end && len(r.End) > 0 {
		after = run.Tables[end-1].AppendClipped(nil, kv.Range{Start: r.End})
	}
	run.setTables(slices.Concat(run.Tables[:first], before, tables, after, run.Tables[end:]))
}

// insert adds sorted tables that overlap none of the run's.
func (run *Run) insert(tables []TableMeta) {
	merged, rest := make([]TableMeta, 0, len(run.Tables)+len(tables)), run.Tables
	for i := range tables {
		start := tables[i].Range().Start
		n := sort.Search(len(rest), func(j int) bool { return bytes.Compare(start, rest[j].Range().Start) < 0 })
		merged, rest = append(append(merged, rest[:n]...), tables[i]), rest[n:]
	}
	run.setTables(append(merged, rest...))
}

// AppendClipped appends to list the part of t that lies in r, if there is one.
func (t *TableMeta) AppendClipped(list []TableMeta, r kv.Range) []TableMeta {
	part := *t
	if !r.Covers(t.Range()) {
		part.Clip = t.Clip.Intersect(r)
	}
	if part.Range().Empty() {
		return list
	}
	return append(list, part)
}
