package db_test

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/db"
)

func ExampleDB_OpenValue() {
	ctx := context.Background()
	d, err := db.Open(ctx, "mem://", nil)
	fatalIf(err)
	defer d.Close(ctx)
	fatalIf(d.Put(ctx, []byte("film"), append(make([]byte, 1<<20), "Fin."...)))

	film, err := d.OpenValue(ctx, []byte("film"), nil)
	fatalIf(err)
	defer film.Close()
	tail := make([]byte, 4)
	_, err = film.ReadAt(tail, film.Size()-4)
	fatalIf(err)
	fmt.Println(string(tail))

	for row, err := range d.Scan(ctx, db.Range{}, &db.ScanOptions{KeysOnly: true}) {
		fatalIf(err)
		fmt.Printf("%s has %d bytes\n", row.Key, row.Size)
	}
	// Output:
	// Fin.
	// film has 1048580 bytes
}
