package result

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestTheNamesThatScriptsRelyOnAreKept(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "balanced.json", `{"workload": "balanced", "wrong": 1, "peak_rss_bytes": 2, "dollars_per_month": 3,
		"ops": {"get": {"total": 4, "per_second": 5, "p50_ms": 6, "p99_ms": 7}}, "store": {"GET": {"total": 8, "per_second": 9}}}`)
	want := &Run{
		Workload: "balanced", Wrong: 1, PeakRSSBytes: 2, DollarsPerMonth: 3,
		Ops:   map[string]Op{"get": {Flow: Flow{Total: 4, PerSecond: 5}, Latency: Latency{P50Ms: 6, P99Ms: 7}}},
		Store: map[string]Method{"GET": {Flow: Flow{Total: 8, PerSecond: 9}}},
	}
	if got, err := Load(dir); err != nil || !reflect.DeepEqual(got, []*Run{want}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAFolderLoadsInTheOrderThatItRanAndWithoutOtherFiles(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	want := []*Run{{Workload: "z", Started: time.Unix(1, 0).UTC()}, {Workload: "a", Started: time.Unix(2, 0).UTC()}}
	for _, r := range want {
		if err := r.Save(dir); err != nil {
			t.Fatal(err)
		}
	}
	write(t, dir, "package.json", `{"name": "something else"}`)
	write(t, dir, "report.csv", "a,b")
	if got, err := Load(dir); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestABadFileIsNamed(t *testing.T) {
	for _, content := range []string{
		``, `{"workload": "cut`, `{"workload": "x", "wrong": "no"}`,
		`{"workload": "x", "tables": [{"columns": ["a"], "rows": [{"values": [1, 2]}]}]}`,
	} {
		dir := t.TempDir()
		write(t, dir, "bad.json", content)
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), "bad.json") {
			t.Errorf("%s: got %v", content, err)
		}
	}
	if _, err := Load(t.TempDir()); err == nil {
		t.Error("an empty folder loaded")
	}
	if err := (&Run{Workload: "../up"}).Save(t.TempDir()); err == nil {
		t.Error("a result was saved outside its folder")
	}
}

func TestSummariesCoverTheMeasuredSecondsAlone(t *testing.T) {
	r := Run{Ops: map[string]Op{"get": {}}, Store: map[string]Method{"PUT": {}}}
	r.Series.Warmup = []Second{{Length: 1, Ops: map[string]Tick{"get": {Count: 1e9}}}}
	for n := int64(1000); n > 0; n-- {
		r.Series.Measured = append(r.Series.Measured, Second{
			Length: 2, Ops: map[string]Tick{"get": {Count: 2 * n}}, Store: map[string]Tick{"PUT": {Bytes: 2 * n}},
			Usage: Usage{RSSBytes: float64(n)},
		})
	}
	r.SummarizeSeries()
	want := Summary{Avg: 500.5, Min: 1, P01: 1, P1: 10, P50: 500, P99: 990, P999: 999, Max: 1000}
	for _, got := range []Summary{r.Ops["get"].Rate, r.Store["PUT"].ByteRate, r.Resources["process_rss_bytes"]} {
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
