package report

import (
	"encoding/csv"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// sample returns a run that has something for every sheet.
func sample(workload string, rate float64) *result.Run {
	op := result.Op{
		Flow:    result.Flow{Total: int64(3 * rate), PerSecond: rate, Bytes: 6 * mib, BytesPerSecond: 2 * mib},
		Latency: result.Latency{Samples: 9, AvgMs: 4.5, P01Ms: 0.00125, P1Ms: 2, P50Ms: 3, P99Ms: 40, P999Ms: 50, MinMs: 0.001, MaxMs: 60},
	}
	r := &result.Run{
		Workload: workload, PerSecond: rate, Seconds: 3, DollarsPerMillion: 0.2, Audit: result.Audit{Done: true, Checked: 10},
		Ops: map[string]result.Op{"get": op, "put": op}, DurableLag: &op.Latency,
		Store:  map[string]result.Method{"PUT": {Flow: op.Flow, Dollars: 0.5, DollarsPerMonth: 130}},
		Engine: result.Engine{Cache: []result.Tier{{Name: "rows", Hits: 3, Misses: 1}}},
		Tables: []result.Table{
			{Title: "Stages", Columns: []string{"p99 ms"}, Rows: []result.Row{{Label: "filled", Values: []float64{-12}, Published: "283 ms"}}},
			{Title: "Backlog", Timeline: true, Columns: []string{"queued", "unflushed"}, Rows: []result.Row{{Label: "1", Values: []float64{5, 0}}}},
		},
	}
	tick := result.Tick{Count: int64(rate), Bytes: 2 * mib, P50Ms: 3, P99Ms: 40, P999Ms: 50}
	var seconds []result.Second
	for at := range 4 {
		seconds = append(seconds, result.Second{
			At: float64(at + 1), Length: 1, DurableLag: tick,
			Ops: map[string]result.Tick{"get": tick, "put": tick}, Store: map[string]result.Tick{"PUT": tick},
		})
	}
	r.Series = result.Series{Warmup: seconds[:1], Measured: seconds[1:]}
	r.SummarizeSeries()
	return r
}

// withText puts text into every place of a run that holds any, but for its name.
func withText(r *result.Run, text string) *result.Run {
	r.Description, r.Error, r.Version, r.Machine.CPU, r.Audit.Detail = text, text, text, text, text
	r.Notes, r.Config = []string{text}, []result.Setting{{Name: text, Value: text}}
	r.Ops[text], r.Store[text], r.Engine.Cache[0].Name = r.Ops["get"], r.Store["PUT"], text
	r.Tables = append(r.Tables, result.Table{
		Title: text, Note: text, Heading: text, Timeline: true, Columns: []string{text},
		Rows: []result.Row{{Label: text, Values: []float64{1}, Published: text}},
	})
	return r
}

func folder(t *testing.T, name string, runs ...*result.Run) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), name)
	for _, r := range runs {
		if err := r.Save(dir); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func printed(t *testing.T, r *result.Run) string {
	t.Helper()
	var out strings.Builder
	if err := errors.Join(Print(&out, r), PrintTables(&out, r)); err != nil {
		t.Fatal(err)
	}
	return regexp.MustCompile(` +`).ReplaceAllString(out.String(), " ")
}

func TestTheTerminalShowsEachFigureUnderItsName(t *testing.T) {
	out := printed(t, sample("balanced", 12000))
	for _, want := range []string{
		"balanced: passed", "get 36,000 12,000", "get 6 2 2", "PUT 36,000 0.500 130", "rows 3 1 75", "filled -12 ms 283 ms",
		"samples avg p0.1 p1 p50 p99 p99.9 min max", "until durable 9 4.50 ms 1.25 µs 2 ms 3 ms 40 ms 50 ms 1 µs 60 ms",
	} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in\n%s", want, out)
		}
	}
}

func TestTheAnswerFitsAScreenAndBillsNoFolder(t *testing.T) {
	r := sample("balanced", 12000)
	for free, want := range map[bool]string{false: "$0.200 a million", true: "Bill     none"} {
		r.Free = free
		var out strings.Builder
		err := Print(&out, r)
		if err != nil || strings.Count(out.String(), "\n") > 12 || !strings.Contains(out.String(), want) {
			t.Errorf("want %q in a few lines, got %v and\n%s", want, err, &out)
		}
	}
}

