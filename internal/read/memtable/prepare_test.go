package memtable

import (
	"bytes"
	"strconv"
	"sync"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/batch"
)

func TestBatchPreparedForOneTableGoesWholeIntoAnotherOfAnyExpectedSize(t *testing.T) {
	const keys = 2*groupSize + 1
	var ops batch.Ops
	for i := range keys {
		ops = ops.Append(&batch.Op{Key: []byte(strconv.Itoa(i)), Value: []byte(strconv.Itoa(-i))})
	}
	sizes := map[int]int64{}
	for _, expected := range []int{0, keys, 1000 * keys} {
		old, mem := New(nil), New(nil)
		mem.Expect(expected)
		p := Prepare(ops, old)
		old.Unref()
		mem.ApplyPrepared(batch.Stamp{Seq: 1}, p)
		p.Release()
		for i := range keys {
			key := []byte(strconv.Itoa(i))
			if e := mem.Get(key, kv.HashOf(key), 1, new(Scratch)); e == nil || string(e.Value) != strconv.Itoa(-i) {
				t.Fatalf("expecting %d keys, key %d is %v", expected, i, e)
			}
		}
		sizes[expected] = mem.Size()
		mem.Unref()
	}
	if sizes[keys] >= sizes[0] || sizes[1000*keys] > sizes[0] {
		t.Errorf("a good guess must save memory, and a wild one cost none: %v", sizes)
	}
}

func TestChoresBesideWritesDamageNoRowAndLeakNothing(t *testing.T) {
	defer offheap.Poison()()
	const rows = 300
	lent, mem, chores := offheap.Lent(), New(nil), 0
	row := func(i int) *batch.Op {
		return &batch.Op{Key: []byte(strconv.Itoa(i)), Value: bytes.Repeat([]byte{byte(i + 1)}, 64<<10)}
	}
	var running sync.WaitGroup
	var late func()
	for i := range rows {
		mem.Apply(&batch.Committed{Stamp: batch.Stamp{Seq: kv.Seq(i + 1)}, Ops: batch.Ops(nil).Append(row(i))})
		if chore := mem.Chore(); chore != nil && late == nil {
			late = chore
		} else if chore != nil {
			chores++
			running.Go(chore)
		}
	}
	running.Wait()
	for i := range rows {
		want := row(i)
		if e := mem.Get(want.Key, kv.HashOf(want.Key), Latest, new(Scratch)); !bytes.Equal(e.Value, want.Value) {
			t.Fatalf("row %d is damaged", i)
		}
	}
	mem.Unref()
	late()
	if leaked := offheap.Lent() - lent; chores == 0 || leaked != 0 {
		t.Errorf("%d chores leaked %d bytes", chores, leaked)
	}
}
