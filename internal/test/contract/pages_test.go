package contract

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// pagedDatabase returns a writer whose manifest has pages, and its rows.
func pagedDatabase(w *World, o db.Options) (*Writer, Rows) {
	UsePages(w, w.URL, 16)
	d, want := w.Open(o), Numbered(2000, "v", 100)
	d.MustLoad(want)
	d.MustCompact(full)
	w.Collect()
	w.Expect(len(w.Objects(Pages)) > 2, "the pages are %v", w.Objects(Pages))
	return d, want
}

func TestSmallDatabaseHasNoPages(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(tiny)
		requests := d.Link.Count(func(e storetest.Event) bool { return strings.Contains(e.Name, Pages) })
		d.MustLoad(Numbered(8000, "v", 100))
		d.MustCompact(full)
		w.OK(Failure(d.Checkpoint(w.Ctx, "mark", 0)))
		w.Expect(d.Stats().Tables > 40 && requests() == 0, "%d tables took %d requests for pages", d.Stats().Tables, requests())
	})
}

func TestDamagedPageIsNamed(t *testing.T) {
	Variants(t, damages, func(w *World, harm func(*World, string)) {
		d, _ := pagedDatabase(w, tiny)
		d.MustClose()
		w.Collect()
		page := w.Objects(Pages)[1]
		harm(w, page)
		before, p := w.Objects(Anything), w.Process(tiny)
		for _, err := range []error{Failure(p.TryOpen()), Failure(p.TryFollow()), Failure(p.TryVerify()), Failure(p.TryCollect()), p.CompactAll()} {
			blames(w, err, page)
			w.Expect(!errors.Is(err, objstore.ErrNotExist), "%v could pass for there being no database", err)
		}
		w.SameList(w.Objects(Anything), before...)
	})
}

func TestPageThatIsCollectedWhileItIsReadCostsOneMoreRead(t *testing.T) {
	Story(t, func(w *World) {
		d, want := pagedDatabase(w, tiny)
		old, p := w.Objects(Pages), w.Process(tiny)
		fetch := p.Link.Hold(Gets(Pages))
		var r *Reader
		opened := Start(func() (err error) {
			r, err = p.TryFollow()
			return err
		})
		fetch.Await()
		d.MustCompact(full)
		w.Collect()
		left := w.Objects(Pages)
		w.Expect(slices.ContainsFunc(old, func(page string) bool { return !slices.Contains(left, page) }), "GC has taken no page")
		fetch.Release()
		w.OK(opened())
		w.Holds(r, want)
	})
}

func TestPageOfACommitThatIsUnderWaySurvivesGC(t *testing.T) {
	Story(t, func(w *World) {
		d, want := pagedDatabase(w, tiny)
		d.MustPut("last", "1")
		before, swap := len(w.Objects(Pages)), d.Link.Hold(Puts(Manifest))
		flushed := Start(func() error { return d.Flush(w.Ctx) })
		swap.Await()
		w.Expect(len(w.Objects(Pages)) > before, "the flush has written no page")
		w.Collect()
		swap.Release()
		w.OK(flushed())
		w.Holds(w.Follow(tiny), want.With(Rows{"last": "1"}))
	})
}

func TestCommitThatKeepsFailingLeavesOneSetOfPages(t *testing.T) {
	Story(t, func(w *World) {
		d, _ := pagedDatabase(w, tiny)
		d.MustPut("last", "1")
		before, tries := len(w.Objects(Pages)), d.Link.Count(Puts(Pages))
		d.Link.Refuse(Puts(Manifest), objstore.ErrFull)
		w.Fails(d.Flush(w.Within(10*time.Minute)), errDeadline)
		left := len(w.Objects(Pages)) - before
		w.Expect(tries() > 20 && left <= 3, "%d writes of pages have left %d", tries(), left)
	})
}

func TestPagesHideKeysAndFollowARotation(t *testing.T) {
	Story(t, func(w *World) {
		o := tiny
		d, want := pagedDatabase(w, o)
		d.MustClose()
		o.Keyring = keyring("one")
		d = w.Open(o)
		w.Collect()
		for _, page := range w.Objects(Pages) {
			w.Expect(!strings.Contains(string(w.Read(page)), "k00"), "%s shows keys", page)
		}
		d.MustCompact(full)

		// The checkpoint is made without the key, and outlives the pages that it was made from.
		w.OK(Failure(db.CreateCheckpoint(w.Ctx, w.URL, "mark", 0, w.Keyless())))
		d.MustPut("later", "1")
		d.MustCompact(full)
		w.Collect()
		r, err := db.OpenCheckpoint(w.Ctx, w.URL, "mark", &w.Process(o).Options)
		w.OK(err)
		w.Holds(r, want)
		w.OK(r.Close(w.Ctx))
		w.OK(Failure(w.Process(o).TryVerify()))
	})
}

