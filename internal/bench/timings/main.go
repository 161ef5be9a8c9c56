// Timings follows one database through its life on a store, and prints how long each
// one-off step took: opening, cold reads, cloning, failover and so on. It works below
// a random prefix, which it erases.
//
//	go run ./internal/bench/timings -store s3://bucket/scratch -records 10000000 [STEP...]
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/machine"
	"github.com/slatekv/slatekv/internal/bench/suite"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/all"
)

// A database is the one under test. Each step opens it, and leaves it closed.
type database struct {
	root, url string
	shape     dataset.Shape
	ram       int64
}

var steps = []struct {
	name string
	run  func(*database, context.Context) error
}{
	{"open", (*database).open},
	{"reads", (*database).reads},
	{"starved", (*database).smallCache},
	{"clones", (*database).clones},
	{"reader", (*database).reader},
	{"handover", (*database).handover},
	{"kill", (*database).kill},
	{"reclaim", (*database).reclaim},
}

func main() {
	l := database{shape: dataset.Shape{KeySize: 20, ValueSize: 400}}
	store := flag.String("store", "mem://timings", "the `URL` below which to work")
	flag.Int64Var(&l.shape.Records, "records", 1_000_000, "rows to load")
	flag.Int64Var(&l.ram, "ram", 640<<20, "`bytes` for the cache")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := l.run(ctx, *store, flag.Args())
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (l *database) run(ctx context.Context, store string, only []string) (err error) {
	if l.root, err = objstore.Join(store, "timings-"+rand.Text()); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, suite.Erase(ctx, l.root)) }()
	l.url = l.below("db")
	sampler := machine.NewSampler(ctx)
	if err := l.load(ctx); err != nil {
		return err
	}
	for _, step := range steps {
		if len(only) == 0 || slices.Contains(only, step.name) {
			if err := step.run(l, ctx); err != nil {
				return fmt.Errorf("%s: %w", step.name, err)
			}
		}
	}
	sampler.Sample(ctx)
	fmt.Printf("peak RSS: %d MiB\n", sampler.PeakRSS()>>20)
	return nil
}

func (l *database) below(name string) string {
	url, _ := objstore.Join(l.root, name) // root is itself the result of a Join
	return url
}

func (l *database) options() *db.Options { return &db.Options{CacheRAM: l.ram} }

// write opens the database, calls f, and closes it.
func (l *database) write(ctx context.Context, f func(*db.DB) error) error {
	d, err := db.Open(ctx, l.url, l.options())
	if err != nil {
		return err
	}
	return errors.Join(f(d), d.Close(ctx))
}

// stored returns the bytes that the database occupies.
func (l *database) stored(ctx context.Context) (bytes float64, err error) {
	store, err := objstore.Open(ctx, l.url)
	if err != nil {
		return 0, err
	}
	defer store.Close()
	for object, err := range objstore.NewClient(store, objstore.ClientOptions{}).ListAll(ctx, "") {
		if err != nil {
			return 0, err
		}
		bytes += float64(object.Size)
	}
	return bytes, nil
}

// timed calls f n times, and prints and returns the median time.
func timed(what string, n int, f func() error) (time.Duration, error) {
	times := make([]time.Duration, n)
	for i := range times {
		start := time.Now()
		if err := f(); err != nil {
			return 0, err
		}
		times[i] = time.Since(start)
	}
	return summarise(what, times), nil
}

func summarise(what string, times []time.Duration) time.Duration {
	slices.Sort(times)
	median := times[len(times)/2]
	fmt.Printf("%s: median %v, max %v, of %d\n", what, median.Round(100*time.Microsecond), slices.Max(times).Round(100*time.Microsecond), len(times))
	return median
}
