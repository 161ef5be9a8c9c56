package table_test

import (
	"encoding/binary"
	"math/rand/v2"
	"testing"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

// BenchmarkWarm reads a table that is wholly in the disk tier.
func BenchmarkWarm(b *testing.B) {
	for _, c := range []struct {
		name        string
		rows, value int
		prefix      int // bytes that all keys share
	}{{"400B", 150_000, 400, 0}, {"16B", 500_000, 16, 0}, {"1KiB-keys", 100_000, 400, 1004}, {"1MiB", 64, 1 << 20, 0}} {
		rows := tabletest.Numbered(c.rows, c.value)
		for i := range rows {
			rows[i].Key = append(make([]byte, c.prefix), rows[i].Key...)
		}
		k := rows[0].Key
		f := newFixture(b, sst.WriterOptions{}, rows).cached(cache.Options{Dir: b.TempDir()})
		r, ctx := f.open(), b.Context()
		r.Seed(f.data)
		f.rows, f.data = nil, nil
		var l table.Lookup
		random := func(last byte) []byte {
			binary.BigEndian.PutUint64(k[c.prefix:], uint64(rand.N(c.rows-10)))
			k[len(k)-1] = last
			return k
		}
		get := func(last byte) bool {
			l.Reset(random(last))
			e, err := r.Get(ctx, &l)
			return err == nil && (e != nil) == (last == '0')
		}
		scan := func(o table.IterOptions, from []byte, n int) bool {
			it := r.Iter(ctx, o)
			defer it.Close()
			for it.Seek(from); n > 0 && it.Next() != nil; {
				n--
			}
			return n == 0
		}
		run := func(name string, op func() bool) {
			b.Run(c.name+"/"+name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if !op() {
						b.Fatal("wrong answer")
					}
				}
			})
		}
		run("get", func() bool { return get('0') })
		run("absent", func() bool { return get('1') })
		run("scan10", func() bool { return scan(table.IterOptions{}, random('0'), 10) })
		run("bulk", func() bool { return scan(table.IterOptions{Pace: table.Bulk}, nil, c.rows) })
	}
}
