package db_test

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
)

func ship(ctx context.Context, d *db.DB, after db.Seq) error { // as read from "position"
	feed, err := d.Feed(ctx, after)
	if err != nil {
		return err
	}
	defer feed.Close()
	feed.Only(db.Prefix([]byte("order/"))) // which holds nothing that this function writes
	for {
		commit, err := feed.Next(ctx)
		if err != nil {
			return err
		}
		var b db.Batch
		for _, change := range commit.Changes {
			b.Put(append([]byte("shipped/"), change.Key...), change.Value)
		}
		b.Put([]byte("position"), db.EncodeInt64(int64(commit.Seq)))
		if _, err := d.Write(ctx, &b, &db.WriteOptions{NoWait: true}); err != nil {
			return err
		}
	}
}

// A consumer that keeps its results and its position in the database that it follows.
func ExampleFeed_Only() {
	ctx, d := openWith(&db.Options{Retention: 24 * time.Hour}, "order/1", "lamp", "user/1", "ann")
	defer d.Close(ctx)

	running, stop := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- ship(running, d, 0) }()

	shipments, err := d.Feed(ctx, 0)
	fatalIf(err)
	defer shipments.Close()
	shipments.Only(db.Prefix([]byte("shipped/")))
	commit, err := shipments.Next(ctx)
	fatalIf(err)
	stop()
	fmt.Printf("%s=%s, %v\n", commit.Changes[0].Key, commit.Changes[0].Value, <-stopped)
	// Output: shipped/order/1=lamp, context canceled
}
