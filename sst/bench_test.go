package sst_test

import (
	"encoding/binary"
	"testing"

	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

// BenchmarkAdd writes incompressible rows into tables of 16 MiB.
func BenchmarkAdd(b *testing.B) {
	for _, c := range []struct {
		name  string
		value int
		sst.WriterOptions
	}{
		{"400B", 400, sst.WriterOptions{}},
		{"400B-compress", 400, sst.WriterOptions{Compress: true}},
		{"400B-encrypt", 400, sst.WriterOptions{Keyring: tabletest.Keyring(1), KeyID: "k"}},
		{"16B", 16, sst.WriterOptions{}},
	} {
		b.Run(c.name, func(b *testing.B) {
			rows := tabletest.Numbered(1024, c.value)
			c.SizeHint = 17 << 20
			w, _ := sst.NewWriter(c.WriterOptions)
			b.SetBytes(int64(20 + c.value))
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				e := &rows[i%len(rows)]
				binary.BigEndian.PutUint64(e.Key, uint64(i))
				if err := w.Add(e); err != nil {
					b.Fatal(err)
				}
				if w.Size() >= 16<<20 {
					data, _, _ := w.Finish()
					offheap.Free(data)
					w, _ = sst.NewWriter(c.WriterOptions)
				}
			}
			w.Abort()
		})
	}
}
