package rowcache

import (
	"bytes"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestHotRowsAreReadWithoutTheShardsLock(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p := newPool(t, 1<<20)
	c := newClient(p, 100)
	c.hitRate(0, 10, 40)
	_, h := keyOf(&c.key, 99)
	for range maxCount {
		c.Touch(h)
	}
	before := p.Stats()
	s := &p.shards[0]
	s.mu.Lock() // a read that needed it would never return
	c.hitRate(0, 10, 50)
	c.Touch(h)
	s.mu.Unlock()
	touches := s.stripes[0].touches
	if hits := p.Stats().Hits - before.Hits; touches != 1 || hits != 500 {
		t.Errorf("%d touches and %d hits were counted, want 1 and 500", touches, hits)
	}
}

func TestReadersOfASharedShardSeeWholeRows(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	const keys = 4
	p := newPool(t, 1<<20)
	sp := p.Space()
	var stop atomic.Bool
	var hits atomic.Int64
	var readers sync.WaitGroup
	for range 6 {
		readers.Go(func() {
			var buf [20]byte
			dst := make([]byte, 0, 64<<10)
			for n := 0; !stop.Load(); n++ {
				key, h := keyOf(&buf, n%keys)
				sp.Touch(h)
				if row, hit := sp.Get(key, h, 0, dst); hit {
					hits.Add(1)
					if bytes.Count(row.Value, row.Value[:1]) != len(row.Value) {
						t.Error("a row changed while it was read")
						stop.Store(true)
					}
				}
				if n%64 == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	var buf [20]byte
	for i := 0; i < 200 && !stop.Load(); i++ {
		key, h := keyOf(&buf, i%keys)
		row := Row{Value: bytes.Repeat([]byte{byte(i)}, 30_000+i/20*1000)}
		for i >= keys && !p.shards[0].shared.Load() && !stop.Load() {
			runtime.Gosched()
		}
		sp.Add(key, h, 0, row)
	}
	stop.Store(true)
	readers.Wait()
	audit(t, p)
	if counted := p.Stats().Hits; counted != hits.Load() {
		t.Errorf("%d of %d hits were counted", counted, hits.Load())
	}
}

func TestCountsAreNotHalvedUnderAReader(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
	p := newPool(t, 1<<20)
	runtime.GOMAXPROCS(1)
	c, s := newClient(p, 100), &p.shards[0]
	c.hitRate(0, 1, 40)
	p.Stats()
	c.read(0)
	s.ticks = period*int64(s.minSketch) - 1 // counting the first stripe makes the shard age
	s.stripes[1].mu.Lock()                  // as a reader on the other core does
	var change sync.WaitGroup
	change.Go(func() { c.Remove(keyOf(&c.key, 0)) })
	for s.shared.Load() {
		runtime.Gosched()
	}
	for range 100 {
		runtime.Gosched()
	}
	for i := range s.index.slots.at {
		if e := s.index.get(i); e != 0 && e.count() != maxCount {
			t.Errorf("a count became %d while a reader had the index", e.count())
		}
	}
	s.stripes[1].mu.Unlock()
	change.Wait()
	audit(t, p)
}
