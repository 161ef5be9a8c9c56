//go:build unix

package main

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"
)

var benchRows = flag.Int("rows", 1_000_000, "the size of the database in BenchmarkCommands")

// writeUnsorted writes rows with random keys of 20 bytes, and random text of 100 to 400.
// It returns the first key, which is in the oldest table.
func writeUnsorted(b *testing.B, path string) (first string) {
	f, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	source := rand.NewChaCha8([32]byte{})
	w, random, noise := bufio.NewWriter(f), rand.New(source), make([]byte, 300)
	for range *benchRows {
		_, _ = source.Read(noise) // it never fails
		key := fmt.Sprintf("user%016x", random.Uint64())
		first = cmp.Or(first, key)
		fmt.Fprintf(w, `{"key":"%s","value":"%s"}`+"\n", key, base64.StdEncoding.EncodeToString(noise)[:100+random.IntN(301)])
	}
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return first
}

// A cost is what one process took, from its start to its exit.
type cost struct {
	wall, cpu time.Duration
	peakMiB   float64
}

// costOf runs a command, and discards its output.
func costOf(b *testing.B, args ...string) cost {
	nowhere, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		b.Fatal(err)
	}
	defer nowhere.Close()
	began := time.Now()
	p := startTo(b, nowhere, args...)
	p.finish()
	state := p.cmd.ProcessState
	c := cost{time.Since(began), state.UserTime() + state.SystemTime(), float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024}
	if runtime.GOOS == "darwin" {
		c.peakMiB /= 1024
	}
	return c
}

// measure reports the median and the worst of some runs of a command.
func measure(b *testing.B, runs int, run func() cost) (median time.Duration) {
	var costs []cost
	for b.Loop() {
		for range runs {
			costs = append(costs, run())
		}
	}
	slices.SortFunc(costs, func(x, y cost) int { return cmp.Compare(x.wall, y.wall) })
	middle := costs[len(costs)/2]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*middle.wall.Seconds(), "ms")
	b.ReportMetric(1000*costs[len(costs)-1].wall.Seconds(), "worst-ms")
	b.ReportMetric(1000*middle.cpu.Seconds(), "cpu-ms")
	b.ReportMetric(slices.MaxFunc(costs, func(x, y cost) int { return cmp.Compare(x.peakMiB, y.peakMiB) }).peakMiB, "peak-MiB")
	return middle.wall
}

// BenchmarkCommands times whole processes on the folder that an import leaves. It needs
// about 1 GB of temporary space for each million rows.
func BenchmarkCommands(b *testing.B) {
	dir := b.TempDir()
	input, url := filepath.Join(dir, "rows.jsonl"), filepath.Join(dir, "db")
	key := writeUnsorted(b, input)
	imported := false
	fill := func(b *testing.B) cost {
		if err := os.RemoveAll(url); err != nil {
			b.Fatal(err)
		}
		imported = true
		return costOf(b, "import", url, input)
	}
	b.Run("import", func(b *testing.B) {
		b.ReportMetric(float64(*benchRows)/measure(b, 1, func() cost { return fill(b) }).Seconds(), "rows/s")
	})
	if !imported { // -bench has left it out
		fill(b)
	}
	for _, command := range []string{"export", "verify"} {
		b.Run(command, func(b *testing.B) {
			b.ReportMetric(float64(*benchRows)/measure(b, 1, func() cost { return costOf(b, command, url) }).Seconds(), "rows/s")
		})
	}
	// Each put leaves a small run, so this many include some that must merge those.
	const runs = 31
	for _, args := range [][]string{{"info", url}, {"get", url, key}, {"scan", url, "--limit", "10"}, {"put", url, key, "v"}} {
		b.Run(args[0], func(b *testing.B) { measure(b, runs, func() cost { return costOf(b, args...) }) })
	}
	b.Run("page", func(b *testing.B) {
		measure(b, runs, func() cost { return costOf(b, "scan", url, "--limit", "100", "--after", key, "--reverse", "--no-pin") })
	})
}
