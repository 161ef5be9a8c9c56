// Package service is the workloads that model a whole service on slatekv: a ledger, a
// queue of transfers, and a pipeline of orders.
package service

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

// A Host holds the database, which starts empty.
type Host interface {
	// DB returns the writer that was opened last.
	DB() *db.DB
	// Crash drops the writer, which gets no chance to make anything durable.
	Crash()
	// Open opens a new writer.
	Open(context.Context) error
	OpenReader(context.Context) (*db.Reader, error)
	// Say tells the user of progress.
	Say(string)
}

// A Config sizes a workload.
type Config struct {
	Accounts int64         // of the ledger
	Batch    int64         // the most deposits in one of its writes
	Rate     float64       // unless zero, replaces the workload's own load, in operations a second
	Duration time.Duration // of the measured phase, from which the length of a step follows
}

const published = "The published figures are for a whole service on other hardware; slatekv is an embedded library. "

var noWait = &db.WriteOptions{NoWait: true}

// A confirmer lets writers go on while their no-wait writes become durable. Because it
// waits for them, each is sent to the store at once.
type confirmer chan receipt

type receipt struct {
	seq  db.Seq
	then func()
}

// confirming runs work, and returns once every write that it handed over is durable.
func confirming(ctx context.Context, d *db.DB, work func(context.Context, confirmer) error) error {
	c := make(confirmer, 4096)
	return together(ctx, func(ctx context.Context) error {
		defer close(c)
		return work(ctx, c)
	}, func(ctx context.Context) error {
		for r := range c {
			if err := d.WaitDurable(ctx, r.seq); err != nil {
				return err
			}
			r.then()
		}
		return nil
	})
}

// after calls then once the write is durable. All such calls are made by one
// goroutine, in the order that they were asked for.
func (c confirmer) after(ctx context.Context, seq db.Seq, then func()) error {
	select {
	case c <- receipt{seq, then}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A schedule is an open loop: count operations, evenly spaced, that fall due whether
// or not the earlier ones are done.
type schedule struct {
	phase *harness.Phase
	start time.Duration
	rate  float64
	count int64
}

// newSchedule starts now, and has at least one operation.
func newSchedule(p *harness.Phase, rate float64, length time.Duration) schedule {
	return schedule{p, p.Now(), rate, max(1, int64(rate*length.Seconds()))}
}

func (s schedule) due(i int64) time.Duration {
	return s.start + time.Duration(float64(i)/s.rate*float64(time.Second))
}

// run calls batch with each span of up to limit operations that have fallen due. While
// it keeps up, it does so at most once a millisecond.
func (s schedule) run(ctx context.Context, limit int64, batch func(first, end int64) error) error {
	for first, wake := int64(0), s.start; first < s.count; {
		if err := s.phase.SleepUntil(ctx, max(wake, s.due(first))); err != nil {
			return err
		}
		now := s.phase.Now()
		end := min(max(first, int64((now-s.start).Seconds()*s.rate))+1, first+limit, s.count)
		if end-first < limit {
			wake = now + time.Millisecond
		}
		if err := batch(first, end); err != nil {
			return err
		}
		first = end
	}
	return nil
}

// together runs tasks until all are done or one fails.
func together(ctx context.Context, tasks ...func(context.Context) error) error {
	g, ctx := errgroup.WithContext(ctx)
	for _, task := range tasks {
		g.Go(func() error { return task(ctx) })
	}
	return g.Wait()
}
