// Package scale measures large databases: those whose lists of tables are made up, and far
// larger than a test could write, and one of large values.
package scale

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/format/layout"
	. "github.com/slatekv/slatekv/internal/test/harness"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	_ "github.com/slatekv/slatekv/objstore/s3"
	"github.com/slatekv/slatekv/sst"
)

var location = flag.String("store", "", "keep the benchmarks' databases below this `URL`, and not in memory")

// place returns where a benchmark's database goes, and the latency that makes it like S3.
func place(b *testing.B) (*World, time.Duration) {
	if *location == "" {
		return NewWorld(b, objstore.NewMemory()), RoundTrip
	}
	base, query, _ := strings.Cut(*location, "?")
	store, err := objstore.Open(b.Context(), strings.TrimSuffix(fmt.Sprint(base, "/", layout.NewID(), "?", query), "?"))
	if err != nil {
		b.Fatal(err)
	}
	return NewWorld(b, objstore.NewClient(store, objstore.ClientOptions{})), 0
}

const (
	terabyte  = 1_000_000_000_000
	tableSize = 64 << 20
)

// madeUp returns tables of about this many bytes, which do not exist. Their keys are spread
// over one range, whatever their number.
func madeUp(s *manifest.State, bytes int64) []manifest.TableMeta {
	s.Epoch++
	tables := make([]manifest.TableMeta, bytes/tableSize)
	key := func(i int) []byte { return fmt.Appendf(nil, "user%020d", int64(i)*(1e15/int64(len(tables)))) }
	for i := range tables {
		tables[i] = manifest.TableMeta{
			ID: layout.TableID{Owner: s.ID, Epoch: s.Epoch, Number: layout.TableNumber(i)}, Added: s.Version, Largest: manifest.Largest{Value: 400},
			Info: sst.Info{
				Tag: sst.Tag(layout.NewID()), Size: tableSize, MetaOffset: tableSize - 300_000, RootOffset: tableSize - 2000,
				Rows: 160_000, MaxSeq: s.Flushed, Bounds: manifest.Range{Start: key(i), End: append(key(i), 0xff)},
			},
		}
		tables[i].Date(s.Time) // as a flush does; a table of no known age is overdue for erasure
	}
	return tables
}

// create makes a database of about this size, in which only the row "real" can be read.
// Its runs are of sizes that call for no compaction.
func create(w *World, bytes int64) {
	d := w.Open(db.Options{})
	d.MustPut("real", "row")
	d.MustClose()
	w.OK(Failure(manifest.Open(w.Store, nil, nil).Commit(w.Ctx, 0, func(s *manifest.State) error {
		s.Runs[0].Tables = append(s.Runs[0].Tables, madeUp(s, bytes*9/10)...)
		for _, size := range []int64{bytes * 9 / 100, bytes / 100} {
			s.LastRun++
			s.Runs = append([]manifest.Run{{ID: s.LastRun, Tables: madeUp(s, size)}}, s.Runs...)
		}
		return nil
	})))
}

// flushes returns what the process spends on each of n one-row flushes, with the upkeep
// that they cause and a call of Stats.
func flushes(d *Writer, n int) (put, allocated int64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	sent := d.Stats().Requests.Put.Bytes
	for i := range n {
		d.MustPut(Key(i%5), "v")
		d.MustFlush()
		d.Stats()
	}
	runtime.ReadMemStats(&after)
	return (d.Stats().Requests.Put.Bytes - sent) / int64(n), int64(after.TotalAlloc-before.TotalAlloc) / int64(n)
}

func TestFlushCostsLittleHoweverManyTablesThereAre(t *testing.T) {
	Story(t, func(w *World) {
		create(w, 3*terabyte)
		d, r := w.Open(db.Options{}), w.Follow(db.Options{})
		flushes(d, 20)
		fetches := r.Link.Count(Gets(Pages))
		put, allocated := flushes(d, 20)
		w.Expect(put < 32<<10 && allocated < 1<<20, "a flush wrote %d bytes, and allocated %d", put, allocated)
		w.OK(r.Sync(w.Ctx))
		w.Expect(w.Get(r, "real") == "row" && fetches() == 0, "the reader fetched %d pages again", fetches())
	})
}

func BenchmarkOneRowFlush(b *testing.B) {
	for _, size := range []int64{1, 10, 100} {
		b.Run(fmt.Sprint(size, "TB"), func(b *testing.B) {
			w, _ := place(b)
			create(w, size*terabyte)
			d := w.Open(db.Options{})
			flushes(d, 20)
			runtime.GC()
			var put int64
			start := processTime(b)
			for b.Loop() {
				each, _ := flushes(d, 1)
				put += each
			}
			b.ReportMetric(float64(put)/float64(b.N), "PUT-bytes/op")
			b.ReportMetric((processTime(b)-start).Seconds()*1000/float64(b.N), "CPU-ms/op")
		})
	}
}

func BenchmarkOpenAndGetAt10TB(b *testing.B) {
	w, latency := place(b)
	create(w, 10*terabyte)
	var spent time.Duration
	for b.Loop() {
		start := processTime(b)
		d := w.Process(db.Options{}).Slowed(latency).Open()
		w.Get(d, "real")
		b.StopTimer()
		spent += processTime(b) - start
		d.MustClose()
		b.StartTimer()
	}
	b.ReportMetric(spent.Seconds()*1000/float64(b.N), "CPU-ms/op")
}

// processTime returns the CPU time that the process has used.
func processTime(b *testing.B) time.Duration {
	self, err := process.NewProcess(int32(os.Getpid()))
	if err != nil {
		b.Fatal(err)
	}
	times, err := self.Times()
	if err != nil {
		b.Fatal(err)
	}
	return time.Duration((times.User + times.System) * float64(time.Second))
}
