package tuple_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/tuple"
)

func Example() {
	ctx := context.Background()
	d, err := db.Open(ctx, "mem://", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close(ctx)

	var b db.Batch
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	b.Put(tuple.Key("login", 7, tuple.Desc(noon)), []byte("phone"))
	b.Put(tuple.Key("login", 7, tuple.Desc(noon.Add(time.Hour))), []byte("laptop"))
	b.Put(tuple.Key("login", 70, tuple.Desc(noon)), []byte("another user's"))
	if _, err := d.Write(ctx, &b, nil); err != nil {
		log.Fatal(err)
	}

	for row, err := range d.Scan(ctx, db.Prefix(tuple.Key("login", 7)), nil) { // newest first
		if err != nil {
			log.Fatal(err)
		}
		var at time.Time
		if err := tuple.Parse(row.Key, new(string), new(int), tuple.Desc(&at)); err != nil {
			log.Fatal(err)
		}
		fmt.Println(at.Format(time.Kitchen), string(row.Value))
	}
	// Output:
	// 1:00PM laptop
	// 12:00PM phone
}
