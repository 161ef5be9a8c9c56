// Package report shows the benchmark's results as terminal tables, as CSV, and as one
// HTML page that needs no network. It also compares two sets of them.
package report

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/slatekv/slatekv/internal/bench/result"
)

const mib = 1 << 20

// untilDurable labels the durable lag among the latencies of calls.
const untilDurable = "until durable"

// A sheet is a table of figures. Every format shows the same sheets.
type sheet struct {
	result.Table
	latency bool    // every column but the first is in milliseconds
	Charts  []chart // one for each row; for each column of a timeline; or none
}

func newSheet(title, heading string, columns ...string) sheet {
	return sheet{Table: result.Table{Title: title, Heading: heading, Columns: columns}}
}

func (s *sheet) add(label string, values ...float64) {
	s.Rows = append(s.Rows, result.Row{Label: label, Values: values})
}

// Caption returns the title for people, who see each latency with its own unit.
func (s sheet) Caption() string { return strings.TrimSuffix(s.Title, " in milliseconds") }

// Show returns a value of column i for people.
func (s sheet) Show(i int, v float64) string {
	if s.latency && i > 0 {
		return duration(v)
	}
	return show(s.Columns[i], v)
}

// Published reports whether any row has a published figure.
func (s sheet) Published() bool {
	return slices.ContainsFunc(s.Rows, func(r result.Row) bool { return r.Published != "" })
}

// sheets returns the run's tables that have rows, the workload's own first.
func sheets(r *result.Run) []sheet {
	var all []sheet
	for _, t := range r.Tables {
		all = append(all, own(t))
	}
	calls, requests := map[string]result.Flow{}, map[string]result.Flow{}
	for name, op := range r.Ops {
		calls[name] = op.Flow
	}
	for name, method := range r.Store {
		requests[name] = method.Flow
	}
	call := func(s result.Second, name string) result.Tick { return s.Ops[name] }
	request := func(s result.Second, name string) result.Tick { return s.Store[name] }
	all = append(all,
		counts(r, "Calls a second", "call", calls, call),
		latencies(r),
		volumes(r, "MiB a second through calls", "call", calls, call),
		counts(r, "Store requests a second", "method", requests, request),
		volumes(r, "MiB a second to and from the store", "method", requests, request),
		costs(r), resources(r), cacheTiers(r), engine(r),
	)
	return slices.DeleteFunc(all, func(s sheet) bool { return len(s.Rows) == 0 })
}

func own(t result.Table) sheet {
	s := sheet{Table: t}
	if t.Timeline {
		for i, column := range t.Columns {
			l := line{Name: column}
			for second, row := range t.Rows {
				l.points = append(l.points, point{float64(second + 1), row.Values[i]})
			}
			s.Charts = append(s.Charts, chart{Title: column, Lines: []line{l}})
		}
	}
	return s
}

func spreadColumns(first ...string) []string {
	return append(first, "avg", "p0.1", "p1", "p50", "p99", "p99.9", "min", "max")
}

// spread returns the values of spreadColumns, each divided by unit.
func spread(unit float64, s result.Summary, first ...float64) []float64 {
	values := append(first, s.Avg, s.P01, s.P1, s.P50, s.P99, s.P999, s.Min, s.Max)
	for i := range values {
		values[i] /= unit
	}
	return values
}

type tickOf func(s result.Second, name string) result.Tick

func counts(r *result.Run, title, heading string, flows map[string]result.Flow, tick tickOf) sheet {
	s := newSheet(title, heading, spreadColumns("total")...)
	for name, f := range busiestFirst(flows) {
		if f.Total > 0 {
			f.Rate.Avg = f.PerSecond
			s.add(name, spread(1, f.Rate, float64(f.Total))...)
			s.Charts = append(s.Charts, gauge(r, name, "per second", func(s result.Second) float64 { return s.Rate(tick(s, name).Count) }))
		}
	}
	return s
}

