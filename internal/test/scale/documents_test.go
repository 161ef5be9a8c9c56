package scale

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

const documents, smallest, largest = 200, 100_000, 5_000_000

// BenchmarkDocuments loads values of 100 KB to 5 MB and overwrites them twice, each time in
// another order and with other sizes. It reports what that costs, and what reading them does.
func BenchmarkDocuments(b *testing.B) {
	for b.Loop() {
		w, latency := place(b)
		d := w.Process(db.Options{Retention: -1}).Slowed(latency).Open() // history would keep all three versions
		d.MustLoad(Numbered(4000, "v", 100))
		var written, live float64
		for round := range uint64(3) {
			live = writeDocuments(d, rand.New(rand.NewPCG(round, 0)))
			written += live
		}
		d.MustFlush()
		awaitRest(d)
		b.ReportMetric(float64(d.Stats().Requests.Put.Bytes)/written, "PUT/written")
		b.ReportMetric(float64(w.Stored(Anything))/live, "stored/live")

		r := w.Follow(db.Options{})
		gets := r.Link.Count(Gets(Tables))
		cost := func(key string) float64 {
			before := gets()
			w.Get(r, key)
			return float64(gets() - before)
		}
		for i := range documents { // asking for absent keys brings the filters and indexes in
			w.Lacks(r, Key(20*i)+"/absent")
		}
		b.ReportMetric(cost(Key(3001)), "GETs/small-row")
		b.ReportMetric(cost(string(documentKey(documents/2))), "GETs/document")

		r = w.Follow(db.Options{})
		for _, err := range r.Scan(w.Ctx, db.Range{}, &db.ScanOptions{KeysOnly: true}) {
			w.OK(err)
		}
		b.ReportMetric(100*float64(r.Stats().Requests.Get.Bytes)/live, "%-read-to-list")
	}
}

// documentKey puts each document among the small rows.
func documentKey(i int) []byte { return []byte(Key(20*i) + "/file") }

// writeDocuments writes each document durably, from several clients, and returns their bytes.
func writeDocuments(d *Writer, draw *rand.Rand) (bytes float64) {
	const clients = 8
	noise, order, sizes := []byte(Noise("bytes", largest)), draw.Perm(documents), make([]int, documents)
	for i := range sizes {
		sizes[i] = smallest + draw.IntN(largest-smallest+1)
		bytes += float64(sizes[i])
	}
	d.World.OK(Together(clients, func(client int) (err error) {
		for i := client; i < documents && err == nil; i += clients {
			err = d.Put(d.World.Ctx, documentKey(order[i]), noise[:sizes[i]])
		}
		return err
	}))
	return bytes
}

// awaitRest returns once compaction and GC have done nothing for longer than either waits.
func awaitRest(d *Writer) {
	for last := int64(-1); ; time.Sleep(25 * time.Second) {
		s := d.Stats()
		if s.Compactions+s.Collected == last {
			return
		}
		last = s.Compactions + s.Collected
	}
}
