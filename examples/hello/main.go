// Hello is the example in the README. It keeps its database in ./data.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/slatekv/slatekv/db"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	d, err := db.Open(ctx, "./data", nil) // or "s3://bucket/app", or "mem://"
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close(ctx)) }()

	// Put returns once the write is durable.
	if err := d.Put(ctx, []byte("greeting/en"), []byte("hello")); err != nil {
		return err
	}
	for row, err := range d.Scan(ctx, db.Prefix([]byte("greeting/")), nil) {
		if err != nil {
			return err
		}
		fmt.Printf("%s: %s\n", row.Key, row.Value)
	}
	return nil
}