func TestOnlyAWholeAndAuditedRunPasses(t *testing.T) {
	for i, c := range []struct {
		spoil func(*result.Run)
		want  verdict
	}{
		{func(r *result.Run) { r.Wrong, r.Partial = 1, true }, failed},
		{func(r *result.Run) { r.Audit.Wrong = 1 }, failed},
		{func(r *result.Run) { r.Error = "the store is gone" }, failed},
		{func(r *result.Run) { r.Partial = true }, partial},
		{func(r *result.Run) { r.Audit.Done = false }, unaudited},
	} {
		r := sample("w", 1)
		c.spoil(r)
		if !strings.Contains(printed(t, r), "w: "+string(c.want)) {
			t.Errorf("case %d is not shown as %s", i, c.want)
		}
	}
}

func TestTextCannotSteerATerminal(t *testing.T) {
	if out := printed(t, withText(sample("\x1b[2J", 1), "\x1b]0;title\a\u009b")); strings.ContainsAny(out, "\x1b\a\u009b") {
		t.Errorf("control characters in %q", out)
	}
}

func TestTextStaysTextInASpreadsheetAndNumbersStayNumbers(t *testing.T) {
	out := t.TempDir()
	dirs := []string{folder(t, "=run", withText(sample("=w", 1), "\t=1+1")), folder(t, "=run", sample("balanced", 1))}
	if _, err := Rebuild(out, dirs...); err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile(filepath.Join(out, "report.csv"))
	records, err := csv.NewReader(strings.NewReader(string(data))).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, cell := range slices.Concat(records...) {
		if strings.HasPrefix(strings.TrimSpace(cell), "=") {
			t.Errorf("%q is a formula", cell)
		}
	}
	if want := "'=run (2),balanced,Stages,filled,p99 ms,-12\n"; !strings.Contains(string(data), want) {
		t.Errorf("no %q", want)
	}
}

func TestBareAndExtremeResultsStillMakeAPage(t *testing.T) {
	extreme := sample("extreme", 1)
	extreme.Tables[1].Rows[0].Values = []float64{1.7e308, -1.7e308}
	extreme.Series.Measured[0].At, extreme.Series.Measured[1].Length = 1.7e308, 1e-320
	bare := &result.Run{Workload: "bare", Partial: true}
	bare.SummarizeSeries()
	if _, err := Rebuild(t.TempDir(), folder(t, "run", extreme, bare)); err != nil {
		t.Error(err)
	}
}

func TestALongChartKeepsItsOneStall(t *testing.T) {
	points := make([]point, 36000)
	for i := range points {
		points[i] = point{float64(i), 100}
	}
	points[12345].y = 0
	if kept := thin(points); len(kept) > chartWidth || !slices.Contains(kept, points[12345]) {
		t.Errorf("kept %d points: %v", len(kept), kept)
	}
}

func TestCompareFailsOnlyBeyondItsThreshold(t *testing.T) {
	a := folder(t, "a", sample("balanced", 1000), sample("idle", 0))
	for _, c := range []struct {
		change    func(*result.Run)
		threshold float64
		shows     string
		fails     bool
	}{
		{func(r *result.Run) { r.PerSecond, r.DollarsPerMonth = 2000, 99 }, 0.1, "2.00", false},
		{func(r *result.Run) { r.PerSecond = 910 }, 0.1, "0.91", false},
		{func(r *result.Run) { r.PerSecond = 890 }, 0.1, "0.89", true},
		{func(r *result.Run) { r.PerSecond = 100 }, 0, "0.10", false},
		{func(r *result.Run) { r.Ops["get"] = result.Op{Latency: result.Latency{P99Ms: 48}} }, 0.1, "1.20", true},
		{func(r *result.Run) { r.DollarsPerMillion = 0.3 }, 0.1, "1.50", true},
		{func(r *result.Run) { r.Wrong = 1 }, 0.1, "B failed", true},
		{func(r *result.Run) { r.Config = []result.Setting{{Name: "clients", Value: "8"}} }, 0.1, `clients is "" in A and "8" in B`, false},
	} {
		r := sample("balanced", 1000)
		c.change(r)
		var out strings.Builder
		err := Compare(&out, a, folder(t, "b", r), c.threshold)
		if errors.Is(err, errRegression) != c.fails || (err != nil) != c.fails ||
			!strings.Contains(out.String(), c.shows) || !strings.Contains(out.String(), "idle is only in A") {
			t.Errorf("%s: got %v after\n%s", c.shows, err, &out)
		}
	}
	if err := Compare(&strings.Builder{}, a, folder(t, "b", sample("other", 1)), 0.1); err == nil {
		t.Error("nothing in common passed")
	}
}
