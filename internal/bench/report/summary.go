package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// A figure is a number and its name.
type figure struct {
	Name  string
	Value float64
	Call  string // that it describes, if only one
	free  bool   // it is a bill, and the store sends none
}

// Text returns the value for people.
func (f figure) Text() string {
	if f.free {
		return "none"
	}
	return show(f.Name, f.Value)
}

// headlines returns the figures that sum a run up. All runs have the same ones. The
// latency is that of the most frequent call.
func headlines(r *result.Run) []figure {
	var busiest result.Op
	var call string
	for call, busiest = range busiestFirst(r.Ops) {
		break
	}
	return []figure{
		{Name: "operations a second", Value: r.PerSecond},
		{Name: "p50 ms", Value: busiest.P50Ms, Call: call},
		{Name: "p99 ms", Value: busiest.P99Ms, Call: call},
		{Name: "dollars a month", Value: r.DollarsPerMonth, free: r.Free},
		{Name: "dollars a million", Value: r.DollarsPerMillion, free: r.Free},
		{Name: "peak RSS, MiB", Value: float64(r.PeakRSSBytes) / mib},
	}
}

// A verdict says how far a run's figures can be trusted.
type verdict string

const (
	passed    verdict = "passed"
	partial   verdict = "partial"
	unaudited verdict = "unaudited"
	failed    verdict = "failed"
)

func judge(r *result.Run) verdict {
	switch {
	case r.Failed():
		return failed
	case r.Partial:
		return partial
	case !r.Audit.Done:
		return unaudited
	}
	return passed
}

// findings returns the sentences behind the verdict, and then the run's notes.
func findings(r *result.Run) []string {
	var all []string
	if r.Error != "" {
		all = append(all, "The run failed: "+r.Error)
	}
	if r.Partial {
		all = append(all, "The run was interrupted, so its figures cover only part of it.")
	}
	audit := "The audit did not finish."
	if r.Audit.Done {
		audit = fmt.Sprintf("The audit after reopening made %s checks, and %s failed.", humanize.Comma(r.Audit.Checked), humanize.Comma(r.Audit.Wrong))
	}
	if r.Audit.Detail != "" {
		audit = strings.TrimSuffix(audit, ".") + " (" + r.Audit.Detail + ")."
	}
	all = append(all, fmt.Sprintf("Measured for %s s after %s s of warm-up, with %s wrong answers. %s",
		number(r.Seconds), number(r.WarmupSeconds), humanize.Comma(r.Wrong), audit))
	return append(all, r.Notes...)
}

// setup returns all that is needed to repeat a run.
func setup(r *result.Run) []result.Setting {
	return append([]result.Setting{
		{Name: "started", Value: r.Started.UTC().Format(time.RFC3339)},
		{Name: "version", Value: r.Version},
		{Name: "machine", Value: r.Machine.String()},
	}, r.Config...)
}

// milliseconds ends the name of a latency. Files keep that unit, and people are shown
// whichever suits the value.
const milliseconds = " ms"

// label returns the name of a figure for people.
func label(name string) string { return strings.TrimSuffix(name, milliseconds) }

// show returns the value of a named figure for people.
func show(name string, v float64) string {
	if strings.HasSuffix(name, milliseconds) {
		return duration(v)
	}
	return number(v)
}

// duration formats milliseconds in the unit that needs the fewest zeros.
func duration(ms float64) string {
	switch size := math.Abs(ms); {
	case size == 0:
		return "0"
	case size < 0.9995:
		return number(ms*1000) + " µs"
	case size < 999.5:
		return number(ms) + " ms"
	}
	return number(ms/1000) + " s"
}

// number formats a figure with at least three significant digits, and no exponent.
func number(v float64) string {
	size := math.Abs(v)
	switch {
	case size >= 1e18 || math.IsNaN(v):
		return strconv.FormatFloat(v, 'g', 3, 64)
	case size >= 99.95 || v == math.Trunc(v):
		return humanize.Comma(int64(math.Round(v)))
	}
	return strconv.FormatFloat(v, 'f', min(2-int(math.Floor(math.Log10(size))), 9), 64)
}
