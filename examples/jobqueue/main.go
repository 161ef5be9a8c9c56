// Jobqueue is a durable job queue with leases. It adds the files that it is given,
// and then prints the SHA-256 of every file in the queue, four at a time:
//
//	go run ./examples/jobqueue ./queue *.iso
//
// Kill it and run it again without the files: it finishes the rest. A job that fails
// three times is set aside under the prefix dead/.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/db"
	_ "github.com/slatekv/slatekv/objstore/s3"
)

const workers = 4

func main() {
	if len(os.Args) < 2 || os.Args[1] == "-h" || os.Args[1] == "--help" {
		log.Fatal("usage: jobqueue URL [FILE...]")
	}
	if err := run(context.Background(), os.Args[1], os.Args[2:], log.New(os.Stdout, "", 0)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, files []string, out *log.Logger) (err error) {
	d, err := db.Open(ctx, url, nil)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close(ctx)) }()

	q := &queue{db: d, lease: 10 * time.Second, maxAttempts: 3}
	if err := q.add(ctx, files...); err != nil {
		return err
	}
	group, working := errgroup.WithContext(ctx)
	for range workers {
		group.Go(func() error {
			return q.drain(working, func(_ context.Context, path []byte) error { return digest(string(path), out) })
		})
	}
	return group.Wait()
}

func digest(path string, out *log.Logger) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, f); err != nil {
		return err
	}
	return out.Output(0, fmt.Sprintf("%x  %s", sum.Sum(nil), path))
}
