package objstore_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/slatekv/slatekv/objstore"
)

func Example() {
	ctx := context.Background()
	store, err := objstore.Open(ctx, "mem://")
	if err != nil {
		log.Fatal(err)
	}
	var meter objstore.Meter
	client := objstore.NewClient(store, objstore.ClientOptions{Meter: &meter})
	defer client.Close()

	first, err := client.Put(ctx, "leader", []byte("a"), objstore.Condition{Absent: true})
	if err != nil {
		log.Fatal(err)
	}
	// Of two that replace the same version, only one succeeds.
	for _, rival := range []string{"b", "c"} {
		_, err := client.Put(ctx, "leader", []byte(rival), objstore.Condition{Match: first})
		fmt.Println(rival, "lost:", errors.Is(err, objstore.ErrCondition))
	}
	fmt.Println(meter.Usage().Put.Requests, "PUTs")
	// Output:
	// b lost: false
	// c lost: true
	// 3 PUTs
}
