package gc_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
)

func ExampleRunOnce() {
	ctx, url := context.Background(), "mem://gc-example"
	d, err := db.Open(ctx, url, &db.Options{NoUpkeep: true})
	if err != nil {
		log.Fatal(err)
	}
	// Closing moves the write to a table, which leaves its slot of the WAL as garbage.
	if err := errors.Join(d.Put(ctx, []byte("key"), []byte("value")), d.Close(ctx)); err != nil {
		log.Fatal(err)
	}

	for range 2 {
		report, err := gc.RunOnce(ctx, url, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("slots deleted:", report.Slots)
	}
	// Output:
	// slots deleted: 1
	// slots deleted: 0
}
