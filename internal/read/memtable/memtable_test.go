package memtable

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

func apply(t *Memtable, op batch.Op) {
	t.Apply(&batch.Committed{Stamp: batch.Stamp{Seq: t.Last() + 1}, Ops: batch.Ops(nil).Append(&op)})
}

func keysOf(t *Memtable, seq kv.Seq) []string { return keysIn(t, seq, kv.Range{}, false) }

func keysIn(t *Memtable, seq kv.Seq, bounds kv.Range, reverse bool) (keys []string) {
	var it Iterator
	it.Init(t, seq, bounds, reverse)
	defer it.Close()
	it.Seek(nil)
	for e := it.Next(); e != nil; e = it.Next() {
		keys = append(keys, string(e.Key))
	}
	return keys
}

func TestKeysOfEveryShapeComeOutSorted(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for name, key := range map[string]func() string{
		"random":      func() string { return fmt.Sprint(r.Uint64()) },
		"long prefix": func() string { return strings.Repeat("p", 500) + fmt.Sprint(r.IntN(1e6)) },
		"nested": func() string {
			return fmt.Sprint(r.IntN(3), "/a long middle/", r.IntN(3), "/and another one/", r.IntN(1e4))
		},
		"zero padded": func() string { return "k" + strings.Repeat("\x00", r.IntN(100)) + strings.Repeat("\x01", r.IntN(20)) },
	} {
		table := New(nil)
		var want []string
		for round := range 400 {
			// Scans mostly add a few keys to the order, and now and then a great many.
			most := 5
			if round%50 == 0 {
				most = 13
			}
			for range 1 << r.IntN(most) {
				next := key()
				if i, found := slices.BinarySearch(want, next); !found {
					want = slices.Insert(want, i, next)
				}
				apply(table, batch.Op{Key: []byte(next)})
			}
			first := r.IntN(len(want))
			end := min(first+r.IntN(200), len(want)-1)
			keys, some := kv.Range{Start: []byte(want[first]), End: []byte(want[end])}, want[first:end]
			if round%25 == 0 {
				keys, some = kv.Range{}, want
			} else if round%2 == 0 && first < end {
				keys, some = kv.Range{Start: kv.After(keys.Start), End: kv.After(keys.End)}, want[first+1:end+1]
			}
			backwards := keysIn(table, Latest, keys, true)
			slices.Reverse(backwards)
			if !slices.Equal(keysIn(table, Latest, keys, false), some) || !slices.Equal(backwards, some) || table.Count(keys) != len(some) {
				t.Fatalf("%s keys are out of order", name)
			}
			if string(table.End()) != want[len(want)-1]+"\x00" {
				t.Fatalf("%s keys end at %q", name, table.End())
			}
		}
		table.Unref()
	}
}

func TestRangeDeletesAnswerForEverySequenceNumber(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	table := New(nil)
	defer table.Unref()
	var log []kv.Range
	for range 200 {
		start := r.IntN(250)
		keys := kv.Range{Start: []byte{byte(start)}[:min(r.IntN(60), 1)], End: []byte{byte(start + 1 + r.IntN(4))}[:min(r.IntN(60), 1)]}
		apply(table, batch.Op{Verb: batch.DeleteRange, Key: keys.Start, Value: keys.End})
		log = append(log, keys)
		for c := range 256 {
			key, seq := []byte{byte(c)}, r.IntN(len(log)+1)
			want := slices.ContainsFunc(log[:seq], func(r kv.Range) bool { return r.Contains(key) })
			if around, got := table.Covering(key, kv.Seq(seq)); got != want || got && !around.Contains(key) {
				t.Fatalf("Covering(%q, %d) = %q, %v; want %v", key, seq, around, got, want)
			}
		}
	}
}

func TestAppendingToOneKeyTakesLinearMemory(t *testing.T) {
	const n = 100_000
	table := New(hook.Append{})
	defer table.Unref()
	key := []byte("log")
	for range n {
		apply(table, batch.Op{Verb: batch.Merge, Key: key, Value: []byte("x")})
	}
	if e := table.Get(key, kv.HashOf(key), Latest, new(Scratch)); len(e.Value) != n {
		t.Errorf("the value has %d bytes, want %d", len(e.Value), n)
	}
	if table.Size() > 200*n {
		t.Errorf("%d operands take %d bytes", n, table.Size())
	}
}

func TestSumsThatReadsRememberCountAsMemory(t *testing.T) {
	for _, expiring := range []bool{false, true} {
		table, key := New(hook.Append{}), []byte("log")
		for i := range 4096 {
			op := batch.Op{Verb: batch.Merge, Key: key, Value: make([]byte, 100)}
			if expiring {
				op.Expiry = batch.TTL(time.Duration(i+1) * time.Hour)
			}
			apply(table, op)
		}
		before := table.Size()
		for range 3 {
			table.Get(key, kv.HashOf(key), Latest, &Scratch{Now: 1})
			apply(table, batch.Op{Verb: batch.Merge, Key: key})
		}
		if grown := table.Size() - before; grown < 409_600 || grown > 2*409_600 {
			t.Errorf("expiring %v: the table has grown by %d bytes", expiring, grown)
		}
		table.Unref()
	}
}

func TestReadersNeedNoLock(t *testing.T) {
	const n = 20_000
	table := New(nil)
	defer table.Unref()
	key := func(i kv.Seq) []byte { return fmt.Append(nil, i*7919%n) }
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for seq := kv.Seq(0); seq < n; {
				if seq = table.Last(); seq == 0 {
					continue
				}
				if e := table.Get(key(seq), kv.HashOf(key(seq)), seq, new(Scratch)); e == nil || !bytes.Equal(e.Value, key(seq)) {
					t.Errorf("write %d reads as %v", seq, e)
				}
				if got := len(keysOf(table, seq)); got != int(seq) {
					t.Errorf("a scan as of write %d has %d rows", seq, got)
				}
			}
		})
	}
	for seq := kv.Seq(1); seq <= n; seq++ {
		apply(table, batch.Op{Key: key(seq), Value: key(seq)})
	}
	readers.Wait()
}
