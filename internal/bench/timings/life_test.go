package timings

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"testing"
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
	retention time.Duration
}

var steps = []struct {
	name string
	run  func(*database, context.Context) error
}{
	{"open", (*database).open},
	{"reads", (*database).reads},
	{"everyday", (*database).everyday},
	{"starved", (*database).smallCache},
	{"clones", (*database).clones},
	{"reader", (*database).reader},
	{"handover", (*database).handover},
	{"kill", (*database).kill},
	{"reclaim", (*database).reclaim},
}

var (
	storeURL = flag.String("store", "mem://timings", "the `URL` below which to work")
	records  = flag.Int64("records", 1_000_000, "rows to load")
	ram      = flag.Int64("ram", 640<<20, "`bytes` for the cache")
)

func BenchmarkLife(b *testing.B) {
	ctx, stop := signal.NotifyContext(b.Context(), os.Interrupt)
	defer stop()
	check := func(b *testing.B, err error) {
		b.Helper()
		if err != nil {
			b.Fatal(err)
		}
	}
	root, err := objstore.Join(*storeURL, "timings-"+rand.Text())
	check(b, err)
	defer func() { check(b, suite.Erase(ctx, root)) }()
	l := &database{root: root, shape: dataset.Shape{Records: *records, KeySize: 20, ValueSize: 400}, ram: *ram, retention: -1}
	l.url = l.below("db")
	sampler := machine.NewSampler(ctx)
	check(b, l.load(ctx))
	for _, step := range steps {
		b.Run(step.name, func(b *testing.B) { check(b, step.run(l, ctx)) })
	}
	sampler.Sample(ctx)
	fmt.Printf("peak RSS: %d MiB\n", sampler.PeakRSS()>>20)
}

func (l *database) below(name string) string {
	url, _ := objstore.Join(l.root, name) // root is itself the result of a Join
	return url
}

func (l *database) options() *db.Options { return &db.Options{CacheRAM: l.ram, Retention: l.retention} }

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
	fmt.Printf("%s: median %v, max %v, of %d\n", what, rounded(median), rounded(slices.Max(times)), len(times))
	return median
}

// rounded keeps three digits.
func rounded(d time.Duration) time.Duration {
	unit := time.Duration(1)
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
