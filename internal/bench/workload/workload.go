// Package workload is the key-value workloads, over any [Target]. Every answer is
// checked, and the clients share no counter unless a workload's definition has one.
package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

// MaxClients is the most clients that a job can have.
const MaxClients = 10_000

// A Spec defines a workload.
type Spec struct {
	Name, Summary string
	// Ingests reports that it fills an empty database, rather than use the loaded rows.
	Ingests bool
	// ReadsOnly reports that it reads rows and changes none.
	ReadsOnly bool

	step      func(*client, context.Context) error // one operation; nil for none
	reads     float64                              // the share of gets in a mix
	transacts bool
}

// All returns every workload.
func All() []Spec {
	return []Spec{
		{Name: "idle", Summary: "Nothing; the database is open"},
		{Name: "point-read-uniform", Summary: "Get uniform keys", step: (*client).getUniform, ReadsOnly: true},
		{Name: "point-read-skewed", Summary: "Get zipfian keys", step: (*client).getSkewed, ReadsOnly: true},
		{Name: "point-read-missing", Summary: "Get absent keys", step: (*client).getMissing, ReadsOnly: true},
		{Name: "read-heavy", Summary: "Zipfian, 95% gets and 5% puts", step: (*client).mix, reads: 0.95},
		{Name: "balanced", Summary: "Zipfian, 50% gets and 50% puts", step: (*client).mix, reads: 0.5},
		{Name: "update-heavy", Summary: "Zipfian, 5% gets and 95% puts", step: (*client).mix, reads: 0.05},
		{Name: "range-scan", Summary: "Read 10 rows from a uniform start", step: (*client).scan, ReadsOnly: true},
		{Name: "sustained-ingest", Summary: "Put sequential rows into an empty database, WAL off", step: (*client).ingest, Ingests: true},
		{Name: "transaction-contention", Summary: "Serializable, 5 gets and 5 puts over 10,000 hot keys", step: (*client).transact, transacts: true},
		{Name: "overwrite", Summary: "Put uniform keys", step: (*client).putUniform},
		{Name: "durable-put", Summary: "Put a uniform key and wait until it is durable", step: (*client).putDurably},
	}
}

// Find returns the workload of a name.
func Find(name string) (Spec, bool) {
	all := All()
	if i := slices.IndexFunc(all, func(s Spec) bool { return s.Name == name }); i >= 0 {
		return all[i], true
	}
	return Spec{}, false
}

// Headline names the calls that make up the workload's rate.
func (s Spec) Headline() []string {
	if s.transacts {
		return opNames[opCommit : opCommit+1]
	}
	return opNames[opGet : opScan+1]
}

// Written names the call whose bytes are what the workload stored.
func (s Spec) Written() string {
	if s.transacts {
		return opNames[opCommit]
	}
	return opNames[opPut]
}

// A Config sizes a job.
type Config struct {
	Shape   dataset.Shape
	Clients int
	// Seed tells apart the draws of jobs that must not repeat each other.
	Seed uint64
	// Rate makes the job open-loop, at this many operations a second over all clients.
	Rate float64
	// Reads, unless nil, replaces the share of gets in the workloads that mix gets and puts.
	Reads *float64
}

// A Job is a workload under way on one target. It remembers, from one phase to the
// next, enough of what was written to notice a stale read.
type Job struct {
	spec    Spec
	config  Config
	target  Target
	zipfian *dataset.Zipfian
	reads   uint64 // a mix gets when 53 random bits are below this
	clients []*client

	ingested atomic.Int64 // the next row of an ingest
}

// Start prepares the workload on a target that holds the shape's rows, or none if
// the workload ingests.
func (s Spec) Start(target Target, c Config) (*Job, error) {
	if c.Reads != nil {
		s.reads = *c.Reads
	}
	j := &Job{spec: s, config: c, target: target, zipfian: dataset.NewZipfian(c.Shape.Records), reads: uint64(s.reads * (1 << 53))}
	for id := range c.Clients {
		j.clients = append(j.clients, newClient(j, id))
	}
	if s.transacts && j.clients[0].transactor == nil {
		return nil, fmt.Errorf("%s needs transactions: %w", s.Name, errors.ErrUnsupported)
	}
	return j, nil
}

// Drive runs the clients until the phase is over. It stops at the first error, which
// matches [harness.ErrWrong] if it was a wrong answer.
func (j *Job) Drive(ctx context.Context, p *harness.Phase) error {
	if j.spec.step == nil {
		return p.SleepUntil(ctx, p.Length())
	}
	var lag lagWatch
	var watcher errgroup.Group
	watching, stop := context.WithCancel(ctx)
	if target, ok := j.target.(Lagging); ok {
		lag = make(lagWatch, 1<<17)
		watcher.Go(func() error { return lag.run(watching, p, target) })
	}
	err := p.Run(ctx, len(j.clients), func(ctx context.Context, id int) error { return j.clients[id].run(ctx, p, lag) })
	stop()
	return errors.Join(err, watcher.Wait())
}

// Rows returns how many rows the target should now hold.
func (j *Job) Rows() int64 {
	if j.spec.Ingests {
		return j.ingested.Load()
	}
	return j.config.Shape.Records
}

// run is the hot loop. It reads the clock once for each call: in a closed loop, one
// call's end is the next one's start.
func (c *client) run(ctx context.Context, p *harness.Phase, lag lagWatch) error {
	c.phase, c.lag = p, lag
	for op := range c.tallies {
		c.tallies[op] = p.Op(opNames[op]).Tally()
		defer c.tallies[op].Flush()
	}
	step, config := c.job.spec.step, c.job.config
	if config.Rate == 0 {
		for c.since = p.Now(); ; { // at least once, however late the client starts
			if err := step(c, ctx); err != nil || !p.Running(c.since) {
				return err
			}
		}
	}
	for turn := int(c.id); p.Running(p.Now()); turn += config.Clients {
		c.since = time.Duration(min(float64(turn)/config.Rate*float64(time.Second), float64(p.Length())))
		if err := p.SleepUntil(ctx, c.since); err != nil || !p.Running(c.since) {
			return err
		}
		if err := step(c, ctx); err != nil {
			return err
		}
	}
	return nil
}
