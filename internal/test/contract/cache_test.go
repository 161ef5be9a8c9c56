package contract

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// cacheFile is the path of a file of the first cache in dir.
func cacheFile(dir, name string) string { return filepath.Join(dir, "slatekv-cache-0", name) }

func newCache(w *World, o cache.Options) *cache.Cache {
	w.Helper()
	o.Logger = Quiet
	c, err := cache.New(o)
	w.OK(err)
	w.Cleanup(func() { w.OK(c.Close()) })
	return c
}

func TestDamagedDiskCacheIsRefetchedOnce(t *testing.T) {
	Lengthy(t)
	const page = 64 << 10
	edit := func(file string, change func(b []byte) []byte) func(*World, string) {
		return func(w *World, dir string) {
			b, err := os.ReadFile(cacheFile(dir, file))
			w.OK(err)
			w.OK(os.WriteFile(cacheFile(dir, file), change(b), 0o600))
		}
	}
	swap := func(at, size int) func([]byte) []byte {
		return func(b []byte) []byte {
			return slices.Concat(b[:at], b[at+size:at+2*size], b[at:at+size], b[at+2*size:])
		}
	}
	harms := map[string]func(w *World, dir string){
		"data cut short":  edit("data", func(b []byte) []byte { return b[:len(b)/2] }),
		"data zeroed":     edit("data", func(b []byte) []byte { clear(b[100 : 3*page]); return b }),
		"pages swapped":   edit("data", swap(0, page)),
		"blocks swapped":  edit("data", swap(0, 4096)),
		"index cut short": edit("index", func(b []byte) []byte { return b[:len(b)/2+1] }),
		"index of noise":  edit("index", func(b []byte) []byte { return []byte(Noise("index", len(b))) }),
		"records swapped": edit("index", swap(32, 32)),
		"folder removed":  func(w *World, dir string) { w.OK(os.RemoveAll(dir)) },
	}
	for when, running := range map[string]bool{"between runs": false, "while reading": true} {
		t.Run(when, func(t *testing.T) {
			Variants(t, harms, func(w *World, harm func(*World, string)) {
				o := db.Options{MemtableSize: 512 << 10, NoUpkeep: true, CacheRAM: 1, CacheDir: w.TempDir()}
				d, want := w.Open(o), Numbered(1000, "v", 400)
				w.OK(Failure(d.Ingest(w.Ctx, want.Sorted())))
				w.Holds(d, want)
				if !running {
					d.Kill()
				}
				harm(w, o.CacheDir)
				if !running {
					d = w.Open(o)
				}
				w.Holds(d, want)
				fetched := d.Link.Count(Gets(Tables))
				w.Holds(d, want)
				w.Expect(fetched() == 0, "%d more fetches after the repair", fetched())
			})
		})
	}
}

func TestDiskCacheThatCannotBeUsedFailsNoCall(t *testing.T) {
	Story(t, func(w *World) {
		o := tiny
		o.CacheDir = w.TempDir()
		w.OK(os.MkdirAll(cacheFile(o.CacheDir, "data"), 0o700)) // where a file should be
		d, want := w.Open(o), Numbered(300, "v", 400)
		d.MustLoad(want)
		w.Holds(d.Reopen(), want)
	})
}

func TestDatabasesThatShareACacheDoNotMix(t *testing.T) {
	Story(t, func(w *World) {
		dir, other := w.TempDir(), w.Elsewhere()
		shared := newCache(w, cache.Options{Dir: dir})
		fill := func(w *World, c *cache.Cache, value string) (*Writer, func()) {
			d := w.Open(db.Options{Cache: c})
			d.MustLoad(Rows{"k": value})
			r := w.Follow(db.Options{Cache: c})
			return d, func() {
				for range 3 {
					w.Holds(d, Rows{"k": value})
					w.Holds(r, Rows{"k": value})
				}
			}
		}
		x, checkX := fill(w, shared, "x")
		y, checkY := fill(other, shared, "y")
		checkX()
		checkY()
		x.MustClose()
		fetched, hits := y.Link.Count(Gets(Tables)), shared.Stats().Rows.Hits
		checkY()
		w.Expect(fetched() == 0 && shared.Stats().Rows.Hits > hits, "closing one database stopped the other's caching")

		// A copy of a database shares even its ID, and the names of its next tables.
		_, checkCopy := fill(w.Copied(w.Contents()), shared, "c")
		x, checkX = fill(w, shared, "d")
		checkCopy()
		checkX()

		x.MustClose()
		w.OK(shared.Close())
		w.Remove(w.Objects(Anything)...)
		z := w.Open(defaults)
		z.MustLoad(Rows{"k": "z"})
		w.Holds(w.Follow(db.Options{CacheDir: dir}), Rows{"k": "z"})
	})
}

func TestSmallDatabaseIsCachedOnceAndSurvivesARestart(t *testing.T) {
	Story(t, func(w *World) {
		w.URL += "/a-prefix-that-is-long/and-has/many/parts/0123456789/0123456789/0123456789/0123456789"
		d, want := w.Open(defaults), Numbered(Scaled(2500), "v", 4000)
		w.OK(Failure(d.Ingest(w.Ctx, want.Sorted())))
		o := db.Options{CacheDir: w.TempDir()}
		for run := range 2 {
			r := w.Follow(o)
			fetched := r.Link.Count(Gets(Tables))
			w.OK(r.Preload(w.Ctx, all))
			w.Holds(r, want)
			w.Expect(run == 0 || fetched() == 0, "%d fetches after a restart", fetched())
			w.OK(r.Close(w.Ctx))
			info, err := os.Stat(cacheFile(o.CacheDir, "data"))
			w.OK(err)
			w.Expect(info.Size() <= w.Stored(Tables)*11/10, "%d bytes are cached for %d stored", info.Size(), w.Stored(Tables))
		}
	})
}