func TestPagedDatabaseIsClonedBackedUpInspectedAndDestroyed(t *testing.T) {
	Story(t, func(w *World) {
		UsePages(w, w.URL, 4)
		d := w.OpenDB("db")
		w.Flushed(d, "a=1")
		w.Flushed(d, "b=2")
		w.Checkpoint("db", "mark")
		w.OK(db.Clone(w.Ctx, w.URLOf("clone"), w.Source("db", ""), w.Options()))
		for _, pair := range []string{"c=3", "d=4"} {
			w.Flushed(d, pair)
			w.OK(Failure(db.Backup(w.Ctx, w.URLOf("backup"), w.Source("db", ""), w.Admin())))
		}
		w.HoldsAt("clone", "a=1", "b=2")
		w.HoldsAt("backup", "a=1", "b=2", "c=3", "d=4")
		for _, name := range []string{"clone", "backup", "db"} {
			pages := w.Named(name).Objects(Pages)
			w.Expect(len(pages) > 0, "%s has no pages", name)
			for _, object := range []string{Manifest, strings.TrimPrefix(pages[0], name+"/")} {
				w.OK(Failure(db.Inspect(w.Ctx, w.URLOf(name), object, w.Options())))
			}
			w.OK(db.Destroy(w.Ctx, w.URLOf(name), w.Keyless()))
			w.SameList(w.Named(name).Objects(Pages))
		}
		w.Flushed(w.OpenDB("db"), "e=5")
		w.HoldsAt("db", "e=5")
	})
}

// manifestMeter counts the bytes that are written to the manifest and its pages.
type manifestMeter struct {
	objstore.Store
	bytes, commits atomic.Int64
}

func (m *manifestMeter) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	if name == Manifest {
		m.commits.Add(1)
	}
	if name == Manifest || strings.Contains(name, Pages) {
		m.bytes.Add(int64(len(data)))
	}
	return m.Store.Put(ctx, name, data, cond)
}

// expectFlatCommits takes 10n steps. The commits of the last n must be about the size of
// those of the second n, by when the root has filled.
func expectFlatCommits(w *World, n int, step func(i int)) {
	meter := &manifestMeter{Store: w.Store}
	w.Store = meter
	var sizes [10]int64
	for round := range sizes {
		meter.bytes.Store(0)
		meter.commits.Store(0)
		for i := range n {
			step(round*n + i)
		}
		sizes[round] = meter.bytes.Load() / meter.commits.Load()
	}
	w.Logf("bytes for each commit, in rounds of %d steps: %v", n, sizes)
	w.Expect(sizes[9] < 2*sizes[1] && slices.Max(sizes[:]) < 256<<10, "commits grew: %v", sizes)
}

func TestCommitsDoNotGrowWithCheckpoints(t *testing.T) {
	Story(t, func(w *World) {
		UsePages(w, w.URL, 1<<10) // so that fewer steps fill the root
		var d *Writer
		expectFlatCommits(w, 25, func(i int) {
			if i == 0 {
				d = w.Open(defaults)
			}
			d.MustPut(Key(i%7), "v")
			d.MustFlush()
			w.OK(Failure(d.Checkpoint(w.Ctx, fmt.Sprint("mark ", i), 0)))
		})
	})
}

func TestCommitsDoNotGrowWithRetainedWriters(t *testing.T) {
	Story(t, func(w *World) {
		UsePages(w, w.URL, 1<<10)
		expectFlatCommits(w, 40, func(i int) {
			d := w.Open(db.Options{Retention: 24 * time.Hour, MemtableSize: 64 << 10, CacheRAM: 1})
			d.MustPut(Key(i%7), "v")
			d.MustClose()
		})
	})
}

var longKeys = flag.Int("long-keys", 47, "about how many MiB of keys TestCommitsDoNotGrowWithLongKeys writes")

func TestCommitsDoNotGrowWithLongKeys(t *testing.T) {
	Lengthy(t)
	Variants(t, map[string]func(int) string{
		"that differ early": func(i int) string { return Key(i) + Noise(Key(i), 60<<10) },
		"that differ late":  func(i int) string { return strings.Repeat("x", 60<<10) + Key(i) },
	}, func(w *World, key func(int) string) {
		var d *Writer
		want := Rows{}
		expectFlatCommits(w, *longKeys*10/47, func(i int) {
			if i == 0 {
				d = w.Open(db.Options{MemtableSize: 1 << 20, NoCompression: true})
			}
			rows := Rows{}
			for j := range 8 {
				rows[key(8*i+j)] = "v"
			}
			d.MustLoad(rows)
			maps.Copy(want, rows)
		})
		w.Holds(d, want)
		d.MustCompact(full)
		w.Holds(w.Follow(defaults), want)
		w.Verify()
	})
}
