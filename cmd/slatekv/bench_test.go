//go:build unix

package main

import (
	"bufio"
	"encoding/base64"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

var benchRows = flag.Int("rows", 1_000_000, "the size of BenchmarkImportExport")

// writeUnsorted writes rows with random keys of 20 bytes, and random text of 100 to 400.
func writeUnsorted(b *testing.B, path string) {
	f, err := os.Create(path)
	if err != nil {
		b.Fatal(err)
	}
	defer f.Close()
	source := rand.NewChaCha8([32]byte{})
	w, random, noise := bufio.NewWriter(f), rand.New(source), make([]byte, 300)
	for range *benchRows {
		_, _ = source.Read(noise) // it never fails
		fmt.Fprintf(w, `{"key":"user%016x","value":"%s"}`+"\n", random.Uint64(), base64.StdEncoding.EncodeToString(noise)[:100+random.IntN(301)])
	}
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
}

// measure reports the speed, CPU time and peak memory of a whole process.
func measure(b *testing.B, startOne func() *process) {
	var state *os.ProcessState
	for b.Loop() {
		p := startOne()
		p.finish()
		state = p.cmd.ProcessState
	}
	peak := float64(state.SysUsage().(*syscall.Rusage).Maxrss) / 1024
	if runtime.GOOS == "darwin" {
		peak /= 1024
	}
	b.ReportMetric(float64(*benchRows*b.N)/b.Elapsed().Seconds(), "rows/s")
	b.ReportMetric((state.UserTime() + state.SystemTime()).Seconds(), "cpu-s")
	b.ReportMetric(peak, "peak-MiB")
}

// BenchmarkImportExport needs about 1 GB of temporary space for each million rows.
func BenchmarkImportExport(b *testing.B) {
	dir := b.TempDir()
	input, url := filepath.Join(dir, "rows.jsonl"), ""
	writeUnsorted(b, input)
	b.Run("import", func(b *testing.B) {
		measure(b, func() *process {
			url = filepath.Join(dir, fmt.Sprint(rand.Uint64()))
			return start(b, "import", url, input)
		})
	})
	b.Run("export", func(b *testing.B) {
		nowhere, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
		if err != nil {
			b.Fatal(err)
		}
		defer nowhere.Close()
		measure(b, func() *process { return startTo(b, nowhere, "export", url) })
	})
}
