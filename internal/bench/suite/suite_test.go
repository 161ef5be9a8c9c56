package suite

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/workload"
	"github.com/slatekv/slatekv/internal/test/testserver"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/s3"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tiny(store string) Config {
	return Config{
		Config:   workload.Config{Shape: dataset.Shape{Records: 2000, KeySize: 20, ValueSize: 400}, Clients: 4},
		Accounts: 1000, Batch: 1000, Store: store, Warmup: 10 * time.Millisecond, Duration: 50 * time.Millisecond,
		Options: db.Options{CacheRAM: 16 << 20, CacheDisk: 64 << 20},
	}
}

// A listener is a log that acts on each line.
type listener func(line string)

func (l listener) Write(line []byte) (int, error) {
	l(string(line))
	return len(line), nil
}

func runOne(ctx context.Context, t *testing.T, c Config, w Workload, log io.Writer) (*result.Run, error) {
	t.Helper()
	must(t, c.Check([]Workload{w}))
	s, err := Open(ctx, c, log)
	must(t, err)
	run, err := s.Run(ctx, w)
	must(t, s.Close(ctx))
	return run, err
}

func named(t *testing.T, name string) Workload {
	t.Helper()
	chosen, err := Select([]string{name}, false)
	must(t, err)
	return chosen[0]
}

// contents lists a folder's files and folders, or a bucket's objects.
func contents(t *testing.T, url string) (names []string) {
	t.Helper()
	if filepath.IsAbs(url) {
		must(t, filepath.WalkDir(url, func(path string, _ fs.DirEntry, err error) error {
			names = append(names, path)
			return err
		}))
		return names[1:]
	}
	store, err := objstore.Open(t.Context(), url)
	must(t, err)
	defer store.Close()
	for object, err := range objstore.NewClient(store, objstore.ClientOptions{}).ListAll(t.Context(), "") {
		must(t, err)
		names = append(names, object.Name)
	}
	return names
}

// leavesNoLitter returns a check that the store and the temporary folder are empty.
func leavesNoLitter(t *testing.T, store string) (check func()) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	return func() {
		t.Helper()
		if left := append(contents(t, store), contents(t, temp)...); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
	}
}

func TestEveryWorkloadPassesAndLeavesNothing(t *testing.T) {
	for name, newStore := range map[string]func(testing.TB) string{"folder": testing.TB.TempDir, "MinIO": testserver.MinIO} {
		t.Run(name, func(t *testing.T) {
			c, results := tiny(newStore(t)), t.TempDir()
			c.Options.MaxPutsPerSecond = 1000
			defer leavesNoLitter(t, c.Store)()
			s, err := Open(t.Context(), c, io.Discard)
			must(t, err)
			for _, w := range slices.DeleteFunc(Catalog(), func(w Workload) bool { return w.apart }) {
				s.config.Rate = 0
				if w.Name == "transfers" || w.Name == "order-pipeline" {
					s.config.Rate = 5000 // their own loads take most of a minute
				}
				run, err := s.Run(t.Context(), w)
				must(t, err)
				if run.Failed() || run.Partial || !run.Audit.Done || run.Audit.Checked == 0 || (run.PerSecond == 0) != (w.Name == "idle") {
					t.Errorf("%s: %v a second, audit %+v", w.Name, run.PerSecond, run.Audit)
				}
				must(t, run.Save(results))
			}
			must(t, s.Close(t.Context()))
		})
	}
}

func TestUsersDatabaseAtTheSameURLIsLeftAlone(t *testing.T) {
	ctx, c := t.Context(), tiny(t.TempDir())
	d, err := db.Open(ctx, c.Store, nil)
	must(t, err)
	must(t, d.Put(ctx, []byte("mine"), []byte("kept")))
	_, err = runOne(ctx, t, c, named(t, "balanced"), io.Discard)
	must(t, err)
	must(t, d.Sync(ctx))
	must(t, d.Close(ctx))

	r, err := db.OpenReader(ctx, c.Store, nil)
	must(t, err)
	defer r.Close(ctx)
	var rows []string
	for row, err := range r.Scan(ctx, db.Range{}, nil) {
		must(t, err)
		rows = append(rows, string(row.Key)+"="+string(row.Value))
	}
	if !slices.Equal(rows, []string{"mine=kept"}) {
		t.Errorf("the database holds %.40q", rows)
	}
}

