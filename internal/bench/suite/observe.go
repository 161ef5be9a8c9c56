package suite

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/machine"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/workload"
	"github.com/slatekv/slatekv/objstore"
)

const month = 30 * 24 * time.Hour

// An observer watches the database and the machine through a workload's phases.
type observer struct {
	workload Workload
	stats    func() db.Stats
	machine  *machine.Sampler
	progress *progress
}

// An observation is a finished phase.
type observation struct {
	phase   *harness.Phase
	elapsed time.Duration
	samples []sample // at its start, and at the end of each second of its series
}

type sample struct {
	stats db.Stats
	usage result.Usage // since the sample before
}

func (o *observer) sample(ctx context.Context) sample {
	return sample{o.stats(), o.machine.Sample(context.WithoutCancel(ctx))}
}

// observe runs a phase, and returns what it saw even if that failed.
func (o *observer) observe(ctx context.Context, title string, length time.Duration, drive func(context.Context, *harness.Phase) error) (*observation, error) {
	samples := []sample{o.sample(ctx)}
	p := harness.NewPhase(length)
	ticking, stop := context.WithCancel(ctx)
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for second, before := 1, int64(0); p.SleepUntil(ticking, time.Duration(second)*time.Second) == nil; second++ {
			samples = append(samples, o.sample(ctx))
			count, stats := p.Count(o.workload.headline...), &samples[second].stats
			requests := stats.Requests.Sub(samples[second-1].stats.Requests)
			o.progress.update("%s: %s %ds: %s ops/s, %d GET/s, %d PUT/s, %d runs", o.workload.Name, title, second,
				humanize.Comma(count-before), requests.Get.Requests, requests.Put.Requests, stats.Runs)
			before = count
		}
	})
	err := drive(ctx, p)
	elapsed := p.Now()
	stop()
	ticker.Wait()

	last, seconds := o.sample(ctx), harness.Seconds(elapsed)
	if len(samples) > seconds {
		last.usage = samples[seconds].usage // the rest is too short to give a rate
	}
	for len(samples) <= seconds {
		samples = append(samples, last)
	}
	return &observation{p, elapsed, append(samples[:seconds], last)}, err
}

// series returns the phase second by second, and its calls in total.
func (o *observation) series(offset float64) ([]result.Second, map[string]result.Op) {
	seconds := make([]result.Second, len(o.samples)-1)
	for i := range seconds {
		end := float64(i + 1)
		if i == len(seconds)-1 {
			end = o.elapsed.Seconds()
		}
		seconds[i] = result.Second{
			At: offset + end, Length: end - float64(i), Usage: o.samples[i+1].usage,
			Ops: map[string]result.Tick{}, Store: map[string]result.Tick{},
		}
		for name, m := range byMethod(o.samples[i+1].stats.Requests.Sub(o.samples[i].stats.Requests)) {
			seconds[i].Store[name] = result.Tick{Count: m.Requests, Bytes: m.Bytes}
		}
	}
	ops := map[string]result.Op{}
	for name, op := range o.phase.Ops() {
		var ticks []result.Tick
		ops[name], ticks = op.Finish(o.elapsed)
		for i, tick := range ticks {
			if name == workload.LagOp {
				seconds[i].DurableLag = tick
			} else {
				seconds[i].Ops[name] = tick
			}
		}
	}
	return seconds, ops
}

// report fills in what a run says of its measured phase.
func (o *observation) report(run *result.Run, w Workload) {
	run.Seconds = o.elapsed.Seconds()
	run.Series.Measured, run.Ops = o.series(run.WarmupSeconds)
	if lag, ok := run.Ops[workload.LagOp]; ok {
		run.DurableLag = &lag.Latency
		delete(run.Ops, workload.LagOp)
	}

	first, last := o.samples[0].stats, o.samples[len(o.samples)-1].stats
	requests, months := last.Requests.Sub(first.Requests), float64(o.elapsed)/float64(month)
	for name, m := range byMethod(requests) {
		if run.Free {
			m.dollars = 0
		}
		run.Store[name] = result.Method{Flow: harness.Flow(m.Requests, m.Bytes, o.elapsed), Dollars: m.dollars, DollarsPerMonth: m.dollars / months}
	}
	if requests.Retries+requests.Hedges > 0 {
		run.Notes = append(run.Notes, fmt.Sprintf("The requests include %d retries and %d hedges.", requests.Retries, requests.Hedges))
	}
	operations := float64(o.phase.Count(w.headline...))
	run.PerSecond = operations / run.Seconds
	if !run.Free {
		run.DollarsPerMonth, run.DollarsPerMillion = requests.Dollars()/months, ratio(1e6*requests.Dollars(), operations)
	}

	tier := func(name string, before, after cache.Tier) result.Tier {
		return result.Tier{Name: name, Hits: after.Hits - before.Hits, Misses: after.Misses - before.Misses}
	}
	run.Engine = result.Engine{
		Cache: []result.Tier{
			tier("rows", first.Cache.Rows, last.Cache.Rows),
			tier("blocks", first.Cache.Blocks, last.Cache.Blocks),
			tier("disk", first.Cache.Disk, last.Cache.Disk),
		},
		WriteAmplification: ratio(float64(requests.Put.Bytes), float64(run.Ops[w.written].Bytes)),
		Stalls:             last.Stalls - first.Stalls,
		StalledSeconds:     (last.Stalled - first.Stalled).Seconds(),
		Flushes:            last.Flushes - first.Flushes,
		Compactions:        last.Compactions - first.Compactions,
	}
	run.SummarizeSeries()
}

// ratio is zero where there is nothing to divide by.
func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

type method struct {
	objstore.Count
	dollars float64
}

func byMethod(u objstore.Usage) map[string]method {
	return map[string]method{
		"GET":    {u.Get, objstore.Usage{Get: u.Get}.Dollars()},
		"PUT":    {u.Put, objstore.Usage{Put: u.Put}.Dollars()},
		"LIST":   {u.List, objstore.Usage{List: u.List}.Dollars()},
		"DELETE": {u.Delete, objstore.Usage{Delete: u.Delete}.Dollars()},
	}
}
