package cluster_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/slatekv/slatekv/cluster"
)

func ExampleConnect() {
	ctx := context.Background()
	url, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(url)
	fmt.Println(runJobBesideANode(ctx, url, "127.0.0.1:0"))
	// Output: <nil>
}

func runJobBesideANode(ctx context.Context, url, listen string) error {
	d, err := cluster.Open(ctx, url, listen, nil) // listen is an address such as ":7070"
	if err != nil {
		return err
	}
	defer d.Close(ctx)

	job, err := cluster.Connect(ctx, url, nil) // usually in another process
	if err != nil {
		return err
	}
	defer job.Close(ctx)
	return job.Put(ctx, []byte("report"), []byte("done"))
}

// Each replica of a program makes the same call. Here two of them share a process and a folder.
func ExampleOpen() {
	ctx := context.Background()
	url, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(url)
	first, err := cluster.Open(ctx, url, "127.0.0.1:0", nil)
	if err != nil {
		log.Fatal(err)
	}
	second, err := cluster.Open(ctx, url, "127.0.0.1:0", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer second.Close(ctx)

	if err := second.Put(ctx, []byte("greeting"), []byte("hello")); err != nil {
		log.Fatal(err)
	}
	value, err := first.Get(ctx, []byte("greeting"))
	fmt.Println(string(value), err, second.Stats().Role)

	if err := first.Close(ctx); err != nil {
		log.Fatal(err)
	}
	err = second.Delete(ctx, []byte("greeting"))
	fmt.Println(err, second.Stats().Role)
	// Output:
	// hello <nil> follower
	// <nil> writer
}
