package compactor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
)

func ExampleRun() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := compactor.Run(ctx, "./data", &compactor.Options{Jobs: 4}); err != nil {
		log.Print(err)
	}
}

func ExampleRunOnce() {
	ctx, url := context.Background(), "mem://compactor-example"
	d, err := db.Open(ctx, url, &db.Options{NoUpkeep: true})
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close(ctx)
	for version := range byte(3) {
		if err := errors.Join(d.Put(ctx, []byte("key"), []byte{version}), d.Flush(ctx)); err != nil {
			log.Fatal(err)
		}
	}

	// The writer is not disturbed.
	stats, err := compactor.RunOnce(ctx, url, &compactor.Options{Full: true})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("runs:", stats.Runs, "debt:", stats.Debt)
	// Output: runs: 1 debt: 0
}
