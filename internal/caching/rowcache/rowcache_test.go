package rowcache

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
)

func newPool(t testing.TB, budget int64) *Pool {
	p := New(budget, budget, func(int64) {})
	t.Cleanup(p.Close)
	return p
}

// keyOf returns a 20-byte key and a hash that is the same in every run.
func keyOf(buf *[20]byte, n int) ([]byte, kv.Hash) {
	binary.BigEndian.PutUint64(buf[:], uint64(n))
	x := uint64(n+1) * golden
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return buf[:], kv.Hash(x ^ x>>31)
}

func rangeOf(from, to int) kv.Range {
	start, _ := keyOf(new([20]byte), from)
	end, _ := keyOf(new([20]byte), to)
	return kv.Range{Start: start, End: end}
}

// A client reads as the engine does: it adds the row after each miss.
type client struct {
	*Space
	key        [20]byte
	value, dst []byte
}

func newClient(p *Pool, valueSize int) *client {
	return &client{Space: p.Space(), value: make([]byte, valueSize), dst: make([]byte, 0, valueSize)}
}

func (c *client) row() Row { return Row{Value: c.value, Seq: 50_000_000, Written: 1_800_000_000_000} }

func (c *client) read(n int) bool {
	key, h := keyOf(&c.key, n)
	g := Gen(c.gen.Load())
	_, hit := c.Get(key, h, g, c.dst)
	if !hit {
		c.Add(key, h, g, c.row())
	}
	return hit
}

func (c *client) flush(from, to int) {
	c.Advance()
	for n := from; n < to; n++ {
		key, h := keyOf(&c.key, n)
		c.Replace(key, h, c.row())
	}
}

// hitRate reads the keys in a range, in order, and returns the last pass's rate.
func (c *client) hitRate(from, to, passes int) float64 {
	hits := 0
	for range passes {
		hits = 0
		for n := from; n < to; n++ {
			if c.read(n) {
				hits++
			}
		}
	}
	return float64(hits) / float64(to-from)
}

// audit recomputes each shard's totals from its log.
func audit(t *testing.T, p *Pool) {
	t.Helper()
	for i := range p.shards {
		s := &p.shards[i]
		var byCount [maxCount + 1]int64
		var dead, orphaned int64
		var rec record
		rows := 0
		for pos := s.log.tail; pos != s.log.head; pos += position(rec.size) {
			s.log.decode(pos, &rec)
			if rec.dead {
				dead += int64(rec.size)
				continue
			}
			rows++
			byCount[s.index.get(s.index.slotAt(rec.tag, pos)).count()] += int64(rec.size)
			if s.owners[rec.space] == nil {
				orphaned += int64(rec.size)
			}
		}
		if byCount != s.byCount || dead != s.dead || orphaned != s.orphaned || rows != s.index.rows {
			t.Fatalf("the log holds %v, %d dead, %d orphaned, %d rows; the shard says %v, %d, %d, %d",
				byCount, dead, orphaned, rows, s.byCount, s.dead, s.orphaned, s.index.rows)
		}
	}
}

// A model is a database with every generation of its tables.
type model struct {
	*Space
	gens []map[int]Row
}

