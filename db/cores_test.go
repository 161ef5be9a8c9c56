package db_test

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
)

// BenchmarkParallelGet shows how gets from memory grow with cores. Run it with -cpu 1,2,
// and for a time rather than a count, which would make RunParallel share a counter.
func BenchmarkParallelGet(b *testing.B) {
	const rows = 100_000
	zipfian, source := dataset.NewZipfian(rows), rand.NewPCG(1, 2)
	skewed := make([]int32, 1<<21)
	for i := range skewed {
		skewed[i] = int32(zipfian.Row(source))
	}
	d, ctx, value := openFolder(b, nil), b.Context(), make([]byte, 100)
	run := func(name string, picks []int32) {
		b.Run(name, func(b *testing.B) {
			b.RunParallel(func(pb *testing.PB) {
				key, value := make([]byte, 0, 128), make([]byte, 0, 128)
				for i := rand.IntN(len(picks)); pb.Next(); i++ {
					_, err := d.GetInto(ctx, value, rowKey(key, int(picks[i&(len(picks)-1)])))
					must(b, err)
				}
			})
		})
	}
	b.Run("control", func(b *testing.B) { // shares nothing, and so shows what the machine allows
		b.RunParallel(func(pb *testing.PB) {
			for data := make([]byte, 4096); pb.Next(); {
				data[0] = byte(crc32.ChecksumIEEE(data))
			}
		})
	})
	write(b, d, rows, func(b *db.Batch, key []byte) { b.Put(key, value) })
	run("memtable/zipfian", skewed)
	run("memtable/one key", []int32{7})
	must(b, d.Flush(ctx))
	for i := range rows {
		_, err := d.GetInto(ctx, value[:0], rowKey(nil, i))
		must(b, err)
	}
	run("cached/zipfian", skewed)
	run("cached/one key", []int32{7})
}

// BenchmarkParallelPut writes random keys without waiting, so many to a batch. In its CPU
// profile with -cpu 1, the serial share of a write is that of applyAndUnlock in DB.Write.
func BenchmarkParallelPut(b *testing.B) {
	for _, size := range []int{1, 100} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			d, ctx := openFolder(b, nil), b.Context()
			b.ResetTimer()
			b.RunParallel(func(pb *testing.PB) {
				var batch db.Batch
				key, value := make([]byte, 0, 128), make([]byte, 100)
				for pb.Next() {
					batch.Put(rowKey(key, rand.IntN(10_000_000)), value)
					if batch.Len() == size {
						_, err := d.Write(ctx, &batch, noWait)
						must(b, err)
						batch.Reset()
					}
				}
			})
		})
	}
}
