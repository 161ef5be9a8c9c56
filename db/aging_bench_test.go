package db_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

// BenchmarkExpiringCounter reads a counter of a million operands. Each has an expiry of its
// own, and one passes every millisecond.
func BenchmarkExpiringCounter(b *testing.B) {
	ctx, key, one := b.Context(), []byte("hits"), binary.BigEndian.AppendUint64(nil, 1)
	d, err := db.Open(ctx, b.TempDir(), &db.Options{MergeOperator: db.Int64Add()})
	must(b, err)
	defer d.Close(ctx)
	var batch db.Batch
	for i := range 1_000_000 {
		batch.MergeExpiring(key, one, db.TTL(time.Duration(i+1)*time.Millisecond))
	}
	_, err = d.Write(ctx, &batch, nil)
	must(b, err)
	get := func(b *testing.B) {
		value, err := d.Get(ctx, key)
		for err == nil && b.Loop() {
			value, err = d.GetInto(ctx, value[:0], key)
		}
		must(b, err)
	}
	b.Run("memtable", get)
	must(b, d.Flush(ctx))
	b.Run("table", get)
}

// BenchmarkCommitOfManyScans commits after 20,000 scans, against as many range deletes.
func BenchmarkCommitOfManyScans(b *testing.B) {
	ctx := b.Context()
	d, err := db.Open(ctx, b.TempDir(), nil)
	must(b, err)
	defer d.Close(ctx)
	for b.Loop() {
		b.StopTimer()
		tx, err := d.Begin(ctx, &db.TxnOptions{NoWait: true})
		must(b, err)
		var deletes db.Batch
		for i := range uint32(20_000) {
			for _, err := range tx.Scan(ctx, db.Prefix(binary.BigEndian.AppendUint32(nil, 2*i)), nil) {
				must(b, err)
			}
			deletes.DeleteRange(db.Prefix(binary.BigEndian.AppendUint32(nil, 2*i+1)))
		}
		_, err = d.Write(ctx, &deletes, &db.WriteOptions{NoWait: true})
		must(b, err)
		must(b, tx.Put([]byte("total"), nil))
		b.StartTimer()
		_, err = tx.Commit(ctx)
		must(b, err)
	}
}
