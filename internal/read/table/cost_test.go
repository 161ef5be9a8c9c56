package table_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

// trips returns how many round trips do takes on synctest's clock.
func trips(do func()) int {
	start := time.Now()
	do()
	return int(time.Since(start) / roundTrip)
}

func TestColdGetIsOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 10_000)
		r := f.open()
		var clients sync.WaitGroup
		for range 20 {
			clients.Go(func() { f.must(r.Load(t.Context())) })
		}
		clients.Wait()
		f.wantReads(1, "loading from 20 goroutines")
		f.must(f.get(r, key(7000)))
		if read := f.wantReads(1, "a Get")[0]; read.Len() > sst.DefaultBlockSize+64 {
			t.Errorf("it read %d bytes", read.Len())
		}
		f.must(f.get(r, kv.After(key(7000))))
		rows, bytes, err := r.Estimate(t.Context(), kv.Range{Start: key(1000), End: key(6000)})
		if err != nil || rows < 5000 || rows > 5020 || bytes < 5000*400 || bytes > 5000*440 {
			t.Errorf("estimated %d rows and %d bytes: %v", rows, bytes, err)
		}
		f.wantReads(0, "an absent key and an estimate")
	})
}

func TestTinyTableIsReadOnce(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(100, 400))
	r := f.open()
	f.must(errors.Join(f.get(r, key(50)), f.scan(r, table.IterOptions{}, nil, all)))
	f.wantReads(1, "a Get and a scan")
}

func TestCancelledLoadDoesNotFailOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 1000)
		r := f.open()
		ctx, cancel := context.WithTimeout(t.Context(), roundTrip/2)
		defer cancel()
		impatient := make(chan error, 2)
		for range 2 {
			go func() { impatient <- r.Load(ctx) }()
		}
		synctest.Wait()
		f.must(f.get(r, key(1)))
		for range 2 {
			if err := <-impatient; !errors.Is(err, context.DeadlineExceeded) {
				t.Error(err)
			}
		}
	})
}

func TestShortScanIsOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 10_000).cached(cache.Options{})
		r := f.loaded()
		for i, o := range []table.IterOptions{{}, {Reverse: true}} {
			for _, reads := range []int{1, 0} { // the second time from RAM
				f.must(f.scan(r, o, key(2300+i*4000), 30))
				f.wantReads(reads, "a short scan")
			}
			o.Range, o.NoFill = kv.Range{Start: key(100), End: key(105)}, true
			f.must(f.scan(r, o, nil, all))
			if read := f.wantReads(1, "a narrow range")[0]; read.Len() > 2*sst.DefaultBlockSize {
				t.Errorf("it read %d bytes", read.Len())
			}
		}
	})
}

func TestSeeksOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 1000)
		for want, open := range map[int]func() *table.Reader{1: f.loaded, 2: f.open} {
			var its []kv.Iterator
			for range 5 {
				its = append(its, open().Iter(t.Context(), table.IterOptions{}))
			}
			got := trips(func() {
				for _, it := range its {
					it.Seek(key(500))
				}
				for _, it := range its {
					if !tabletest.Same(it.Next(), &f.rows[500]) {
						t.Error("wrong row", it.Err())
					}
					it.Close()
				}
			})
			if got != want {
				t.Errorf("%d round trips, want %d", got, want)
			}
		}
	})
}

func TestLongScanReadsAheadWithinBounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 80_000).cached(cache.Options{}) // 32 MiB
		r := f.loaded()
		for _, c := range []struct {
			table.IterOptions
			trips, reads, inFlight int
		}{
			{table.IterOptions{Pace: table.Bulk}, 4, 22, 17 << 20},
			{table.IterOptions{Pace: table.Whole}, 1, 18, 33 << 20},
			{table.IterOptions{}, 9, 32, 9 << 20},
			{table.IterOptions{Reverse: true}, 9, 32, 9 << 20},
		} {
			f.mostInFlight = 0
			took := trips(func() { f.must(f.scan(r, c.IterOptions, nil, all)) })
			if reads := len(f.take()); took > c.trips || reads > c.reads || f.mostInFlight > c.inFlight {
				t.Errorf("%+v: %d round trips, %d reads, %d bytes in flight", c, took, reads, f.mostInFlight)
			}
		}
		before := f.env.Cache.Stats().Blocks.Hits
		for i := 0; i < len(f.rows); i += 9 { // about one row of each block
			f.must(f.scan(r, table.IterOptions{NoFill: true}, f.rows[i].Key, 1))
		}
		if kept := f.env.Cache.Stats().Blocks.Hits - before; kept == 0 || kept > 32 {
			t.Errorf("the scans left %d blocks in RAM", kept)
		}
	})
}

func TestScanHonoursItsContextAndClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 10_000)
		r := f.loaded()
		for _, rows := range []int{0, 1000} {
			ctx, cancel := context.WithCancel(t.Context())
			cancelled, closed := r.Iter(ctx, table.IterOptions{}), r.Iter(t.Context(), table.IterOptions{})
			f.must(errors.Join(f.read(cancelled, table.IterOptions{}, nil, rows), f.read(closed, table.IterOptions{}, nil, rows)))
			cancel()
			took := trips(func() {
				closed.Close()
				for cancelled.Next() != nil {
					rows++
				}
			})
			if err := cancelled.Err(); took > 0 || rows > 1010 || rows > 0 && !errors.Is(err, context.Canceled) {
				t.Errorf("stopped after %d round trips and %d rows: %v", took, rows, err)
			}
			cancelled.Close()
			if f.inFlight > 0 {
				t.Error("a fetch outlived Close")
			}
		}
	})
}

func TestPrefixFilterSkipsTheTable(t *testing.T) {
	rows := tabletest.Numbered(1000, 400)
	for i := range rows {
		rows[i].Key = append([]byte{byte(i / 10 * 2)}, rows[i].Key...)
	}
	f := newFixture(t, sst.WriterOptions{Prefixes: tabletest.FirstBytes(1)}, rows)
	r := f.loaded()
	for _, reverse := range []bool{false, true} {
		for prefix, reads := range map[string]int{"\x10": 1, "\x11": 0, "\x11longer": 0} {
			f.must(f.scan(r, table.IterOptions{Range: kv.Prefix([]byte(prefix)), Reverse: reverse}, nil, all))
			f.wantReads(reads, "a prefix scan")
		}
	}
}

func TestGetManyIsOneRoundTripAndJoinsNeighbours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := numbered(t, 30_000)
		r := f.loaded()
		var keys [][]byte
		for i := range 100 {
			keys = append(keys, key(i*300), key(i*300+20))
		}
		if took := trips(func() { f.must(f.getMany(r, keys)) }); took != 1 {
			t.Errorf("%d round trips", took)
		}
		f.wantReads(100, "100 pairs of neighbours")
	})
}

func TestEvictedPartitionsAreReadSingly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const ram = 64 << 10
		f := numbered(t, 30_000).cached(cache.Options{RAM: ram})
		r := f.loaded()
		f.must(f.get(r, key(0)))
		if read := f.wantReads(2, "a Get without its partition")[0]; read.Len() > 8<<10 {
			t.Errorf("it read %d bytes of metadata", read.Len())
		}
		f.must(f.get(r, key(100)))
		f.wantReads(1, "the next Get")
		if took := trips(func() { f.must(f.scan(r, table.IterOptions{Pace: table.Bulk}, nil, all)) }); took > 5 {
			t.Errorf("a bulk scan took %d round trips", took)
		}
		held := f.env.Cache.Stats().MetaBytes
		r.Close(false)
		if left := f.env.Cache.Stats().MetaBytes; held == 0 || held > ram || left != 0 {
			t.Errorf("%d bytes of metadata, and %d after Close", held, left)
		}
	})
}

