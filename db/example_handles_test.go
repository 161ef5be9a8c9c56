package db_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
)

func ExampleKeyring() {
	ctx, url := context.Background(), newURL()
	key := make([]byte, 32) // a real program keeps this in its secret store
	_, _ = rand.Read(key)

	keys := &db.Keyring{Current: "first", Keys: map[db.KeyID][]byte{"first": key}}
	d, err := db.Open(ctx, url, &db.Options{Keyring: keys})
	fatalIf(err)

	defer d.Close(ctx)
	fatalIf(d.Put(ctx, []byte("pin"), []byte("1234")))
	printAll(ctx, d)
	_, err = db.OpenReader(ctx, url, nil)
	fmt.Println("refused without the key:", errors.Is(err, db.ErrInvalid))
	// Output:
	// pin=1234
	// refused without the key: true
}

func ExampleReader() {
	url := newURL()
	ctx, d := openAt(url, nil)
	defer d.Close(ctx)

	r, err := db.OpenReader(ctx, url, nil) // in any process
	fatalIf(err)
	defer r.Close(ctx)
	seq, err := d.PutWith(ctx, []byte("status"), []byte("shipped"), nil)
	fatalIf(err)
	fatalIf(r.WaitDurable(ctx, seq)) // the reader now shows that write

	printAll(ctx, r)
	// Output: status=shipped
}

func ExampleOptions_noPin() {
	url := newURL()
	ctx, d := openAt(url, nil, "status", "shipped")
	defer d.Close(ctx)

	r, err := db.OpenReader(ctx, url, &db.Options{NoPin: true})
	fatalIf(err)
	defer r.Close(ctx)

	printAll(ctx, r)
	fmt.Println(r.Stats().Requests.Put.Requests, "PUTs")
	// Output:
	// status=shipped
	// 0 PUTs
}

func ExampleReader_Promote() {
	url := newURL()
	ctx, old := openAt(url, nil)
	defer old.Close(ctx)
	fatalIf(old.Put(ctx, []byte("1"), []byte("before")))
	standby, err := db.OpenReader(ctx, url, nil)
	fatalIf(err)

	d, err := standby.Promote(ctx, nil)
	fatalIf(err)
	defer d.Close(ctx)

	fatalIf(d.Put(ctx, []byte("2"), []byte("after")))
	printAll(ctx, d)
	fmt.Println("fenced:", errors.Is(old.Sync(ctx), db.ErrFenced))
	// Output:
	// 1=before
	// 2=after
	// fenced: true
}

func ExampleFeed() {
	ctx, d := openWith(nil, "old", "row")
	defer d.Close(ctx)

	feed, err := d.Feed(ctx, d.Stats().Durable) // from now on
	fatalIf(err)
	defer feed.Close()
	fatalIf(d.Put(ctx, []byte("new"), []byte("row")))
	commit, err := feed.Next(ctx)
	fatalIf(err)
	for _, change := range commit.Changes {
		fmt.Printf("%v %s\n", change.Op, change.Key)
	}
	// Output: put new
}

func ExampleNewBudget() {
	ctx := context.Background()

	budget, err := db.NewBudget(db.Limits{Memory: 64 << 20})
	fatalIf(err)
	shared, err := cache.New(cache.Options{RAM: 128 << 20})
	fatalIf(err)
	defer shared.Close() // after the databases
	o := &db.Options{Budget: budget, Cache: shared}

	for _, tenant := range []string{"ann", "bo"} {
		d, err := db.Open(ctx, "mem://", o)
		fatalIf(err)
		defer d.Close(ctx)
		fatalIf(d.Put(ctx, []byte("owner"), []byte(tenant)))
		printAll(ctx, d)
	}
	// Output:
	// owner=ann
	// owner=bo
}
