package wasm_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/wasm"
	"github.com/slatekv/slatekv/wasm/example"
)

func BenchmarkMerge(b *testing.B) {
	op, key := load(b, example.Module(), nil), []byte("account/00000001")
	for _, count := range []int{1, 3, 100} {
		parts := slices.Repeat([][]byte{db.EncodeInt64(7)}, count)
		b.Run(fmt.Sprint("parts=", count), func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				dst := make([]byte, 0, 64)
				for pb.Next() {
					if _, err := op.Merge(dst, key, parts); err != nil {
						b.Error(err)
						return
					}
				}
			})
		})
	}
}

func BenchmarkCheckOperand(b *testing.B) {
	op, operand := load(b, example.Module(), nil), db.EncodeInt64(7)
	b.ReportAllocs()
	for b.Loop() {
		if err := op.CheckOperand(operand); err != nil {
			b.Fatal(err)
		}
	}
}

func load(t testing.TB, module []byte, o *wasm.Options) *wasm.Operator {
	t.Helper()
	op, err := wasm.New(t.Context(), example.Name, module, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := op.Close(); err != nil {
			t.Error(err)
		}
	})
	return op
}