func volumes(r *result.Run, title, heading string, flows map[string]result.Flow, tick tickOf) sheet {
	s := newSheet(title, heading, spreadColumns("total MiB")...)
	for name, f := range busiestFirst(flows) {
		if f.Bytes > 0 {
			f.ByteRate.Avg = f.BytesPerSecond
			s.add(name, spread(mib, f.ByteRate, float64(f.Bytes))...)
			s.Charts = append(s.Charts, gauge(r, name, "MiB/s", func(s result.Second) float64 { return s.Rate(tick(s, name).Bytes) / mib }))
		}
	}
	return s
}

func latencies(r *result.Run) sheet {
	s := newSheet("Latency in milliseconds", "call", spreadColumns("samples")...)
	s.latency = true
	add := func(name string, l result.Latency, tick func(result.Second) result.Tick) {
		if l.Samples > 0 {
			s.add(name, float64(l.Samples), l.AvgMs, l.P01Ms, l.P1Ms, l.P50Ms, l.P99Ms, l.P999Ms, l.MinMs, l.MaxMs)
			s.Charts = append(s.Charts, percentiles(r, name, tick))
		}
	}
	for name, op := range busiestFirst(r.Ops) {
		add(name, op.Latency, func(s result.Second) result.Tick { return s.Ops[name] })
	}
	if r.DurableLag != nil {
		add(untilDurable, *r.DurableLag, func(s result.Second) result.Tick { return s.DurableLag })
		s.Note = "“until durable” runs from a write's return until it is in the store."
	}
	return s
}

func costs(r *result.Run) sheet {
	s := newSheet("Cost of requests", "method", "requests", "dollars", "dollars a month")
	s.Note = "Retries and hedges are included; storage and transfer are not."
	for name, m := range busiestFirst(r.Store) {
		if m.Total > 0 && !r.Free {
			s.add(name, float64(m.Total), m.Dollars, m.DollarsPerMonth)
			price := m.Dollars / float64(m.Total)
			s.Charts = append(s.Charts, gauge(r, name, "dollars an hour", func(s result.Second) float64 { return s.Rate(s.Store[name].Count) * price * 3600 }))
		}
	}
	return s
}

func resources(r *result.Run) sheet {
	s := newSheet("Process and machine", "resource", spreadColumns()...)
	for _, res := range result.Resources() {
		if summary, ok := r.Resources[res.Name]; ok {
			s.add(res.Label+", "+res.Unit, spread(res.Scale, summary)...)
			s.Charts = append(s.Charts, gauge(r, res.Label, res.Unit, func(s result.Second) float64 { return res.Of(s.Usage) / res.Scale }))
		}
	}
	return s
}

func cacheTiers(r *result.Run) sheet {
	s := newSheet("Cache", "tier", "hits", "misses", "hit %")
	for _, t := range r.Engine.Cache {
		if hits, misses := float64(t.Hits), float64(t.Misses); hits+misses > 0 {
			s.add(t.Name, hits, misses, 100*hits/(hits+misses))
		}
	}
	return s
}

func engine(r *result.Run) sheet {
	s, e := newSheet("Engine", "figure", "value"), r.Engine
	ifMeasured := func(label string, value float64) {
		if value > 0 {
			s.add(label, value)
		}
	}
	ifMeasured("write amplification", e.WriteAmplification)
	ifMeasured("space amplification", e.SpaceAmplification)
	s.add("stalled writes", float64(e.Stalls))
	s.add("seconds stalled, summed", e.StalledSeconds)
	s.add("flushes", float64(e.Flushes))
	s.add("compactions", float64(e.Compactions))
	ifMeasured("seconds to load", r.LoadSeconds)
	ifMeasured("seconds to open", r.OpenSeconds)
	return s
}

// busiestFirst yields calls or methods by their number, and then by name.
func busiestFirst[V interface{ Count() int64 }](m map[string]V) iter.Seq2[string, V] {
	names := slices.SortedFunc(maps.Keys(m), func(a, b string) int {
		return cmp.Or(cmp.Compare(m[b].Count(), m[a].Count()), cmp.Compare(a, b))
	})
	return func(yield func(string, V) bool) {
		for _, name := range names {
			if !yield(name, m[name]) {
				return
			}
		}
	}
}
