package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
)

// TestMain lets the test binary serve as the command's child processes.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		main()
		return
	}
	m.Run()
}

// wantRows runs the command at a tiny size, and expects two rates for each label.
func wantRows(t *testing.T, labels []string, args ...string) {
	t.Helper()
	dir := t.TempDir()
	var out strings.Builder
	args = append(args, "--dir", dir, "--records", "2000", "--clients", "4", "--warmup", "5ms", "--duration", "50ms")
	if err := run(t.Context(), args, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for _, label := range labels {
		if !regexp.MustCompile(`\| ` + regexp.QuoteMeta(label) + ` +(\| +[1-9][\d,]* ){2}\| +\d+\.\d\d \|`).MatchString(out.String()) {
			t.Errorf("no rates for %s in\n%s", label, &out)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%s was left behind", left[0].Name())
	}
}

func TestEveryWorkloadRunsOnBothSides(t *testing.T) {
	var names []string
	for _, c := range benchmarks {
		names = append(names, c.name)
	}
	wantRows(t, names, names...)
}

func TestABucketIsLeftEmpty(t *testing.T) {
	url := testserver.FakeS3(t)
	wantRows(t, []string{"ordered-load", "balanced", "update-heavy (folder)"}, "--store", url, "--runs", "2", "ordered-load", "balanced", "update-heavy")
	store, err := objstore.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	if page, err := store.List(t.Context(), "", ""); err != nil || len(page.Objects) > 0 {
		t.Errorf("the bucket holds %v (%v)", page.Objects, err)
	}
}

func TestEveryShapeRunsOnBothSidesAndIsProfiled(t *testing.T) {
	profiles := t.TempDir()
	wantRows(t, []string{
		"tiny-values load", "huge-values get", "long-keys scan-10", "uuid-keys scan-10", "json get", "time-ttl scan-10",
		"queue turn", "queue turn-from-start", "reverse scan-1000", "1-client get", "1024-clients load",
	}, "shapes", "--size", "4MiB", "--cpuprofile", profiles)
	if info, err := os.Stat(filepath.Join(profiles, "json.get.prof")); err != nil || info.Size() == 0 {
		t.Errorf("no profile: %v", err)
	}
}

func TestTheRunWithTheMedianRatioIsShown(t *testing.T) {
	var out strings.Builder
	rates := []float64{900, 100, 100, 100, 600, 200}
	b := bench{runs: 3, out: &out}
	b.compare(t.Context(), "work", func(side) ([]measurement, error) {
		rate := rates[0]
		rates = rates[1:]
		return []measurement{{PerSecond: rate}}, nil
	})
	if !regexp.MustCompile(`600 \| +200 \| +3\.00`).MatchString(out.String()) {
		t.Errorf("printed %q", &out)
	}
}

func TestBadArgumentsAreRefusedBeforeAnyWork(t *testing.T) {
	for args, want := range map[string]string{
		"balanced nonsense": `"nonsense"`, "shapes balanced": `"balanced"`, "shapes --store x": "--store",
		"--records 0": "--records", "--clients 0": "--clients", "--duration 0s": "--duration", "--store data": "--dir", "--runs 0": "--runs",
	} {
		var out strings.Builder
		if err := run(t.Context(), strings.Fields(args), &out); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(out.String(), "Ratio") {
			t.Errorf("%s: got %v, after printing %q", args, err, &out)
		}
	}
}

func TestShapesHaveTheRowsThatTheyPromise(t *testing.T) {
	const rows = 5000
	for _, s := range shapes {
		key, previous := s.keys(rows), []byte(nil)
		for row := range dataset.Row(rows) {
			if bytes.Compare(previous, key(row)) >= 0 {
				t.Fatalf("%s: the key of row %d does not ascend", s.name, row)
			}
			previous = append(previous[:0], key(row)...)
		}
	}
	if key := uuidKeys(rows)(rows - 1); !regexp.MustCompile(`^fff[0-9a-f]{5}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`).Match(key) {
		t.Errorf("the last UUID is %s", key)
	}
	if value := jsonValues()(7); !json.Valid(value) {
		t.Errorf("not JSON: %s", value)
	}
}

func TestAWrongOrMissingRowFailsEveryKindOfRead(t *testing.T) {
	for _, side := range []side{ours, peer} {
		err := setup{Side: side, URL: t.TempDir(), Cache: 32 << 20}.with(t.Context(), func(e engine) error {
			ctx, c := t.Context(), newGroup(e, shapes[0], flags{Records: 20, Size: 1 << 20, Clients: 1})
			u := c[0]
			err := c.each(ctx, harness.NewPhase(0), c.order(true), (*user).put)
			_, swapped := u.client.Put(ctx, u.key(5), u.value(6), false)
			for _, row := range []dataset.Row{5, 15} {
				if row == 15 {
					err = errors.Join(err, u.client.delete(ctx, u.key(row)))
				}
				for i, err := range []error{u.get(ctx, row), u.scan(ctx, u.key(row-2), row-2, 4), u.scanBack(ctx, row+2, 4)} {
					if !errors.Is(err, harness.ErrWrong) {
						t.Errorf("%s: read %d of row %d gave %v", side, i, row, err)
					}
				}
			}
			return errors.Join(err, swapped)
		})
		if err != nil {
			t.Error(err)
		}
	}
}
