package cache_test

import (
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/slatekv/slatekv/cache"
)

func folderSize(t *testing.T, dir string) (size int64) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err != nil || path == dir {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		if info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		if !d.IsDir() {
			size += info.Size()
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return size
}

func TestDiskWarmsInExtentsAndSurvivesARestart(t *testing.T) {
	options, tab := cache.Options{Dir: t.TempDir()}, newTable(1, 4*mib+17)
	c := newCache(t, options)
	if gets := tab.readAll(t, tab.open(c), cache.Demand); gets != 9 || tab.fetched.Load() != int64(len(tab.data)) {
		t.Errorf("warming took %d GETs and %d bytes", gets, tab.fetched.Load())
	}
	closeCache(t, c)

	c = newCache(t, options)
	o := tab.open(c)
	if gets := tab.readAll(t, o, cache.Demand); gets != 0 {
		t.Errorf("%d GETs after a restart", gets)
	}
	dst := make([]byte, block)
	if allocs := testing.AllocsPerRun(10, func() { o.TryRead(dst, 65000) }); allocs > 0 {
		t.Errorf("TryRead makes %v allocations", allocs)
	}
	if s := c.Stats().Disk; s.Bytes != int64(len(tab.data)) || s.Hits == 0 || s.Misses != 0 {
		t.Errorf("stats are %+v", s)
	}
	closeCache(t, c)

	options.Disk = 2 * mib
	tab.readAll(t, tab.open(newCache(t, options)), cache.Demand)
	if size := folderSize(t, options.Dir); size > 2*mib || size < mib {
		t.Errorf("with a budget of 2 MiB the folder holds %d bytes", size)
	}
}

func TestFillAndPreloadWarmTheDiskButNoFillAndBypassDoNot(t *testing.T) {
	c := newCache(t, cache.Options{Dir: t.TempDir()})
	tab := newTable(1, 5*mib+1)
	o := tab.open(c)
	tab.read(t, o, 0, cache.NoFill)
	tab.read(t, o, 0, cache.Bypass)
	if size := c.Stats().Disk.Bytes; size != 0 || tab.fetched.Load() != 2*block {
		t.Errorf("%d bytes fetched and %d cached", tab.fetched.Load(), size)
	}
	tab.read(t, o, 3*mib, cache.Demand)
	if err := o.Preload(t.Context()); err != nil {
		t.Fatal(err)
	}
	if gets := tab.readAll(t, o, cache.NoFill); gets != 0 || tab.fetched.Load() != int64(2*block+len(tab.data)) {
		t.Errorf("after Preload: %d GETs, %d bytes fetched in all", gets, tab.fetched.Load())
	}

	tab = newTable(2, mib+1)
	o = tab.open(c)
	o.Fill(tab.data)
	if tab.readAll(t, o, cache.Demand) != 0 || tab.readAll(t, o, cache.Bypass) == 0 {
		t.Error("after Fill, a demand read used the store or a bypass did not")
	}
}

func TestLocalStoresAreNotCachedOnDisk(t *testing.T) {
	c, tab := newCache(t, cache.Options{Dir: t.TempDir()}), newTable(1, mib)
	tab.local = true
	o := tab.open(c)
	o.Fill(tab.data)
	tab.read(t, o, 0, cache.Demand)
	if !o.TryRead(make([]byte, block), 0) || !o.Local() || c.Stats().Disk.Bytes != 0 {
		t.Errorf("stats are %+v", c.Stats())
	}
}

func TestAnObsoleteTableLeavesTheDiskWithItsLastHandle(t *testing.T) {
	options, tab := cache.Options{Dir: t.TempDir()}, newTable(1, mib)
	c := newCache(t, options)
	first, second := tab.open(c), tab.open(c)
	first.Fill(tab.data)
	first.Close(true)
	first.Close(true)
	if gets := tab.readAll(t, second, cache.Demand); gets != 0 {
		t.Errorf("the other handle made %d GETs", gets)
	}
	second.Close(true)
	tab.read(t, second, 0, cache.Demand)
	closeCache(t, c)
	if before, after := c.Stats().Disk.Bytes, newCache(t, options).Stats().Disk.Bytes; before+after != 0 {
		t.Errorf("%d bytes remain, and %d after a restart", before, after)
	}
}

func TestTwoCachesOnOneFolderAreBothWarmAfterARestart(t *testing.T) {
	options := cache.Options{Dir: t.TempDir()}
	stranger := filepath.Join(options.Dir, "data")
	if err := os.WriteFile(stranger, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	tables := []*table{newTable(1, mib), newTable(2, mib)}
	for _, want := range []int64{2, 0} {
		caches := []*cache.Cache{newCache(t, options), newCache(t, options)}
		for i, c := range caches {
			if gets := tables[i].readAll(t, tables[i].open(c), cache.Demand); gets != want {
				t.Errorf("cache %d made %d GETs, want %d", i, gets, want)
			}
			closeCache(t, c)
		}
	}
	if b, _ := os.ReadFile(stranger); string(b) != "mine" {
		t.Errorf("another's file now holds %q", b)
	}
}

func TestDamageIsRepairedOnceAndNeverReachesTheCaller(t *testing.T) {
	damages := map[string]func(index, data string) error{
		"short data":  func(_, data string) error { return os.Truncate(data, mib/2+5) },
		"short index": func(index, _ string) error { return os.Truncate(index, 200) },
		"zeroed data": func(_, data string) error { return os.WriteFile(data, make([]byte, 2*mib), 0o600) },
		"removed":     func(index, _ string) error { return os.RemoveAll(filepath.Dir(index)) },
		"swapped": func(index, data string) error {
			_ = os.Rename(index, index+"~")
			_ = os.Rename(data, index)
			return os.Rename(index+"~", data)
		},
	}
	for name, damage := range damages {
		for _, restart := range []bool{true, false} {
			if !restart && runtime.GOOS == "windows" {
				continue // open files cannot be renamed or removed
			}
			var log strings.Builder
			options := cache.Options{Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(&log, nil))}
			c, tab := newCache(t, options), newTable(1, 2*mib)
			tab.open(c).Fill(tab.data)
			if restart {
				closeCache(t, c)
			}
			folder := filepath.Join(options.Dir, "slatekv-cache-0")
			if err := damage(filepath.Join(folder, "index"), filepath.Join(folder, "data")); err != nil {
				t.Fatal(err)
			}
			if restart {
				c = newCache(t, options)
			}
			o := tab.open(c)
			for off := 0; off < len(tab.data); off += block {
				tab.read(t, o, off, cache.Demand)
			}
			if gets := tab.readAll(t, o, cache.Demand); gets != 0 {
				t.Errorf("%s, restart %v: %d GETs after the repair", name, restart, gets)
			}
			faults, lines := c.Stats().DiskErrors, int64(strings.Count(log.String(), "\n"))
			if lines != min(faults, 1) || name == "zeroed data" && faults == 0 {
				t.Errorf("%s, restart %v: %d faults and %d log lines", name, restart, faults, lines)
			}
		}
	}
}

func TestASmallDiskDoesNotThrashAndKeepsWhatIsHot(t *testing.T) {
	const reads = 10_000
	options := cache.Options{Dir: t.TempDir(), Disk: 4 * mib}
	tab, r := newTable(1, 32*mib), rand.New(rand.NewPCG(1, 1))
	o := tab.open(newCache(t, options))
	run := func(from, size int) (gets, fetched int64) {
		gets, fetched = tab.gets.Load(), tab.fetched.Load()
		for range reads {
			tab.read(t, o, from+r.IntN(size-block), cache.Demand)
		}
		return tab.gets.Load() - gets, tab.fetched.Load() - fetched
	}
	run(0, 31*mib)
	tab.read(t, o, 32*mib-block, cache.Metadata)
	gets, fetched := run(0, 31*mib)
	t.Logf("uniform: %d GETs and %d bytes", gets, fetched)
	if gets > reads*92/100 || fetched > 2*reads*block {
		t.Error("uniform reads thrash")
	}
	for _, hot := range []int{0, 20 * mib} {
		run(hot, 3*mib)
		if gets, _ := run(hot, 3*mib); gets > reads/100 {
			t.Errorf("%d GETs for a hot set at %d that fits", gets, hot)
		}
	}
	if !o.TryRead(make([]byte, block), 32*mib-block) {
		t.Error("the metadata was evicted")
	}
	if size := folderSize(t, options.Dir); size > options.Disk {
		t.Errorf("the folder holds %d bytes", size)
	}
}
