package suite

import (
	"context"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/pattern"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// settled is the ratio of stored to live bytes at which the wait for upkeep ends.
const settled = 1.1

func patternWorkload(spec pattern.Spec) Workload {
	w := Workload{
		Name: spec.Name, Summary: spec.Summary, headline: []string{pattern.Op},
		start: func(ctx context.Context, s *subject, c *Config) (job, error) {
			j, err := spec.Start(ctx, pattern.Slatekv(s.DB()), pattern.Config{Records: c.Shape.Records, Clients: c.Clients, Rate: c.Rate})
			return &patternJob{Job: j, subject: s, settle: c.Settle}, err
		},
	}
	if spec.Counts {
		w.operator = func(context.Context) (db.MergeOperator, error) { return db.Int64Add(), nil }
	}
	return w
}

// A patternJob runs a workload that keeps making dead rows, and reports what they cost.
type patternJob struct {
	*pattern.Job
	subject      *subject
	settle       time.Duration
	stored, live int64
	waited       time.Duration
}

func (j *patternJob) Warm(ctx context.Context, p *harness.Phase) error    { return j.Drive(ctx, p) }
func (j *patternJob) Measure(ctx context.Context, p *harness.Phase) error { return j.Drive(ctx, p) }

// Probe leaves the database alone until its upkeep has removed what is dead, or time is up.
// It counts the live bytes with a reader, so that the writer learns nothing from that scan.
func (j *patternJob) Probe(ctx context.Context) error {
	j.subject.Say("settling")
	p := harness.NewPhase(j.settle)
	if err := j.subject.DB().Sync(ctx); err != nil {
		return err
	}
	if err := p.SleepUntil(ctx, min(pattern.Lifetime, j.settle)); err != nil {
		return err
	}
	live, err := j.liveBytes(ctx)
	for err == nil {
		j.stored, err = j.subject.area.size(ctx)
		j.live, j.waited = live, p.Now()
		if err != nil || !p.Running(j.waited) || float64(j.stored) <= settled*float64(live) {
			break
		}
		err = p.SleepUntil(ctx, j.waited+time.Second)
	}
	return err
}

func (j *patternJob) liveBytes(ctx context.Context) (bytes int64, err error) {
	r, err := j.subject.OpenReader(ctx)
	if err != nil {
		return 0, err
	}
	defer r.Close(ctx)
	for row, err := range r.Scan(ctx, db.Range{}, &db.ScanOptions{Borrow: true}) {
		if err != nil {
			return 0, err
		}
		bytes += int64(len(row.Key) + len(row.Value))
	}
	return bytes, nil
}

func (j *patternJob) Audit(ctx context.Context) (int64, string, error) {
	checks, err := j.Job.Audit(ctx, pattern.Slatekv(j.subject.DB()))
	return checks, "every key that the clients know of", err
}

func (j *patternJob) Report(run *result.Run) {
	if seconds := run.Series.Measured; len(seconds) >= 2 {
		tenth := max(1, len(seconds)/10)
		first, last := costOf(seconds[:tenth]), costOf(seconds[len(seconds)-tenth:])
		row := func(label string, first, last float64) result.Row {
			return result.Row{Label: label, Values: []float64{first, last, ratio(last, first)}}
		}
		run.Tables = append(run.Tables, result.Table{
			Title: "Cost of a step as the database ages", Heading: "cost", Columns: []string{"first tenth", "last tenth", "last over first"},
			Rows: []result.Row{
				row("CPU µs", first.cpu, last.cpu),
				row("requests for 1,000", first.requests, last.requests),
				row("bytes to and from the store", first.bytes, last.bytes),
			},
		})
		run.Notes = append(run.Notes, fmt.Sprintf("A step in the last tenth cost %.2f times the CPU and %.2f times the requests of one in the first.",
			ratio(last.cpu, first.cpu), ratio(last.requests, first.requests)))
	}
	if j.live > 0 {
		run.Engine.SpaceAmplification = float64(j.stored) / float64(j.live)
		run.Notes = append(run.Notes, fmt.Sprintf("After %.0f s of rest, the store held %.2f times the live bytes.", j.waited.Seconds(), run.Engine.SpaceAmplification))
	}
}

// A cost is what a step took, background work included.
type cost struct {
	cpu      float64 // in microseconds
	requests float64 // for a thousand steps
	bytes    float64
}

func costOf(seconds []result.Second) cost {
	var steps float64
	var total cost
	for _, s := range seconds {
		steps += float64(s.Ops[pattern.Op].Count)
		total.cpu += s.Usage.ProcessCores * s.Length
		for _, method := range s.Store {
			total.requests += float64(method.Count)
			total.bytes += float64(method.Bytes)
		}
	}
	return cost{ratio(1e6*total.cpu, steps), ratio(1000*total.requests, steps), ratio(total.bytes, steps)}
}
