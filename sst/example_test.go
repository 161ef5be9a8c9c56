package sst_test

import (
	"fmt"
	"log"

	"github.com/slatekv/slatekv/sst"
)

// This writes a table in memory, and reads it back.
func Example() {
	w, err := sst.NewWriter(sst.WriterOptions{Compress: true})
	if err != nil {
		log.Fatal(err)
	}
	for _, e := range []sst.Entry{
		{Key: []byte("apple"), Value: []byte("red"), Seq: 1},
		{Key: []byte("banana"), Kind: sst.Tombstone, Seq: 3},
		{Key: []byte("cherry"), Value: []byte("dark"), Seq: 2},
	} {
		if err := w.Add(&e); err != nil {
			log.Fatal(err)
		}
	}
	w.DeleteRange(sst.Range{Start: []byte("x"), End: []byte("z")})
	data, info, err := w.Finish()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("rows:", info.Rows, "range deletes:", info.RangeDeletes)

	table, err := sst.Parse(data, nil)
	if err != nil {
		log.Fatal(err)
	}
	for e, err := range table.All() {
		if err != nil {
			log.Fatal(err)
		}
		if e.Kind == sst.Value {
			fmt.Printf("%s is %s\n", e.Key, e.Value)
		}
	}
	sst.Free(data)
	// Output:
	// rows: 3 range deletes: 1
	// apple is red
	// cherry is dark
}
