// Command bench times slatekv beside Pebble, and prints the ratios as Markdown. It is
// a module of its own, so that users of slatekv never download Pebble.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/slatekv/slatekv/internal/bench/workload"
	"github.com/slatekv/slatekv/internal/tool/settings"
)

const usage = `Usage:
  go run . [flags] [workload...]
  go run . shapes [flags] [shape...]

Names: %s

Flags:
%s`

// flags holds the settings that a trial needs.
type flags struct {
	Records           int64
	Clients           int
	Warmup, Duration  time.Duration
	Cache, Disk, Size int64
	Profiles          string
	Sync              bool
}

func main() {
	var err error
	if os.Getenv(childVariable) != "" {
		err = serve(context.Background())
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		err = run(ctx, os.Args[1:], os.Stdout)
		stop()
	}
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) (err error) {
	b := bench{out: out}
	ofShapes := len(args) > 0 && args[0] == "shapes"
	if ofShapes {
		args = args[1:]
	}
	names, err := b.parse(args, ofShapes)
	if err != nil {
		return err
	}
	if b.flags.Profiles != "" {
		if err := os.MkdirAll(b.flags.Profiles, 0o750); err != nil {
			return err
		}
	}
	if b.dir, err = filepath.Abs(b.dir); err == nil {
		b.dir, err = os.MkdirTemp(b.dir, "slatekv-bench-")
	}
	if err != nil {
		return fmt.Errorf("--dir: %w", err)
	}
	if ofShapes {
		b.compareShapes(ctx, names)
	} else {
		err = b.compareWorkloads(ctx, names)
	}
	return errors.Join(b.failures, err, ctx.Err(), os.RemoveAll(b.dir))
}

// parse reads and checks the command line, and returns the names on it.
func (b *bench) parse(args []string, ofShapes bool) ([]string, error) {
	f, set := &b.flags, pflag.NewFlagSet("bench", pflag.ContinueOnError)
	*f = flags{Cache: 640 << 20, Disk: 8 << 30, Size: 256 << 20}
	var known []string
	if ofShapes {
		f.Records, f.Warmup, f.Duration = 1_000_000, 500*time.Millisecond, 1500*time.Millisecond
		set.Var((*settings.Size)(&f.Size), "size", "the most keys and values of a shape")
		for _, s := range shapes {
			known = append(known, s.name)
		}
	} else {
		f.Records, f.Warmup, f.Duration = 10_000_000, 15*time.Second, 30*time.Second
		set.StringVar(&b.store, "store", "", "an s3:// `URL` for slatekv, in place of a folder")
		set.Var((*settings.Size)(&f.Disk), "cache-disk", "the size of slatekv's disk tier, with --store")
		for _, c := range benchmarks {
			known = append(known, c.name)
		}
	}
	set.Int64Var(&f.Records, "records", f.Records, "the number of rows")
	set.IntVar(&f.Clients, "clients", 64, "the number of closed-loop clients")
	set.DurationVar(&f.Warmup, "warmup", f.Warmup, "how long each side runs before it is timed")
	set.DurationVar(&f.Duration, "duration", f.Duration, "how long each side is timed")
	set.Var((*settings.Size)(&f.Cache), "cache-ram", "the size of each side's cache")
	set.IntVar(&b.runs, "runs", 1, "how often to run both sides; the table shows the run with the median ratio")
	set.BoolVar(&f.Sync, "sync", false, "make Pebble sync its WAL every 100 ms, as slatekv does")
	set.StringVar(&b.dir, "dir", os.TempDir(), "the `folder` below which both sides keep their files")
	set.StringVar(&f.Profiles, "cpuprofile", "", "write a profile of each of slatekv's timed steps into this `folder`")
	set.Usage = func() { fmt.Fprintf(b.out, usage, strings.Join(known, ", "), set.FlagUsages()) }
	if err := set.Parse(args); err != nil {
		return nil, err
	}
	for _, name := range set.Args() {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("there is no %q; choose from %s", name, strings.Join(known, ", "))
		}
	}
	switch {
	case b.store != "" && !strings.HasPrefix(b.store, "s3://"):
		return nil, errors.New("--store takes an s3:// URL; for a folder, use --dir")
	case f.Records < 1 || f.Records > 1<<32:
		return nil, errors.New("--records must be from 1 to 4,294,967,296")
	case f.Clients < 1 || f.Clients > workload.MaxClients:
		return nil, fmt.Errorf("--clients must be from 1 to %d", workload.MaxClients)
	case b.runs < 1:
		return nil, errors.New("--runs must be at least 1")
	case f.Duration <= 0 || f.Warmup < 0:
		return nil, errors.New("--duration must be positive, and --warmup not negative")
	case f.Cache <= 0 || f.Disk <= 0 || f.Size <= 0:
		return nil, errors.New("a size must be positive")
	}
	return set.Args(), nil
}
