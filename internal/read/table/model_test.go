package table_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

func TestReaderAgreesWithASortedSlice(t *testing.T) {
	for seed := range uint64(160) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			lent := offheap.Lent()
			synctest.Test(t, func(t *testing.T) {
				f := randomFixture(t, rand.New(rand.NewPCG(seed, 0)))
				r := f.open()
				if seed%4 == 0 {
					r.Seed(f.data)
				}
				var clients sync.WaitGroup
				for client := range uint64(2) {
					clients.Go(func() { exercise(f, r, rand.New(rand.NewPCG(seed, 1+client))) })
				}
				clients.Wait()
				f.must(r.Verify(t.Context()))
			})
			if leaked := offheap.Lent() - lent; leaked != 0 {
				t.Errorf("%d bytes were not freed", leaked)
			}
		})
	}
}

func randomFixture(t *testing.T, r *rand.Rand) *fixture {
	rows, maxValue := 1+r.IntN(1<<r.IntN(13)), 300
	if r.IntN(5) == 0 {
		rows, maxValue = 60, 1<<(15+r.IntN(5))
	}
	f := newFixture(t, tabletest.Options(r), tabletest.Random(r, rows, maxValue))
	f.local = r.IntN(4) == 0
	if !f.local && r.IntN(3) > 0 {
		f.delay = roundTrip
	}
	if r.IntN(4) == 0 {
		f.env.Prefixes = tabletest.FirstBytes(5) // not the one that wrote the table
	}
	switch ram := int64(8<<10) << r.IntN(10); r.IntN(4) {
	case 0:
		f.cached(cache.Options{RAM: ram, Dir: t.TempDir(), Disk: 64 << 20})
	case 1, 2:
		f.cached(cache.Options{RAM: ram})
	}
	return f
}

func exercise(f *fixture, reader *table.Reader, r *rand.Rand) {
	someKey := func() []byte {
		switch k := f.rows[r.IntN(len(f.rows))].Key; r.IntN(5) {
		case 0:
			return tabletest.Key(r)
		case 1:
			return k[:r.IntN(min(len(k), 6)+1)]
		default:
			return k
		}
	}
	for range 12 {
		keys := make([][]byte, r.IntN(30))
		for i := range keys {
			keys[i] = someKey()
		}
		f.must(f.getMany(reader, keys))
		f.must(f.get(reader, someKey()))

		ranges := []kv.Range{{}, {Start: someKey()}, {Start: someKey(), End: someKey()}, kv.Prefix(someKey())}
		o := table.IterOptions{Range: ranges[r.IntN(4)], Reverse: r.IntN(2) == 0, NoFill: r.IntN(4) == 0, Pace: []table.Pace{table.Bulk, table.Whole, 5: table.Adaptive}[r.IntN(6)]}
		it := reader.Iter(f.Context(), o)
		for range 4 {
			f.must(f.read(it, o, [][]byte{nil, someKey(), someKey()}[r.IntN(3)], []int{0, 3, 30, all}[r.IntN(4)]))
		}
		it.Close()

		rows, _, err := reader.Estimate(f.Context(), o.Range)
		f.must(err)
		if rows < int64(len(f.within(o.Range))) || rows > f.info.Rows {
			f.Errorf("estimated %d rows for %d", rows, len(f.within(o.Range)))
		}
	}
}

func TestTableOfOnlyRangeDeletes(t *testing.T) {
	deleted := kv.RangeSet{{Start: []byte("a"), End: []byte("c")}, {Start: []byte("x")}}
	f := newFixture(t, sst.WriterOptions{}, nil, deleted...)
	r := f.open()
	f.must(f.get(r, []byte("b")))
	f.must(f.getMany(r, [][]byte{[]byte("b")}))
	f.must(f.scan(r, table.IterOptions{}, nil, all))
	for range 2 {
		got, err := r.Deleted(t.Context())
		f.must(err)
		if !slices.EqualFunc(got, deleted, func(a, b kv.Range) bool { return a.Covers(b) && b.Covers(a) }) {
			t.Errorf("deleted %q", got)
		}
	}
	f.wantReads(1, "all of that")
	f.must(r.Verify(t.Context()))
}
