package db_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/db"
)

func Example_readReplica() {
	ctx, url := context.Background(), newURL()
	writer, err := db.Open(ctx, url, nil)
	fatalIf(err)
	defer writer.Close(ctx)

	replica, err := db.OpenReader(ctx, url, nil) // in any process
	fatalIf(err)
	defer replica.Close(ctx)

	var b db.Batch
	b.Put([]byte("plan"), []byte("gold"))
	seq, err := writer.Write(ctx, &b, nil) // hand seq to the client
	fatalIf(err)

	fatalIf(replica.WaitDurable(ctx, seq)) // which shows it to any replica
	value, err := replica.Get(ctx, []byte("plan"))
	fatalIf(err)
	fmt.Println(string(value))
	// Output: gold
}

func Example_failover() {
	ctx, url := context.Background(), newURL()
	old, err := db.Open(ctx, url, nil)
	fatalIf(err)
	defer old.Close(ctx)
	fatalIf(old.Put(ctx, []byte("k"), []byte("kept")))

	standby, err := db.OpenReader(ctx, url, nil) // serves reads, which warms its cache
	fatalIf(err)
	writer, err := standby.Promote(ctx, nil) // when the old writer is thought dead
	fatalIf(err)
	defer writer.Close(ctx)

	err = old.Put(ctx, []byte("k"), []byte("too late"))
	fmt.Println(errors.Is(err, db.ErrFenced))
	printAll(ctx, writer)
	// Output:
	// true
	// k=kept
}

func Example_resharding() {
	ctx := context.Background()
	whole, low, high, joined := newURL(), newURL(), newURL(), newURL()
	d, err := db.Open(ctx, whole, nil)
	fatalIf(err)
	fatalIf(errors.Join(d.Put(ctx, []byte("ada"), []byte("1")), d.Put(ctx, []byte("zoe"), []byte("2"))))

	fatalIf(d.Release(ctx)) // stop writing first: a clone has only what came before it
	middle := []byte("m")
	fatalIf(db.Clone(ctx, low, db.Source{URL: whole, Keys: db.Range{End: middle}}, nil))
	fatalIf(db.Clone(ctx, high, db.Source{URL: whole, Keys: db.Range{Start: middle}}, nil))

	// Later, when both have stopped in their turn:
	fatalIf(db.Union(ctx, joined, []db.Source{{URL: low}, {URL: high}}, nil))

	printAt(ctx, high)
	printAt(ctx, joined)
	// Output:
	// zoe=2
	// ada=1
	// zoe=2
}
