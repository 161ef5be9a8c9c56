package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/slatekv/slatekv/db"
)

// copyFromPebble is the recipe in docs/migrating.md.
func copyFromPebble(ctx context.Context, from *pebble.DB, to *db.DB) error {
	it, err := from.NewIter(nil)
	if err != nil {
		return err
	}
	_, err = to.Ingest(ctx, func(yield func(db.Row, error) bool) {
		for it.First(); it.Valid(); it.Next() {
			value, err := it.ValueAndErr()
			if !yield(db.Row{Key: it.Key(), Value: value}, err) {
				return
			}
		}
		if err := it.Error(); err != nil {
			yield(db.Row{}, err) // so that no partial copy appears
		}
	})
	return errors.Join(err, it.Close())
}

func Example_copyFromPebble() {
	fatalIf := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx := context.Background()
	from, err := pebble.Open("", &pebble.Options{FS: vfs.NewMem(), Logger: quietLogger{pebble.DefaultLogger}})
	fatalIf(err)
	defer from.Close()
	fatalIf(from.Set([]byte("pear"), []byte("2"), nil))
	fatalIf(from.Set([]byte("apple"), []byte("1"), nil))
	fatalIf(from.Flush())
	to, err := db.Open(ctx, "mem://", nil)
	fatalIf(err)
	defer to.Close(ctx)

	fatalIf(copyFromPebble(ctx, from, to))

	for row, err := range to.Scan(ctx, db.Range{}, nil) {
		fatalIf(err)
		fmt.Printf("%s=%s\n", row.Key, row.Value)
	}
	// Output:
	// apple=1
	// pear=2
}
