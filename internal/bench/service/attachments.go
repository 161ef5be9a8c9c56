package service

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// The calls of the attachments workload.
const (
	OpUpload   = "upload"
	opDownload = "download"
	opList     = "list"
	opAlone    = "small-put-alone"
	opBeside   = "small-put"
)

const (
	attachments                   = 64
	smallestUpload, largestUpload = 100_000, 5_000_000
	// browseEvery paces the reads, which would otherwise take all the processor.
	browseEvery = 100 * time.Millisecond
)

// Attachments keeps documents beside small rows. One client makes small durable puts, at
// first alone. Then a second uploads documents durably, and a third lists and reads them.
type Attachments struct {
	host     Host
	noise    []byte
	versions [attachments]atomic.Int64 // how many uploads of each are durable
	uploads  int
	small    int64 // how many small puts are durable
	medians  result.Row
}

// NewAttachments returns the workload for an empty database.
func NewAttachments(host Host) *Attachments {
	a := &Attachments{host: host, noise: make([]byte, 2*largestUpload)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(a.noise) // it cannot fail
	return a
}

func attachmentKey(i int) []byte { return fmt.Appendf(nil, "file/%02d", i) }

func attachmentSize(i int) int {
	return smallestUpload + i*37%attachments*(largestUpload-smallestUpload)/(attachments-1)
}

func (a *Attachments) content(i int, version int64) []byte {
	return a.noise[(version*attachments+int64(i))%largestUpload:][:attachmentSize(i)]
}

func noteKey(n int64) []byte { return fmt.Appendf(nil, "note/%03d", n%1000) }

// Warm does nothing, since the first third of the measurement has no documents.
func (a *Attachments) Warm(context.Context, *harness.Phase) error { return nil }

// Measure runs the clients until the phase is over.
func (a *Attachments) Measure(ctx context.Context, p *harness.Phase) error {
	alone, err := a.putSmall(ctx, p, opAlone, p.Length()/3)
	if err != nil {
		return err
	}
	var beside float64
	err = together(ctx,
		func(ctx context.Context) (err error) {
			beside, err = a.putSmall(ctx, p, opBeside, p.Length())
			return err
		},
		func(ctx context.Context) error {
			return repeat(p, p.Length(), func() error { return a.upload(ctx, p) })
		},
		func(ctx context.Context) error {
			return repeat(p, p.Length(), func() error { return a.browse(ctx, p) })
		},
	)
	a.medians = result.Row{Label: "p50", Values: []float64{alone, beside}}
	return err
}

// repeat takes steps until a time, and at least one.
func repeat(p *harness.Phase, until time.Duration, step func() error) error {
	for {
		if err := step(); err != nil || p.Now() >= until {
			return err
		}
	}
}

func timed(p *harness.Phase, op string, bytes int, call func() error) (time.Duration, error) {
	start := p.Now()
	err := call()
	end := p.Now()
	if err == nil {
		p.Op(op).Record(end, end-start, 1, int64(bytes))
	}
	return end - start, err
}

// putSmall returns the median latency of its puts, in milliseconds.
func (a *Attachments) putSmall(ctx context.Context, p *harness.Phase, op string, until time.Duration) (float64, error) {
	var latencies []time.Duration
	err := repeat(p, until, func() error {
		key, value := noteKey(a.small), fmt.Append(nil, a.small)
		latency, err := timed(p, op, len(key)+len(value), func() error { return a.host.DB().Put(ctx, key, value) })
		latencies = append(latencies, latency)
		a.small++
		return err
	})
	slices.Sort(latencies)
	return latencies[len(latencies)/2].Seconds() * 1000, err
}

func (a *Attachments) upload(ctx context.Context, p *harness.Phase) error {
	i := a.uploads % attachments
	content := a.content(i, a.versions[i].Load()+1)
	if _, err := timed(p, OpUpload, len(content), func() error { return a.host.DB().Put(ctx, attachmentKey(i), content) }); err != nil {
		return err
	}
	a.versions[i].Add(1)
	a.uploads++
	return nil
}

// browse lists the documents with their sizes, and reads one.
func (a *Attachments) browse(ctx context.Context, p *harness.Phase) error {
	listed := 0
	_, err := timed(p, opList, 0, func() error {
		for row, err := range a.host.DB().Scan(ctx, db.Prefix([]byte("file/")), &db.ScanOptions{KeysOnly: true}) {
			if err != nil {
				return err
			} else if !bytes.Equal(row.Key, attachmentKey(listed)) || row.Size != attachmentSize(listed) {
				return harness.Wrong("document %d is not listed in its place, with its size", listed)
			}
			listed++
		}
		return nil
	})
	if err == nil && listed > 0 {
		i := rand.N(listed)
		_, err = timed(p, opDownload, attachmentSize(i), func() error { return a.check(ctx, i) })
	}
	if err != nil {
		return err
	}
	return p.SleepUntil(ctx, min(p.Now()+browseEvery, p.Length()))
}

// check demands a version of a document that was current during the call.
func (a *Attachments) check(ctx context.Context, i int) error {
	oldest := a.versions[i].Load()
	got, err := a.host.DB().Get(ctx, attachmentKey(i))
	if err != nil {
		return err
	}
	for version := oldest; version <= a.versions[i].Load()+1; version++ {
		if bytes.Equal(got, a.content(i, version)) {
			return nil
		}
	}
	return harness.Wrong("document %d is stale, or was never written", i)
}

// Probe has nothing to measure.
func (a *Attachments) Probe(context.Context) error { return nil }

// Audit reads every document and every small row.
func (a *Attachments) Audit(ctx context.Context) (checked int64, detail string, err error) {
	for i := range min(a.uploads, attachments) {
		if err := a.check(ctx, i); err != nil {
			return checked, "", err
		}
		checked++
	}
	for n := max(a.small-1000, 0); n < a.small; n++ {
		if got, err := a.host.DB().Get(ctx, noteKey(n)); err != nil {
			return checked, "", err
		} else if string(got) != fmt.Sprint(n) {
			return checked, "", harness.Wrong("small put %d is lost", n)
		}
		checked++
	}
	return checked, "every document and small row holds its last write", nil
}

// Report sets the small puts beside the uploader against those without it.
func (a *Attachments) Report(run *result.Run) {
	if a.medians.Values != nil {
		run.Tables = append(run.Tables, result.Table{
			Title: "Small durable puts", Heading: "latency", Columns: []string{"alone ms", "beside uploads ms"}, Rows: []result.Row{a.medians},
		})
	}
}
