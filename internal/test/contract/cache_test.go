package contract

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
)

// cacheFile is the path of a file of the first cache in dir.
func cacheFile(dir, name string) string { return filepath.Join(dir, "slatekv-cache-0", name) }

func (w *world) newCache(o cache.Options) *cache.Cache {
	w.Helper()
	o.Logger = quiet
	c, err := cache.New(o)
	w.ok(err)
	w.Cleanup(func() { w.ok(c.Close()) })
	return c
}

func TestDamagedDiskCacheIsRefetchedOnce(t *testing.T) {
	lengthy(t)
	const page = 64 << 10
	edit := func(file string, change func(b []byte) []byte) func(*world, string) {
		return func(w *world, dir string) {
			b, err := os.ReadFile(cacheFile(dir, file))
			w.ok(err)
			w.ok(os.WriteFile(cacheFile(dir, file), change(b), 0o600))
		}
	}
	swap := func(at, size int) func([]byte) []byte {
		return func(b []byte) []byte {
			return slices.Concat(b[:at], b[at+size:at+2*size], b[at:at+size], b[at+2*size:])
		}
	}
	harms := map[string]func(w *world, dir string){
		"data cut short":  edit("data", func(b []byte) []byte { return b[:len(b)/2] }),
		"data zeroed":     edit("data", func(b []byte) []byte { clear(b[100 : 3*page]); return b }),
		"pages swapped":   edit("data", swap(0, page)),
		"blocks swapped":  edit("data", swap(0, 4096)),
		"index cut short": edit("index", func(b []byte) []byte { return b[:len(b)/2+1] }),
		"index of noise":  edit("index", func(b []byte) []byte { return []byte(noise("index", len(b))) }),
		"records swapped": edit("index", swap(32, 32)),
		"folder removed":  func(w *world, dir string) { w.ok(os.RemoveAll(dir)) },
	}
	for when, running := range map[string]bool{"between runs": false, "while reading": true} {
		t.Run(when, func(t *testing.T) {
			variants(t, harms, func(w *world, harm func(*world, string)) {
				o := db.Options{MemtableSize: 512 << 10, NoUpkeep: true, CacheRAM: 1, CacheDir: w.TempDir()}
				d, want := w.open(o), numbered(1000, "v", 400)
				w.ok(failure(d.Ingest(w.ctx, want.sorted())))
				w.holds(d, want)
				if !running {
					d.kill()
				}
				harm(w, o.CacheDir)
				if !running {
					d = w.open(o)
				}
				w.holds(d, want)
				fetched := d.count(gets(tables))
				w.holds(d, want)
				w.expect(fetched() == 0, "%d more fetches after the repair", fetched())
			})
		})
	}
}

func TestDiskCacheThatCannotBeUsedFailsNoCall(t *testing.T) {
	story(t, func(w *world) {
		o := tiny
		o.CacheDir = w.TempDir()
		w.ok(os.MkdirAll(cacheFile(o.CacheDir, "data"), 0o700)) // where a file should be
		d, want := w.open(o), numbered(300, "v", 400)
		d.load(want)
		w.holds(d.reopen(), want)
	})
}

func TestDatabasesThatShareACacheDoNotMix(t *testing.T) {
	story(t, func(w *world) {
		dir, other := w.TempDir(), w.elsewhere()
		shared := w.newCache(cache.Options{Dir: dir})
		fill := func(w *world, c *cache.Cache, value string) (*writer, func()) {
			d := w.open(db.Options{Cache: c})
			d.load(rows{"k": value})
			r := w.follow(db.Options{Cache: c})
			return d, func() {
				for range 3 {
					w.holds(d, rows{"k": value})
					w.holds(r, rows{"k": value})
				}
			}
		}
		x, checkX := fill(w, shared, "x")
		y, checkY := fill(other, shared, "y")
		checkX()
		checkY()
		x.close()
		fetched, hits := y.count(gets(tables)), shared.Stats().Rows.Hits
		checkY()
		w.expect(fetched() == 0 && shared.Stats().Rows.Hits > hits, "closing one database stopped the other's caching")

		// A copy of a database shares even its ID, and the names of its next tables.
		_, checkCopy := fill(w.copied(w.contents()), shared, "c")
		x, checkX = fill(w, shared, "d")
		checkCopy()
		checkX()

		x.close()
		w.ok(shared.Close())
		w.remove(w.objects(anything)...)
		z := w.open(defaults)
		z.load(rows{"k": "z"})
		w.holds(w.follow(db.Options{CacheDir: dir}), rows{"k": "z"})
	})
}

func TestSmallDatabaseIsCachedOnceAndSurvivesARestart(t *testing.T) {
	story(t, func(w *world) {
		w.url += "/a-prefix-that-is-long/and-has/many/parts/0123456789/0123456789/0123456789/0123456789"
		d, want := w.open(defaults), numbered(scaled(2500), "v", 4000)
		w.ok(failure(d.Ingest(w.ctx, want.sorted())))
		o := db.Options{CacheDir: w.TempDir()}
		for run := range 2 {
			r := w.follow(o)
			fetched := r.count(gets(tables))
			w.ok(r.Preload(w.ctx, all))
			w.holds(r, want)
			w.expect(run == 0 || fetched() == 0, "%d fetches after a restart", fetched())
			w.ok(r.Close(w.ctx))
			info, err := os.Stat(cacheFile(o.CacheDir, "data"))
			w.ok(err)
			w.expect(info.Size() <= w.stored(tables)*11/10, "%d bytes are cached for %d stored", info.Size(), w.stored(tables))
		}
	})
}