func TestEveryHitIsTheRowOfItsGeneration(t *testing.T) {
	for seed := range uint64(24) {
		r := rand.New(rand.NewPCG(seed, 1))
		budget := int64(2<<10) << (seed % 8)
		p := newPool(t, budget)
		// Positions wrap during the run.
		p.shards[0].log.head = position(1<<(31+seed%2) - 1024)
		p.shards[0].log.tail = p.shards[0].log.head
		pick := func() (int, []byte, kv.Hash) {
			n := r.IntN(1 + r.IntN(200))
			key, h := keyOf(new([20]byte), n)
			if seed%3 == 0 {
				h &= 3 << 40 // nearly all keys collide
			}
			return n, key, h
		}
		var dbs [3]model
		hits := 0
		for step := range 20_000 {
			db := &dbs[r.IntN(len(dbs))]
			if db.Space == nil {
				*db = model{p.Space(), []map[int]Row{{}}}
			}
			switch op := r.IntN(1000); {
			case op == 0:
				db.Close()
				db.Space = nil
			case op < 5:
				p.SetLimit(budget - r.Int64N(budget))
			case op < 50:
				db.change(r, pick)
			default:
				n, key, h := pick()
				g := max(len(db.gens)-1-r.IntN(4)/3*r.IntN(30), 0)
				want, exists := db.gens[g][n]
				got, hit := db.Get(key, h, Gen(g), []byte("<"))
				if hit {
					hits++
					if !exists || !bytes.Equal(got.Value, append([]byte("<"), want.Value...)) ||
						got.Seq != want.Seq || got.Written != want.Written || got.Expires != want.Expires {
						t.Fatalf("seed %d, step %d: key %d in generation %d is %v, want %v", seed, step, n, g, got, want)
					}
				} else if exists {
					db.Add(key, h, Gen(g), want)
				}
			}
			if step%500 == 0 {
				audit(t, p)
			}
			if size := p.Stats().Bytes; size > budget+minPage {
				t.Fatalf("seed %d: %d bytes held, with a budget of %d", seed, size, budget)
			}
		}
		if hits < 50 {
			t.Errorf("seed %d: only %d hits", seed, hits)
		}
	}
}

func (db *model) change(r *rand.Rand, pick func() (int, []byte, kv.Hash)) {
	next := maps.Clone(db.gens[len(db.gens)-1])
	db.gens = append(db.gens, next)
	db.Advance()
	idle := db.Idle()
	randomRow := func() Row {
		value := bytes.Repeat([]byte{byte(r.Uint32())}, r.IntN(3)*r.IntN(2)*300+r.IntN(2)*16)
		return Row{value, kv.Seq(r.Uint64() >> (r.IntN(2) * 50)), kv.Time(r.Int64()), kv.Time(r.IntN(3) - 1)}
	}
	if r.IntN(3) == 0 {
		from := r.IntN(200)
		to := from + 1 + r.IntN(10)
		db.Invalidate(kv.RangeSet{rangeOf(from, to)})
		for n := from; n < to; n++ {
			next[n] = randomRow()
		}
	}
	for range r.IntN(20) {
		n, key, h := pick()
		if r.IntN(5) == 0 {
			delete(next, n)
			if !idle {
				db.Remove(key, h)
			}
		} else if next[n] = randomRow(); !idle {
			db.Replace(key, h, next[n])
		}
	}
}

func TestReadersRacingWithFlushesAndCloseSeeNoStaleRow(t *testing.T) {
	const keys = 50
	lent := offheap.Lent()
	p := newPool(t, 32<<20)
	sp := p.Space()
	var published atomic.Uint32
	var stop atomic.Bool
	var readers sync.WaitGroup
	for range 4 {
		readers.Go(func() {
			var buf [20]byte
			for n := 0; !stop.Load(); n++ {
				g := Gen(published.Load())
				key, h := keyOf(&buf, n%keys)
				if row, hit := sp.Get(key, h, g, nil); !hit {
					sp.Add(key, h, g, Row{Seq: kv.Seq(g)})
				} else if row.Seq != kv.Seq(g) {
					t.Errorf("generation %d read the row of generation %d", g, row.Seq)
					return
				}
			}
		})
	}
	var buf [20]byte
	for i := 0; i < 2000 || p.Stats().Hits < 1000 && !t.Failed(); i++ {
		g := sp.Advance()
		for n := 0; n < keys && !sp.Idle(); n++ {
			if key, h := keyOf(&buf, n); i%2 == 0 {
				sp.Remove(key, h)
			} else {
				sp.Replace(key, h, Row{Seq: kv.Seq(g)})
			}
		}
		published.Store(uint32(g))
	}
	p.Close()
	sp.Close()
	stop.Store(true)
	readers.Wait()
	if size := p.Stats().Bytes; size != 0 || offheap.Lent() != lent {
		t.Errorf("after Close the pool holds %d bytes, and %d are still lent", size, offheap.Lent()-lent)
	}
}

