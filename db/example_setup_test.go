package db_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"

	"github.com/slatekv/slatekv/db"
)

func fatalIf(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// newURL returns an unused place in memory, which any number of handles can open.
func newURL() string { return "mem://" + rand.Text() }

// openAt returns a new database that holds these keys and values.
func openAt(url string, o *db.Options, pairs ...string) (context.Context, *db.DB) {
	ctx := context.Background()
	d, err := db.Open(ctx, url, o)
	fatalIf(err)
	for ; len(pairs) > 0; pairs = pairs[2:] {
		fatalIf(d.Put(ctx, []byte(pairs[0]), []byte(pairs[1])))
	}
	return ctx, d
}

// openWith is openAt for a database that needs no URL.
func openWith(o *db.Options, pairs ...string) (context.Context, *db.DB) {
	return openAt("mem://", o, pairs...)
}

func printAll(ctx context.Context, r db.Readable) {
	for row, err := range r.Scan(ctx, db.Range{}, nil) {
		fatalIf(err)
		fmt.Printf("%s=%s\n", row.Key, row.Value)
	}
}

// printAt prints the rows of the database at url.
func printAt(ctx context.Context, url string) {
	r, err := db.OpenReader(ctx, url, nil)
	fatalIf(err)
	printAll(ctx, r)
	fatalIf(r.Close(ctx))
}
