package db_test

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
)

func ExampleDB_Restore() {
	ctx, url := context.Background(), "mem://history"
	d, err := db.Open(ctx, url, &db.Options{Retention: time.Hour}) // any other store keeps a day by default
	fatalIf(err)
	defer d.Close(ctx)
	fatalIf(d.Put(ctx, []byte("user/1"), []byte("Ann")))

	good := d.Stats().Durable
	fatalIf(d.DeleteRange(ctx, db.Prefix([]byte("user/")))) // a mistake

	past, err := db.OpenAt(ctx, url, db.AtSeq(good), nil) // or db.AtTime(t)
	fatalIf(err)
	defer past.Close(ctx)
	name, err := past.Get(ctx, []byte("user/1"))
	fatalIf(err)

	_, err = d.Restore(ctx, db.AtSeq(good), db.Prefix([]byte("user/")))
	fatalIf(err)

	restored, err := d.Get(ctx, []byte("user/1"))
	fatalIf(err)
	fmt.Println(string(name), string(restored))
	for c, err := range db.Commits(ctx, url, db.AtSeq(good), db.Range{}, nil) {
		fatalIf(err)
		fmt.Printf("write %d: %d changes, bypass %q\n", c.Seq, len(c.Changes), c.Bypass)
	}
	// Output:
	// Ann Ann
	// write 2: 1 changes, bypass ""
	// write 3: 0 changes, bypass "restore"
}
