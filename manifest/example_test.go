package manifest_test

import (
	"context"
	"fmt"
	"log"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

func Example() {
	ctx, store := context.Background(), objstore.NewMemory()
	d, err := db.OpenStore(ctx, store, nil)
	fatalIf(err)
	fatalIf(d.Put(ctx, []byte("greeting"), []byte("hello")))
	fatalIf(d.Close(ctx))

	state, err := manifest.Open(store, nil, nil).Read(ctx)
	fatalIf(err)
	for _, table := range state.Runs[0].Within(manifest.Range{Start: []byte("g")}) {
		fmt.Printf("%d row from %q on, as of write %d\n", table.Rows, table.Range().Start, state.Flushed)
	}
	// Output: 1 row from "greeting" on, as of write 1
}

func fatalIf(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
