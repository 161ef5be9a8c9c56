package db_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

var noWait = &db.WriteOptions{NoWait: true}

func must(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

func openFolder(tb testing.TB, o *db.Options) *db.DB {
	d, err := db.Open(tb.Context(), tb.TempDir(), o)
	must(tb, err)
	tb.Cleanup(func() { must(tb, d.Close(context.Background())) })
	return d
}

func rowKey(dst []byte, i int) []byte {
	return binary.BigEndian.AppendUint64(append(dst[:0], "row/"...), uint64(i))
}

// write applies n operations in batches, without waiting.
func write(tb testing.TB, d *db.DB, n int, op func(b *db.Batch, key []byte)) {
	var b db.Batch
	var key []byte
	for i := range n {
		key = rowKey(key, i)
		op(&b, key)
		if b.Len() == 1000 || i == n-1 {
			_, err := d.Write(tb.Context(), &b, noWait)
			must(tb, err)
			b.Reset()
		}
	}
}

// loaded returns a database with n rows of 100 random bytes, all in tables.
func loaded(tb testing.TB, n int, o *db.Options) *db.DB {
	d, value, random := openFolder(tb, o), make([]byte, 100), rand.NewChaCha8([32]byte{})
	write(tb, d, n, func(b *db.Batch, key []byte) {
		_, _ = random.Read(value)
		b.Put(key, value)
	})
	must(tb, d.Flush(tb.Context()))
	return d
}

func count(tb testing.TB, r db.Readable, keys db.Range) (n int) {
	for _, err := range r.Scan(tb.Context(), keys, &db.ScanOptions{Borrow: true}) {
		must(tb, err)
		n++
	}
	return n
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector makes pools drop what they hold")
	}
	d, ctx := loaded(t, 5000, nil), t.Context()
	key, buf := rowKey(nil, 7), make([]byte, 0, 100)
	cursor := d.Cursor(ctx, db.Range{}, &db.ScanOptions{Borrow: true})
	defer cursor.Close()
	var b db.Batch
	b.Put([]byte("written"), buf[:50])
	for name, call := range map[string]func() error{
		"a cached GetInto": func() error { _, err := d.GetInto(ctx, buf, key); return err },
		"a borrowed row":   func() error { cursor.Next(); _ = cursor.Row(); return cursor.Err() },
		"a no-wait Write":  func() error { _, err := d.Write(ctx, &b, noWait); return err },
	} {
		if n := testing.AllocsPerRun(2000, func() { must(t, call()) }); n != 0 {
			t.Errorf("%s allocates %v times", name, n)
		}
	}
}

func BenchmarkGet(b *testing.B) {
	keyring := &db.Keyring{Current: "k", Keys: map[db.KeyID][]byte{"k": make([]byte, 32)}}
	for name, o := range map[string]*db.Options{"cached": {}, "table": {CacheRAM: 4 << 20}, "encrypted table": {CacheRAM: 4 << 20, Keyring: keyring}} {
		b.Run(name, func(b *testing.B) {
			d := loaded(b, 200_000, o)
			var key, value []byte
			var err error
			for b.Loop() {
				key = rowKey(key, rand.IntN(200_000))
				value, err = d.GetInto(b.Context(), value[:0], key)
				must(b, err)
			}
		})
	}
}

func BenchmarkGetMany(b *testing.B) {
	d, keys := loaded(b, 200_000, nil), make([][]byte, 100)
	for b.Loop() {
		for i := range keys {
			keys[i] = rowKey(keys[i], rand.IntN(200_000))
		}
		_, err := d.GetMany(b.Context(), keys, &db.ReadOptions{NoCache: true})
		must(b, err)
	}
}

func BenchmarkWrite(b *testing.B) {
	value := make([]byte, 100)
	for name, op := range map[string]func(*db.Batch, []byte){
		"put":          func(b *db.Batch, key []byte) { b.Put(key, value) },
		"put with TTL": func(b *db.Batch, key []byte) { b.PutExpiring(key, value, db.TTL(time.Second)) },
		"merge":        func(b *db.Batch, key []byte) { b.Merge(key, value[:8]) },
		"delete range": func(b *db.Batch, key []byte) { b.DeleteRange(db.Range{Start: key, End: append(key, 0)}) },
	} {
		b.Run(name, func(b *testing.B) {
			d := openFolder(b, &db.Options{MergeOperator: db.Int64Add()})
			var batch db.Batch
			key := make([]byte, 0, 16)
			for b.Loop() {
				batch.Reset()
				op(&batch, rowKey(key, rand.IntN(1_000_000)))
				_, err := d.Write(b.Context(), &batch, noWait)
				must(b, err)
			}
		})
	}
}

