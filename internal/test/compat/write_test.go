package compat

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/wasm"
	"github.com/slatekv/slatekv/wasm/example"
)

var newVersion = flag.String("write", "", "write samples to this new `folder`, such as testdata/v3")

func TestWriteNewSamples(t *testing.T) {
	if *newVersion == "" {
		t.Skip("needs -write")
	}
	check(t, os.Mkdir(*newVersion, 0o755)) // which refuses to replace a released one
	t.Run("first format", func(t *testing.T) { writeSamples(t, *newVersion) })
	t.Run("folder", func(t *testing.T) { writeFolder(t, filepath.Join(*newVersion, "folder")) })
	for name, keys := range stories {
		synctest.Test(t, func(t *testing.T) { writeStory(t, *newVersion, name, keys) })
	}
}

// writeSamples leaves in dir the samples that every format has had.
func writeSamples(t *testing.T, dir string) {
	store := samples(t)
	writeSample(t, "plain", db.Options{})
	writeSample(t, "encrypted", db.Options{Keyring: &db.Keyring{Current: "old", Keys: keyring.Keys}, WALStore: root + "encrypted-wal"})

	op := must(wasm.New(t.Context(), "sum", example.Module(), nil))
	defer op.Close()
	d := must(db.Open(t.Context(), root+"wasm", &db.Options{MergeOperator: op, NoUpkeep: true}))
	for n := range int64(4) {
		check(t, d.Merge(t.Context(), []byte("n"), db.EncodeInt64(n)))
		check(t, d.Flush(t.Context()))
	}
	check(t, d.Close(t.Context()))
	save(t, store, dir)
}

func save(t *testing.T, store *objstore.Client, dir string) {
	for object, err := range store.ListAll(t.Context(), "") {
		check(t, err)
		path := filepath.Join(dir, object.Name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o755))
		check(t, os.WriteFile(path, must(store.Get(t.Context(), object.Name, "")).Data, 0o644))
	}
}

// writeSample leaves a database that crashed with writes in its WAL, with a
// checkpoint, a clone of part of that, and a backup of it.
func writeSample(t *testing.T, name string, o db.Options) {
	ctx, url := t.Context(), root+name
	o.MergeOperator, o.PrefixExtractor, o.NoUpkeep = db.Append(), db.DelimitedPrefix('/'), true
	o.MemtableSize, o.BlockSize, o.Retention = 1<<20, 1024, time.Hour
	d := must(db.Open(ctx, url, &o))
	write := func(fill func(b *db.Batch)) {
		var b db.Batch
		fill(&b)
		must(d.Write(ctx, &b, nil))
	}
	write(func(b *db.Batch) {
		for i := range 300 {
			b.Put(rowKey(i), []byte(rowValue(i)))
		}
		b.Put([]byte("empty"), nil)
		b.Put([]byte("log"), []byte("a"))
		b.Put([]byte("gone"), []byte("must not show through"))
		b.PutExpiring([]byte("lasting"), []byte("until 2200"), db.At(farFuture))
	})
	check(t, d.Close(ctx))
	if o.Keyring != nil {
		o.Keyring = keyring
	}
	d = must(db.Open(ctx, url, &o))
	write(func(b *db.Batch) {
		b.Delete(rowKey(7))
		b.DeleteRange(db.Range{Start: rowKey(100), End: rowKey(150)})
		b.PutExpiring([]byte("gone"), []byte("expired"), db.TTL(time.Millisecond))
		b.Merge([]byte("log"), []byte("b"))
		b.MergeExpiring([]byte("log"), []byte("c"), db.At(farFuture))
		b.MergeExpiring([]byte("log"), []byte("expired"), db.TTL(time.Millisecond))
		b.Merge([]byte("sum"), []byte("x"))
	})
	must(d.Ingest(ctx, func(yield func(db.Row, error) bool) {
		yield(db.Row{Key: []byte("ingested"), Value: []byte("in bulk")}, nil)
	}))
	write(func(b *db.Batch) {
		b.Merge([]byte("log"), []byte("d"))
		b.Merge([]byte("sum"), []byte("y"))
		b.Put([]byte("z/first in the WAL"), []byte("1"))
	})
	must(d.Checkpoint(ctx, "middle", 0))
	with := db.Options{Keyring: o.Keyring}
	check(t, db.Clone(ctx, url+"-clone", db.Source{URL: url, Checkpoint: "middle", Keys: db.Range{Start: rowKey(50)}}, &with))
	must(db.Backup(ctx, url+"-backup", db.Source{URL: url, Checkpoint: "middle"}, &db.AdminOptions{Options: with}))

	crash := func() {
		ended, end := context.WithCancel(ctx)
		end()
		_ = d.Release(ended) // which leaves the stream open
	}
	crash()
	d = must(db.Open(ctx, url, &o))
	write(func(b *db.Batch) {
		b.Merge([]byte("log"), []byte("e"))
		b.Delete([]byte("empty"))
		b.DeleteRange(db.Range{Start: rowKey(280), End: rowKey(300)})
		b.PutExpiring([]byte("lasting"), []byte("until 2200"), db.At(farFuture))
		b.PutExpiring([]byte("z/expired"), nil, db.TTL(time.Millisecond))
		b.Put([]byte("z/last in the WAL"), []byte("2"))
	})
	crash()
}
