package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/internal/bench/machine"
)

// A bench is one run of the command. It prints a Markdown table, each row as soon as
// both sides have finished it.
type bench struct {
	flags    flags
	runs     int
	store    string
	dir      string // a new folder, which is removed afterwards
	out      io.Writer
	failures error
}

func (b *bench) begin(ctx context.Context, heading, setting string) {
	fmt.Fprintf(b.out, "%s; %s of cache, %v of warm-up and %v measured.\n%s.\n\n",
		setting, size(b.flags.Cache), b.flags.Warmup, b.flags.Duration, machine.Describe(ctx))
	b.row(heading, "slatekv/s", "Pebble/s", "Ratio", "slatekv RSS", "Pebble RSS")
	b.row(":--", "--:", "--:", "--:", "--:", "--:")
}

func (b *bench) row(label, ours, theirs, ratio, ourRSS, theirRSS string) {
	fmt.Fprintf(b.out, "| %-27s | %10s | %10s | %6s | %11s | %10s |\n", label, ours, theirs, ratio, ourRSS, theirRSS)
}

// A pair is the two sides' measurements of one step, from one run.
type pair struct{ mine, theirs measurement }

func (p pair) ratio() float64 { return p.mine.PerSecond / p.theirs.PerSecond }

// compare runs one side right after the other, so that both meet the same machine. For each
// step it prints the run with the median ratio. A failure takes the place of its row, and
// the table goes on.
func (b *bench) compare(ctx context.Context, label string, run func(side) ([]measurement, error)) {
	steps, err := b.alternate(run)
	if ctx.Err() != nil {
		return
	} else if err != nil {
		b.failures = errors.Join(b.failures, err)
		b.row(label, "", "", "failed", "", "")
		return
	}
	for _, runs := range steps {
		slices.SortFunc(runs, func(a, b pair) int { return cmp.Compare(a.ratio(), b.ratio()) })
		p := runs[(len(runs)-1)/2]
		b.row(strings.TrimSpace(label+" "+p.mine.Step), count(int64(p.mine.PerSecond)), count(int64(p.theirs.PerSecond)),
			fmt.Sprintf("%.2f", p.ratio()), size(p.mine.PeakRSS), size(p.theirs.PeakRSS))
	}
}

// alternate returns the runs of each step.
func (b *bench) alternate(run func(side) ([]measurement, error)) (steps [][]pair, err error) {
	for range b.runs {
		mine, err := run(ours)
		if err != nil {
			return nil, err
		}
		theirs, err := run(peer)
		if err != nil {
			return nil, err
		}
		if steps == nil {
			steps = make([][]pair, len(mine))
		}
		for i := range steps {
			steps[i] = append(steps[i], pair{mine[i], theirs[i]})
		}
	}
	return steps, nil
}

func count(n int64) string { return humanize.Comma(n) }

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