func TestBulkLoadFillsNothing(t *testing.T) {
	p := newPool(t, 8<<20)
	c := newClient(p, 400)
	c.flush(0, 10_000)
	if size := p.Stats().Bytes; size != 0 || !c.Idle() {
		t.Fatalf("a load without reads took %d bytes; idle is %v", size, c.Idle())
	}
	c.read(-1)
	c.flush(0, 10_000)
	if rows := c.rows.Load(); rows < 2 || rows > 2*guessesPerMiss {
		t.Errorf("one miss let a load cache %d rows", rows)
	}
}

func TestRowsReadFromAMemtableStayHotThroughItsFlush(t *testing.T) {
	c := newClient(newPool(t, 8<<20), 400)
	for n := range 500 {
		_, h := keyOf(&c.key, n)
		c.Touch(h)
	}
	c.flush(0, 5000)
	if rows, rate := c.rows.Load(), c.hitRate(0, 500, 1); rate < 1 || rows > 600 {
		t.Errorf("hit rate %.2f with %d rows cached, want 1 with about 500", rate, rows)
	}
}

func TestQueueDeletesSpareTheHotSet(t *testing.T) {
	c := newClient(newPool(t, 8<<20), 100)
	c.hitRate(0, 1000, 1)
	for i := range 10_000 {
		c.Advance()
		c.Invalidate(kv.RangeSet{rangeOf(5000+10*i, 5009+10*i)})
	}
	if rate := c.hitRate(0, 1000, 1); rate < 1 {
		t.Errorf("hit rate %.2f, want 1", rate)
	}
	if n := len(c.history.Load().changes); n > 45 {
		t.Errorf("%d changes are remembered", n)
	}
}

func TestAHugeInvalidationIsCoveredInBoundedMemory(t *testing.T) {
	var set kv.RangeSet
	for n := 0; n < 30_000; n += 3 {
		set = append(set, rangeOf(n, n+1))
	}
	set = append(set, rangeOf(1<<30, 1<<30+1))
	h := (*history)(nil).with(1, set)
	for _, r := range set {
		if _, right := h.check(r.Start, 0, 1); right {
			t.Fatalf("key %x survived its invalidation", r.Start)
		}
	}
	if _, right := h.check(rangeOf(1<<29, 0).Start, 0, 1); !right {
		t.Error("the widest gap was closed")
	}
	if n := len(h.changes[0].set); n > changeBytes/rangeBytes {
		t.Errorf("%d ranges were kept", n)
	}
}

func TestUselessRowsMakeWayHoweverHotTheyWere(t *testing.T) {
	for name, spoil := range map[string]func(*client){
		"closed":      func(c *client) { c.Close() },
		"invalidated": func(c *client) { c.Advance(); c.Invalidate(kv.RangeSet{{}}) },
	} {
		p := newPool(t, 1<<20)
		old, young := newClient(p, 400), newClient(p, 400)
		old.hitRate(0, 2400, 20)
		spoil(old)
		if rate := young.hitRate(0, 2000, 4); rate < 0.95 {
			t.Errorf("%s: the newcomer's hit rate is %.2f", name, rate)
		}
		audit(t, p)
	}
}

func TestLargeRowsAreCachedWholeAndOversizedOnesRefused(t *testing.T) {
	p := newPool(t, 16<<20)
	c := newClient(p, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(c.value)
	c.read(1)
	key, h := keyOf(&c.key, 1)
	if row, hit := c.Get(key, h, 0, nil); !hit || !bytes.Equal(row.Value, c.value) {
		t.Fatalf("a 1 MiB row: hit is %v, with %d bytes", hit, len(row.Value))
	}
	c.value = make([]byte, 8<<20)
	c.flush(1, 2)
	if c.hitRate(1, 2, 5) > 0 {
		t.Error("a row of half the budget, or the row that it replaced, is cached")
	}
}

func TestHitsRefusalsAndReplacementsAllocateNothing(t *testing.T) {
	c := newClient(newPool(t, 8<<20), 400)
	c.hitRate(0, 20_000, 3)
	n := 0
	if allocs := testing.AllocsPerRun(100, func() {
		n++
		c.read(n)
		c.read(1e6 + n)
		c.flush(n, n+1)
	}); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}
