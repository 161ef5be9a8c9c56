package sst_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/table/tabletest"
	"github.com/slatekv/slatekv/sst"
)

func specimen(t testing.TB) []byte {
	r := rand.New(rand.NewPCG(3, 4))
	o := sst.WriterOptions{BlockSize: 200, Compress: true, Prefixes: tabletest.FirstBytes(2)}
	data, _ := tabletest.Write(t, o, tabletest.Random(r, 20, 40), keys("a", "b"), keys("c", ""))
	return data
}

// survive demands that decoding ends in a verdict, with modest memory.
func survive(t *testing.T, decode func() error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	err := decode()
	runtime.ReadMemStats(&after)
	if err != nil && !errors.Is(err, kv.ErrCorrupt) && !errors.Is(err, kv.ErrInvalid) {
		t.Fatalf("an error of no known kind: %v", err)
	}
	if n := after.TotalAlloc - before.TotalAlloc; n > 16<<20 {
		t.Fatalf("allocated %d bytes", n)
	}
}

func FuzzTable(f *testing.F) {
	f.Add(specimen(f))
	f.Fuzz(func(t *testing.T, data []byte) { survive(t, func() error { return verify(data) }) })
}

// FuzzForgedTable overwrites part of a table and mends its checksums, to reach
// the decoders behind them.
func FuzzForgedTable(f *testing.F) {
	sound := specimen(f)
	table := parse(f, sound)
	for at := range len(sound) {
		f.Add(uint(at), [][]byte{{0}, {0x7f}, {0xff, 0xff, 0xff, 0xff, 7}}[at%3])
	}
	f.Fuzz(func(t *testing.T, at uint, patch []byte) {
		data := bytes.Clone(sound)
		copy(data[at%uint(len(data)):], patch)
		sst.Forge(table, data)
		survive(t, func() error { return verify(data) })
	})
}

func FuzzBlock(f *testing.F) {
	data := specimen(f)
	table := parse(f, data)
	var b sst.Block
	if err := b.Open(table.Root, sst.Frames(table)[0].Cut(data, 0), 0); err != nil {
		f.Fatal(err)
	}
	f.Add(b.Content(), []byte("\x00\x01"))
	f.Fuzz(func(t *testing.T, content, key []byte) {
		var b sst.Block
		if b.Reopen(content, 0) != nil {
			return
		}
		for i := range b.Len() {
			_, _ = b.Entry(i)
		}
		if e, _ := b.Get(key); e != nil && !bytes.Equal(e.Key, key) {
			t.Fatalf("asked for %q and got %q", key, e.Key)
		}
	})
}
