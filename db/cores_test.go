package db_test

import (
	"math/rand/v2"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
)

// BenchmarkParallelGet shows how gets from memory grow with cores. Run it with -cpu 1,2.
func BenchmarkParallelGet(b *testing.B) {
	const rows = 200_000
	zipfian, source := dataset.NewZipfian(rows), rand.NewPCG(1, 2)
	skewed := make([]int32, 1<<22)
	for i := range skewed {
		skewed[i] = int32(zipfian.Row(source))
	}
	run := func(name string, picks []int32, flushed bool) {
		b.Run(name, func(b *testing.B) {
			d := openFolder(b, nil)
			value := make([]byte, 100)
			write(b, d, rows, func(b *db.Batch, key []byte) { b.Put(key, value) })
			if flushed {
				must(b, d.Flush(b.Context()))
			}
			for i := range rows {
				_, err := d.GetInto(b.Context(), value[:0], rowKey(nil, i))
				must(b, err)
			}
			ctx := b.Context()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				key, value := make([]byte, 0, 128), make([]byte, 0, 128)
				for i := rand.IntN(len(picks)); pb.Next(); i++ {
					_, err := d.GetInto(ctx, value, rowKey(key, int(picks[i&(len(picks)-1)])))
					must(b, err)
				}
			})
		})
	}
	run("zipfian", skewed, true)
	run("one key", []int32{7}, true)
	run("zipfian in the memtable", skewed, false)
	run("one key in the memtable", []int32{7}, false)
}