// crowded returns a loaded table whose filters are larger than the cache's room for metadata.
func crowded(t *testing.T) (*fixture, *table.Reader) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(400_000, 8)).cached(cache.Options{RAM: 1 << 20})
	return f, f.loaded()
}

func TestGetsOfPresentKeysNeedNoFilter(t *testing.T) {
	f, r := crowded(t)
	const gets = 1000
	for i := range gets {
		f.must(f.get(r, key(i*7919%len(f.rows))))
	}
	if reads := len(f.take()); reads > gets+1 {
		t.Errorf("%d gets took %d reads", gets, reads)
	}
	if meta := f.env.Cache.Stats().MetaBytes; meta > 128<<10 {
		t.Errorf("metadata still takes %d bytes, though blocks want them", meta)
	}
}

func TestFiltersComeBackAndStayWhereKeysAreAbsent(t *testing.T) {
	f, r := crowded(t)
	for round := range 3 {
		for i := range 300 {
			f.must(f.get(r, key(200_000+i*499)))
		}
		f.take()
		for i := range 300 {
			f.must(f.get(r, kv.After(key(i*199))))
		}
		// One block is read in vain, and then the filters of three partitions.
		if reads := len(f.take()); reads > 5 || round == 2 && reads > 1 {
			t.Errorf("round %d: gets of absent keys took %d reads", round, reads)
		}
	}
}

func TestNoFillLeavesNothingBehind(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(10_000, 400)).cached(cache.Options{Dir: t.TempDir()})
	r := f.loaded()
	before := f.env.Cache.Stats()
	l := table.Lookup{NoFill: true}
	l.Reset(key(1))
	_, err := r.Get(t.Context(), &l)
	f.must(errors.Join(err, r.GetMany(t.Context(), [][]byte{key(2)}, true, func(int, *kv.Entry) {}),
		f.scan(r, table.IterOptions{NoFill: true}, nil, all), f.scan(r, table.IterOptions{Pace: table.Bulk}, nil, all)))
	if after := f.env.Cache.Stats(); after.Blocks.Bytes != 0 || after.Disk.Bytes != before.Disk.Bytes {
		t.Errorf("the cache went from %+v to %+v", before, after)
	}
}

func TestSeededOrPreloadedTableNeedsNoStore(t *testing.T) {
	for _, seed := range []bool{true, false} {
		f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(3000, 400)).cached(cache.Options{Dir: t.TempDir()})
		r := f.open()
		if seed {
			r.Seed(f.data)
		} else {
			f.must(r.Preload(t.Context()))
			f.take()
		}
		clear(f.data)
		for how, read := range readers {
			if how != "Verify" {
				f.must(read(f, r))
			}
		}
		f.wantReads(0, "reading everything")
		if r.Verify(t.Context()) == nil {
			t.Error("Verify trusted the cache")
		}
	}
}

func TestWarmReadsDoNotAllocate(t *testing.T) {
	f := newFixture(t, sst.WriterOptions{}, tabletest.Numbered(3000, 400)).cached(cache.Options{Dir: t.TempDir()})
	r := f.open()
	r.Seed(f.data)
	var l table.Lookup
	ctx, absent := t.Context(), kv.After(key(5))
	// The best of several, since a pool may drop an iterator at any time.
	least := 1e9
	for range 30 {
		least = min(least, testing.AllocsPerRun(1, func() {
			for _, key := range [][]byte{f.rows[2000].Key, absent} {
				l.Reset(key)
				_, err := r.Get(ctx, &l)
				f.must(err)
			}
			it := r.Iter(ctx, table.IterOptions{Range: kv.Range{Start: absent}})
			defer it.Close()
			it.Seek(f.rows[1000].Key)
			for range 100 {
				if it.Next() == nil {
					t.Fatal(it.Err())
				}
			}
		}))
	}
	if least > 0 {
		t.Errorf("%v allocations", least)
	}
}
