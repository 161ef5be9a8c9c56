package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/internal/bench/machine"
)

// A bench is one run of the command. It prints a Markdown table, each row as soon as
// both sides have finished it.
type bench struct {
	flags    flags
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

// compare runs one side right after the other, so that both meet the same machine. A
// failure takes the place of its row, and the table goes on.
func (b *bench) compare(ctx context.Context, label string, run func(side) ([]measurement, error)) {
	if ctx.Err() != nil {
		return
	}
	var theirs []measurement
	mine, err := run(ours)
	if err == nil {
		theirs, err = run(peer)
	}
	if err != nil {
		if ctx.Err() == nil {
			b.failures = errors.Join(b.failures, err)
			b.row(label, "", "", "failed", "", "")
		}
		return
	}
	for i, m := range mine {
		t := theirs[i]
		b.row(strings.TrimSpace(label+" "+m.Step), count(int64(m.PerSecond)), count(int64(t.PerSecond)),
			fmt.Sprintf("%.2f", m.PerSecond/t.PerSecond), size(m.PeakRSS), size(t.PeakRSS))
	}
}

func count(n int64) string { return humanize.Comma(n) }

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
