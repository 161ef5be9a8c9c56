//go:build unix

package main

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

func TestManyShortLivedWritersLeaveNoPile(t *testing.T) {
	t.Parallel()
	dir, puts := t.TempDir(), 200
	if testing.Short() {
		puts = 40
	}
	config := configFile(t, noHistory)
	for i := range puts {
		p := start(t, "put", dir, strconv.Itoa(i), "v", config)
		p.finish()
		if p.stderr.String() != "" {
			t.Fatalf("put %d complains: %s", i, &p.stderr)
		}
	}
	run(t, "compact", dir)
	run(t, "gc", dir)
	if files := stored(dir, ""); len(files) > 12 {
		t.Errorf("%d files remain: %q", len(files), files)
	}
	for _, slot := range stored(dir, "wal") {
		if err := os.Remove(filepath.Join(dir, slot)); err != nil {
			t.Fatal(err)
		}
	}
	if got := strings.Count(run(t, "scan", dir), "\n"); got != puts {
		t.Errorf("without the WAL there are %d rows of %d", got, puts)
	}
}

func diskUsage(t *testing.T, dir string) (bytes int64) {
	for _, name := range stored(dir, "") {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		bytes += info.Size()
	}
	return bytes
}

func TestLeftoversOfKilledCompactionsAreCollected(t *testing.T) {
	t.Parallel()
	const total = 50_000
	dir, twin, config := t.TempDir(), t.TempDir(), configFile(t, noHistory+smallTables)
	for i := range 3 {
		load(t, dir, numberedRows(i, total, 3), config)
	}
	if err := os.CopyFS(twin, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	for range 3 {
		before, p := stored(dir, "tables"), start(t, "compact", dir, "--full", config)
		eventually(t, "compact has written a table", func() bool { return !slices.Equal(before, stored(dir, "tables")) })
		p.kill()
	}
	for _, url := range []string{dir, twin} {
		run(t, "compact", url, "--full", config)
		eventually(t, "the dead pins are gone", func() bool { return run(t, "gc", url) != "" && len(stored(url, "pins")) == 0 })
		run(t, "gc", url)
	}
	expectRows(t, dir, numberedRows(0, total, 1))
	info, err := db.Describe(t.Context(), dir, nil)
	if tables := stored(dir, "tables"); err != nil || len(tables) != info.Tables {
		t.Errorf("%d tables are in use (%v), but the folder has %q", info.Tables, err, tables)
	}
	if got, want := diskUsage(t, dir), diskUsage(t, twin); got > want+want/50 {
		t.Errorf("it takes %d bytes, and a twin that was never killed %d: %q", got, want, stored(dir, ""))
	}
}

func TestAKilledCloneIsNeverHalfServed(t *testing.T) {
	t.Parallel()
	parent, values := t.TempDir(), map[string]string{"first": "1", "second": "2"}
	for _, name := range []string{"first", "second"} {
		run(t, "put", parent, "k", values[name])
		run(t, "checkpoint", "create", parent, name)
	}
	random := rand.New(rand.NewPCG(1, 1))
	for range 6 {
		clone := t.TempDir()
		p := start(t, "clone", parent, clone, "--checkpoint", "first")
		eventually(t, "the clone has begun", func() bool { return len(stored(clone, "")) > 0 })
		time.Sleep(time.Duration(random.IntN(12_000)) * time.Microsecond)
		p.kill()

		want := ""
		if get := start(t, "get", clone, "k"); get.wait() != 2 {
			get.expect(0)
			want = values["first"]
		}
		for _, name := range []string{"second", "first"} {
			if retry := start(t, "clone", parent, clone, "--checkpoint", name); retry.wait() == 0 {
				if want != "" && want != values[name] {
					t.Fatalf("a finished clone was replaced by one of %s", name)
				}
				want = values[name]
			} else {
				retry.expect(2)
			}
		}
		if got := run(t, "get", clone, "k"); got != want {
			t.Fatalf("the clone has %q, want %q", got, want)
		}
		run(t, "put", clone, "k", "3")
	}

	live := t.TempDir()
	writer := importing(t, live)
	start(t, "clone", parent, live).expect(2)
	writer.send(numberedRows(10, 20, 1)).finish()
	expectRows(t, live, numberedRows(0, 20, 1))
}

func TestCompactionsBesideASlowImportLoseNothing(t *testing.T) {
	t.Parallel()
	const stripes, total = 16, 16_000
	dir, config := t.TempDir(), configFile(t, smallTables)
	writer := importing(t, dir, config)
	var upkeep []*process
	for i := range stripes {
		writer.send(numberedRows(i, total, stripes))
		if i == stripes/2 {
			eventually(t, "there are tables", func() bool { return len(stored(dir, "tables")) > 1 })
			upkeep = append(upkeep, start(t, "compact", dir, "--full", config), start(t, "compact", dir, config))
		}
		time.Sleep(20 * time.Millisecond)
	}
	for _, p := range upkeep {
		p.finish()
	}
	run(t, "gc", dir)
	writer.finish()
	expectRows(t, dir, numberedRows(0, total, 1))
}

// ownAdder is a merge operator that the command does not have.
type ownAdder struct{ db.MergeOperator }

func (ownAdder) Name() string { return "own-adder" }

func TestAMergeOperatorThatIsMissingIsRefused(t *testing.T) {
	t.Parallel()
	own, builtIn, ctx := t.TempDir(), t.TempDir(), t.Context()
	for dir, operator := range map[string]db.MergeOperator{own: ownAdder{db.Int64Add()}, builtIn: db.Int64Add()} {
		d, err := db.Open(ctx, dir, &db.Options{MergeOperator: operator, NoUpkeep: true})
		if err != nil {
			t.Fatal(err)
		}
		for range 3 {
			err = errors.Join(err, d.Merge(ctx, []byte("n"), db.EncodeInt64(1)), d.Flush(ctx))
		}
		if err := errors.Join(err, d.Close(ctx)); err != nil {
			t.Fatal(err)
		}
	}
	start(t, "compactor", own).expect(2, "merge operator", "own-adder")
	start(t, "compact", own, "--full").expect(2, "merge operator", "own-adder")
	start(t, "get", own, "n").expect(2, "invalid", "merge operator")
	start(t, "export", own).expect(2, "invalid", "merge operator")
	run(t, "gc", own)
	r, err := db.OpenReader(ctx, own, &db.Options{MergeOperator: ownAdder{db.Int64Add()}})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close(ctx)
	if got, err := r.Get(ctx, []byte("n")); !slices.Equal(got, db.EncodeInt64(3)) {
		t.Errorf("with the operator back, n is %x: %v", got, err)
	}

	run(t, "compact", builtIn, "--full")
	if got := run(t, "get", builtIn, "--hex", "6e"); got != "0000000000000003" {
		t.Errorf("with a built-in operator, n is %s", got)
	}
}
