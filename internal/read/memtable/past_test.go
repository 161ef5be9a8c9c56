package memtable

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

func applyOne(t *Memtable, op batch.Op) {
	t.Apply(&batch.Committed{Stamp: batch.Stamp{Seq: t.Last() + 1}, Ops: batch.Ops(nil).Append(&op)})
}

func TestReadOfThePastLeapsOverLaterVersions(t *testing.T) {
	const versions = 5000
	mem, key := New(nil), []byte("hot")
	defer mem.Unref()
	for i := 1; i <= versions; i++ {
		applyOne(mem, batch.Op{Verb: batch.Put, Key: key, Value: fmt.Append(nil, i)})
	}
	check := func(upTo int) {
		for i := 1; i <= upTo; i++ {
			if e := mem.Get(key, kv.HashOf(key), kv.Seq(i), new(Scratch)); e == nil || string(e.Value) != fmt.Sprint(i) {
				t.Fatalf("at %d the entry is %+v", i, e)
			}
		}
	}
	check(versions)
	// With the list of versions cut, a read that walks it finds nothing.
	n, _ := mem.index.Load().find(&mem.arena, key, kv.HashOf(key))
	mem.arena.version(mem.versionAt(n, versions-2*milestoneEvery)).older = 0
	check(versions - 3*milestoneEvery)
}

func TestReadOfThePastLooksAtFewRangeDeletes(t *testing.T) {
	mem, random := New(nil), rand.New(rand.NewPCG(1, 2))
	defer mem.Unref()
	key := func(i int) []byte { return fmt.Appendf(nil, "%05d", i) }
	var ranges []kv.Range
	for range 2500 {
		start := random.IntN(10_000)
		ranges = append(ranges, kv.Range{Start: key(start), End: key(start + 1 + random.IntN(8))})
	}
	for _, r := range append(ranges, kv.Prefix([]byte("0"))) {
		applyOne(mem, batch.Op{Verb: batch.DeleteRange, Key: r.Start, Value: r.End})
	}
	d := mem.deletes.Load()
	for seq := 0; seq < len(ranges); seq += 1 + random.IntN(20) {
		// A read that searches the log itself, beyond its last few entries, goes wrong.
		for i := range seq - blockSize(0) {
			d.log[i].Range = kv.Range{}
		}
		for range 50 {
			probe, want := key(random.IntN(10_000)), kv.Seq(0)
			for i, r := range ranges[:seq] {
				if r.Contains(probe) {
					want = kv.Seq(i + 1)
				}
			}
			if got := d.covering(probe, kv.Seq(seq)).seq; got != want {
				t.Fatalf("as of %d, %s was deleted by %d, want %d", seq, probe, got, want)
			}
		}
	}
}
