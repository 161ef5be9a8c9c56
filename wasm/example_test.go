package wasm_test

import (
	"context"
	"fmt"
	"log"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/wasm"
	"github.com/slatekv/slatekv/wasm/example"
)

func Example() {
	ctx := context.Background()

	op, err := wasm.New(ctx, "ledger.add", example.Module(), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer op.Close()
	d, err := db.Open(ctx, "mem://", &db.Options{MergeOperator: op})
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close(ctx)

	for _, amount := range []int64{100, -30} {
		if err := d.Merge(ctx, []byte("balance"), db.EncodeInt64(amount)); err != nil {
			log.Fatal(err)
		}
	}
	value, err := d.Get(ctx, []byte("balance"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(db.DecodeInt64(value))
	// Output: 70 <nil>
}