func BenchmarkIngest(b *testing.B) {
	d, row := openFolder(b, nil), db.Row{Value: make([]byte, 100)}
	_, err := d.Ingest(b.Context(), func(yield func(db.Row, error) bool) {
		for i := range b.N {
			row.Key = rowKey(row.Key, i)
			if !yield(row, nil) {
				return
			}
		}
	})
	must(b, err)
}

func BenchmarkTransaction(b *testing.B) {
	d, key := loaded(b, 1000, nil), rowKey(nil, 1)
	for b.Loop() {
		_, err := d.UpdateWith(b.Context(), &db.TxnOptions{NoWait: true}, func(tx *db.Txn) error {
			value, err := tx.Get(b.Context(), key)
			return errors.Join(err, tx.Put(key, value))
		})
		must(b, err)
	}
}

func BenchmarkCompareAndSwap(b *testing.B) {
	d, key := openFolder(b, nil), []byte("k")
	must(b, d.Put(b.Context(), key, key))
	for b.Loop() {
		_, err := d.CompareAndSwap(b.Context(), key, key, key)
		must(b, err)
	}
}

func BenchmarkSnapshot(b *testing.B) {
	d := loaded(b, 1000, nil)
	for b.Loop() {
		s, err := d.Snapshot(nil)
		must(b, err)
		s.Close()
	}
}

func BenchmarkEstimate(b *testing.B) {
	d := loaded(b, 1_000_000, nil)
	for b.Loop() {
		_, err := d.Estimate(b.Context(), db.Range{Start: rowKey(nil, 1000), End: rowKey(nil, 900_000)})
		must(b, err)
	}
}

func BenchmarkPrefixScan(b *testing.B) {
	for name, o := range map[string]*db.Options{"plain": {NoUpkeep: true}, "filtered": {NoUpkeep: true, PrefixExtractor: db.FixedPrefix(12)}} {
		b.Run(name, func(b *testing.B) {
			d := openFolder(b, o)
			for run := range 10 {
				write(b, d, 100_000, func(b *db.Batch, key []byte) {
					if int(binary.BigEndian.Uint64(key[4:]))%10 == run {
						b.Put(append(key, "/field"...), key)
					}
				})
				must(b, d.Flush(b.Context()))
			}
			for b.Loop() {
				count(b, d, db.Prefix(rowKey(nil, rand.IntN(90_000))))
			}
		})
	}
}

type keepAll struct{}

func (keepAll) Name() string                                 { return "keep-all" }
func (keepAll) Filter(_, value []byte) ([]byte, bool, error) { return value, true, nil }

func BenchmarkFilteredCompaction(b *testing.B) {
	d := loaded(b, 1_000_000, &db.Options{CompactionFilter: keepAll{}})
	b.SetBytes(d.Stats().TableBytes)
	for b.Loop() {
		must(b, d.Compact(b.Context(), &db.CompactOptions{Full: true}))
	}
}

// BenchmarkWorstCases reads straight after the writes, with no compaction to help.
func BenchmarkWorstCases(b *testing.B) {
	for _, n := range []int{1_000_000, 10_000_000} {
		b.Run(fmt.Sprint("get after merges/", n), func(b *testing.B) {
			d, key, one := openFolder(b, &db.Options{MergeOperator: db.Int64Add(), NoUpkeep: true}), []byte("n"), db.EncodeInt64(1)
			write(b, d, n, func(b *db.Batch, _ []byte) { b.Merge(key, one) })
			for b.Loop() {
				value, err := d.Get(b.Context(), key)
				if sum, _ := db.DecodeInt64(value); err != nil || sum != int64(n) {
					b.Fatal(sum, err)
				}
			}
		})
		b.Run(fmt.Sprint("scan across deletes/", n), func(b *testing.B) {
			d := loaded(b, n+1, &db.Options{NoUpkeep: true})
			write(b, d, n, (*db.Batch).Delete)
			scanExpecting(b, d, 1)
		})
		b.Run(fmt.Sprint("scan across one range delete/", n), func(b *testing.B) {
			d := loaded(b, n+1, &db.Options{NoUpkeep: true})
			must(b, d.DeleteRange(b.Context(), db.Range{End: rowKey(nil, n)}))
			scanExpecting(b, d, 1)
		})
		b.Run(fmt.Sprint("scan across range deletes/", n/100), func(b *testing.B) {
			d, i := loaded(b, n, &db.Options{NoUpkeep: true}), 0
			write(b, d, n/100, func(b *db.Batch, _ []byte) {
				b.DeleteRange(db.Range{Start: rowKey(nil, i+1), End: rowKey(nil, i+100)})
				i += 100
			})
			scanExpecting(b, d, n/100)
		})
	}
}

func scanExpecting(b *testing.B, d *db.DB, rows int) {
	for b.Loop() {
		if got := count(b, d, db.Range{}); got != rows {
			b.Fatalf("found %d rows, want %d", got, rows)
		}
	}
}