func TestInterruptionLeavesAPartialResultAndNoLitter(t *testing.T) {
	for _, c := range []struct{ workload, at string }{
		{"balanced", "loading"}, {"balanced", "warming up"}, {"balanced", "measuring"}, {"balanced", "reopening"},
		{"ledger-deposit", "measuring"}, {"transfers", "measuring"}, {"order-pipeline", "measuring"},
	} {
		t.Run(c.workload+" "+c.at, func(t *testing.T) {
			config := tiny(t.TempDir())
			config.Options.WALStore = t.TempDir()
			defer leavesNoLitter(t, config.Store)()
			defer leavesNoLitter(t, config.Options.WALStore)()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if c.at == "measuring" {
				config.Duration = time.Hour
			}
			run, err := runOne(ctx, t, config, named(t, c.workload), listener(func(line string) {
				if strings.Contains(line, ": measuring") && c.at == "measuring" {
					time.AfterFunc(100*time.Millisecond, cancel)
				} else if strings.HasPrefix(strings.TrimPrefix(line, c.workload+": "), c.at) {
					cancel()
				}
			}))
			if !errors.Is(err, ErrInterrupted) || (run == nil) != (c.at == "loading") {
				t.Fatalf("got a result: %v, and %v", run != nil, err)
			}
			if run != nil && (!run.Partial || run.Failed() || run.Audit.Done || c.at == "measuring" && len(run.Series.Measured) == 0) {
				t.Errorf("got %+v", run)
			}
		})
	}
}

func TestKeptDataSetIsLoadedOnceAndNeverChanged(t *testing.T) {
	c, loads := tiny(t.TempDir()), 0
	c.Keep = true
	count := listener(func(line string) { loads += strings.Count(line, "loaded in") })
	_, err := runOne(t.Context(), t, c, named(t, "update-heavy"), count)
	must(t, err)
	kept := contents(t, c.Store)
	// This audit fails if any row has a version that the last run wrote.
	_, err = runOne(t.Context(), t, c, named(t, "idle"), count)
	must(t, err)
	if now := contents(t, c.Store); loads != 1 || !slices.Equal(now, kept) {
		t.Errorf("after %d loads, the store went from %q to %q", loads, kept, now)
	}
	if top, _ := os.ReadDir(c.Store); len(top) != 1 || top[0].Name() != "slatebench-rows2000-key20-value400-zeros0" {
		t.Errorf("the store holds %v", top)
	}
}

func TestKeepRefusesAPointerThatItDidNotWrite(t *testing.T) {
	c := tiny(t.TempDir())
	c.Keep = true
	home := filepath.Join(c.Store, "slatebench-"+c.Shape.Name())
	must(t, os.Mkdir(home, 0o700))
	must(t, os.WriteFile(filepath.Join(home, pointerName), []byte(pointerPrefix+"../../mine"), 0o600))
	if _, err := runOne(t.Context(), t, c, named(t, "idle"), io.Discard); err == nil || !strings.Contains(err.Error(), "did not write") {
		t.Errorf("got %v", err)
	}
}

// lastWins is a merge operator that forgets all but the latest deposit.
type lastWins struct{}

func (lastWins) Name() string { return "last-wins" }
func (lastWins) Merge(dst, _ []byte, parts [][]byte) ([]byte, error) {
	return append(dst, parts[len(parts)-1]...), nil
}

func TestWrongAnswerFailsTheRun(t *testing.T) {
	c, w := tiny(""), named(t, "ledger-deposit")
	w.operator = func(context.Context) (db.MergeOperator, error) { return lastWins{}, nil }
	run, err := runOne(t.Context(), t, c, w, io.Discard)
	if !errors.Is(err, harness.ErrWrong) || run.Wrong == 0 || !run.Failed() {
		t.Errorf("got %d wrong, and %v", run.Wrong, err)
	}
}

func TestRequestsAreCountedAsTheServerSeesThem(t *testing.T) {
	var measuring atomic.Bool
	var gets atomic.Int64
	s3 := testserver.NewS3Handler()
	c := tiny(testserver.ServeS3(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if measuring.Load() && r.Method == http.MethodGet && gets.Add(1)%10 == 0 {
			testserver.S3Error(w, http.StatusServiceUnavailable, "SlowDown")
			return
		}
		s3.ServeHTTP(w, r)
	})))
	c.Shape.Records, c.Clients, c.Duration = 20_000, 16, 500*time.Millisecond
	c.Options = db.Options{CacheRAM: 1 << 20}
	run, err := runOne(t.Context(), t, c, named(t, "point-read-uniform"), listener(func(line string) {
		if strings.Contains(line, ": measur") {
			measuring.Store(!strings.HasSuffix(line, "over\n"))
		}
	}))
	must(t, err)
	// A hedge that lost may have been counted, and cancelled before it was sent.
	got, seen := run.Store["GET"], float64(gets.Load())
	if seen < 20 || math.Abs(float64(got.Total)-seen) > seen*0.05 {
		t.Errorf("counted %d GETs; the server saw %v", got.Total, seen)
	}
	if want := got.PerSecond * 30 * 86400 * 0.0004 / 1000; math.Abs(got.DollarsPerMonth/want-1) > 1e-6 {
		t.Errorf("%v dollars a month, want %v", got.DollarsPerMonth, want)
	}
}
