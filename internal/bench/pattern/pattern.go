// Package pattern is the workloads that do what applications do with a key-value store, and
// so keep making dead rows: queues, sessions, counters, time series and indexes. They run on
// any [Store].
//
// Each client works on keys of its own, so it knows what every read must return. Beside
// those lie resident rows, which never change.
package pattern

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/bench/harness"
)

const (
	// Op names the call that the workloads time, which is one step of a client.
	Op = "step"
	// Lifetime is the TTL of the rows that have one.
	Lifetime = 5 * time.Second
	// slack is how far the store's clock may drift from ours within a lifetime.
	slack = Lifetime / 10

	residentSize = 400
)

// A Spec defines a workload.
type Spec struct {
	Name, Summary string
	// Counts reports that it needs counters.
	Counts bool

	newActor func(*client) actor
}

// An actor is one client's part in a workload, and its record of what the store must hold.
type actor interface {
	load(context.Context) error
	step(context.Context) error
	// audit checks all the actor's keys.
	audit(context.Context) error
}

// All returns every workload.
func All() []Spec {
	return []Spec{
		{Name: "job-queue", Summary: "Add a job, and take the first from the queue's start", newActor: newQueue},
		{Name: "sessions", Summary: "Log in, read and renew sessions that expire", newActor: newSessions},
		{Name: "rate-limit", Summary: "Count requests over a sliding window, with merges that expire", Counts: true, newActor: newLimiter},
		{Name: "time-series", Summary: "Append and read points, and delete the range that is too old", newActor: newSeries},
		{Name: "indexed-documents", Summary: "Change documents, and find them through a secondary index", newActor: newDocuments},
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

// A Config sizes a workload.
type Config struct {
	Records int64 // a tenth as many rows are resident, and the workloads scale with that
	Clients int
	Rate    float64 // steps a second over all clients, or zero for a closed loop
}

// A Job is a workload under way.
type Job struct {
	rate    float64
	clients []*client
	actors  []actor
}

// Start loads an empty store with what the workload begins with.
func (s Spec) Start(ctx context.Context, store Store, c Config) (*Job, error) {
	j := &Job{rate: c.Rate}
	for id := range c.Clients {
		each := &client{Conn: store.Conn(), Rand: rand.New(rand.NewPCG(uint64(id), 0)), id: id, rows: max(1, int(c.Records/10)/c.Clients)}
		j.clients, j.actors = append(j.clients, each), append(j.actors, s.newActor(each))
	}
	return j, j.each(ctx, func(ctx context.Context, id int) error {
		if err := j.clients[id].loadResidents(ctx); err != nil {
			return err
		}
		return j.actors[id].load(ctx)
	})
}

func (j *Job) each(ctx context.Context, work func(ctx context.Context, id int) error) error {
	return harness.NewPhase(0).Run(ctx, len(j.clients), work)
}

// Drive runs the clients until the phase is over. With a rate, a step is timed from when
// it was due.
func (j *Job) Drive(ctx context.Context, p *harness.Phase) error {
	return p.Run(ctx, len(j.clients), func(ctx context.Context, id int) error {
		tally := p.Op(Op).Tally()
		defer tally.Flush()
		for turn, now := id, p.Now(); p.Running(now); turn += len(j.clients) {
			began := now
			if j.rate > 0 {
				began = time.Duration(float64(turn) / j.rate * float64(time.Second))
				if err := p.SleepUntil(ctx, min(began, p.Length())); err != nil || !p.Running(began) {
					return err
				}
			}
			if err := j.actors[id].step(ctx); err != nil {
				return err
			}
			now = p.Now()
			tally.Add(now, now-began, 0)
		}
		return nil
	})
}

// Audit checks every key in store, which the job uses from then on. It returns the number
// of checks.
func (j *Job) Audit(ctx context.Context, store Store) (checks int64, err error) {
	err = j.each(ctx, func(ctx context.Context, id int) error {
		c := j.clients[id]
		c.Conn, c.checks = store.Conn(), 0
		if err := c.expectRun(ctx, residents, 0, c.rows, residentSize); err != nil {
			return err
		}
		return j.actors[id].audit(ctx)
	})
	for _, c := range j.clients {
		checks += c.checks
	}
	return checks, err
}
