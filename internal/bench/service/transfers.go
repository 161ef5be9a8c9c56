package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// The calls of the transfers, both timed from when the request was due.
const (
	opAccept = "accept" // until its queue record is durable
	OpApply  = "apply"  // until its transaction is durable
)

const (
	transferWorkers = 4
	acceptBatch     = 1000
	workerShare     = 128 // the most requests that a worker takes at once

	// Rates are in requests a second. Each step doubles the one before.
	firstRate, lastRate = 5_000, 1_280_000
	crashRate           = 20_000
	acceptLimit         = 300 * time.Millisecond // on the 95th percentile
)

var shapes = []shape{
	{"spread", false, false, "Blnk: 260,000 accepted, 9,600 applied"},
	{"hot source", true, false, contended},
	{"hot destination", false, true, contended},
	{"hot pair", true, true, contended},
}

const contended = "Blnk: 2,830 to 3,500 applied"

// Transfers accepts requests into a durable queue, from which workers apply them.
type Transfers struct {
	host    Host
	config  Config
	books   *books
	steps   []*step
	crashes []result.Row
}

// NewTransfers opens the accounts.
func NewTransfers(ctx context.Context, h Host, c Config) (*Transfers, error) {
	b, err := openBooks(ctx, h.DB())
	return &Transfers{host: h, config: c, books: b}, err
}

// A step offers requests of one shape at one rate, and lasts until all are applied.
type step struct {
	shape    shape
	schedule schedule
	first    requestID

	// The confirmer's goroutine owns these.
	accepted, applied         int64
	lastAccepted, lastApplied time.Duration
	acceptWaits               harness.Histogram

	reruns atomic.Int64
	lost   int64
}

func (t *Transfers) newStep(p *harness.Phase, s shape, rate float64, length time.Duration) *step {
	return &step{shape: s, schedule: newSchedule(p, rate, length), first: t.books.requests}
}

func (s *step) run(ctx context.Context, d *db.DB) error {
	work := newBacklog(s.schedule.count)
	return confirming(ctx, d, func(ctx context.Context, c confirmer) error {
		worker := func(ctx context.Context) error { return s.apply(ctx, d, c, work) }
		tasks := slices.Repeat([]func(context.Context) error{worker}, transferWorkers)
		return together(ctx, append(tasks, func(ctx context.Context) error { return s.accept(ctx, d, c, work) })...)
	})
}

// accept writes the requests as they fall due, and passes them on once they are durable.
func (s *step) accept(ctx context.Context, d *db.DB, c confirmer, work *backlog) error {
	var batch db.Batch
	var key, value []byte
	return s.schedule.run(ctx, acceptBatch, func(first, end int64) error {
		batch.Reset()
		for id := s.first + requestID(first); id < s.first+requestID(end); id++ {
			key, value = tagged(key, queueTag, uint64(id)), s.shape.request(id).encode(value)
			batch.Put(key, value)
		}
		batch.Put(nextRequestKey, db.EncodeInt64(int64(s.first)+end))
		seq, err := d.Write(ctx, &batch, noWait)
		if err != nil {
			return err
		}
		return c.after(ctx, seq, func() {
			s.accepted, s.lastAccepted = end, s.record(opAccept, span{first, end})
			for i := first; i < end; i++ {
				s.acceptWaits.Record(s.lastAccepted-s.schedule.due(i), 1)
			}
			work.extend(end)
		})
	})
}

func (s *step) apply(ctx context.Context, d *db.DB, c confirmer, work *backlog) error {
	applier := newApplier()
	for {
		share, err := work.take(ctx, workerShare)
		if err != nil || share.first == share.end {
			return err
		}
		var seq db.Seq
		applier.attempts = 0
		for i := share.first; i < share.end; i++ {
			if seq, err = applier.apply(ctx, d, s.first+requestID(i)); err != nil {
				return err
			}
		}
		s.reruns.Add(applier.attempts - (share.end - share.first))
		if err := c.after(ctx, seq, func() {
			s.applied, s.lastApplied = s.applied+share.end-share.first, s.record(OpApply, share)
		}); err != nil {
			return err
		}
	}
}

// record times requests that are done, and returns the time.
func (s *step) record(op string, done span) time.Duration {
	p := s.schedule.phase
	now, tally := p.Now(), p.Op(op).Tally()
	for i := done.first; i < done.end; i++ {
		tally.Add(now, now-s.schedule.due(i), 0)
	}
	tally.Flush()
	return now
}

func (s *step) prompt() bool { return s.acceptWaits.Ms(95) < float64(acceptLimit.Milliseconds()) }

// drain returns how long the workers went on after the last request was accepted.
func (s *step) drain() time.Duration { return s.lastApplied - s.lastAccepted }

func (s *step) perMinute(n int64, until time.Duration) float64 {
	return float64(n) / (max(until, s.schedule.due(s.schedule.count)) - s.schedule.start).Minutes()
}

func (s *step) appliedPerMinute() float64 { return s.perMinute(s.applied, s.lastApplied) }

// settle runs a step, and checks every account afterwards.
func (t *Transfers) settle(ctx context.Context, s *step) (err error) {
	if err := s.run(ctx, t.host.DB()); err != nil {
		return err
	}
	t.books.enter(s.shape, s.first+requestID(s.accepted))
	s.lost, err = t.books.reconcile(ctx, t.host.DB())
	return err
}

// Warm runs the gentlest step for the length of the phase.
func (t *Transfers) Warm(ctx context.Context, p *harness.Phase) error {
	return t.settle(ctx, t.newStep(p, shapes[0], cmp.Or(t.config.Rate, firstRate), p.Length()))
}

// Measure raises each shape's rate while requests are accepted promptly. It also stops
// once the workers have fallen a whole step behind, when more would only be queued.
func (t *Transfers) Measure(ctx context.Context, p *harness.Phase) error {
	first, last, length := float64(firstRate), float64(lastRate), t.config.Duration/10
	if t.config.Rate > 0 {
		first, last, length = t.config.Rate, t.config.Rate, t.config.Duration/time.Duration(len(shapes))
	}
	for _, shape := range shapes {
		t.host.Say("shape: " + shape.name)
		for rate := first; rate <= last; rate *= 2 {
			s := t.newStep(p, shape, rate, length)
			err := t.settle(ctx, s)
			if err == nil || s.lost > 0 {
				t.steps = append(t.steps, s)
			}
			if err != nil {
				return err
			} else if !s.prompt() || s.drain() > length+acceptLimit {
				break
			}
		}
	}
	return nil
}

// Probe crashes the writer under each shape.
func (t *Transfers) Probe(ctx context.Context) error {
	for _, shape := range shapes {
		t.host.Say("crashing the writer; shape: " + shape.name)
		if err := t.crash(ctx, shape); err != nil {
			return err
		}
	}
	return nil
}

// crash drops the writer in the middle of a step. A new one applies what is queued.
func (t *Transfers) crash(ctx context.Context, shape shape) error {
	p := harness.NewPhase(t.config.Duration / 10)
	s, d := t.newStep(p, shape, cmp.Or(t.config.Rate, crashRate), 2*p.Length()+time.Second), t.host.DB()
	var crashed atomic.Bool
	err := together(ctx, func(ctx context.Context) error {
		if err := s.run(ctx, d); !crashed.Load() || errors.Is(err, harness.ErrWrong) {
			return err
		}
		return nil
	}, func(ctx context.Context) error {
		// The crash proves nothing until some request has been accepted.
		for at := p.Length(); at == p.Length() || p.Count(opAccept) == 0; at += time.Millisecond {
			if err := p.SleepUntil(ctx, at); err != nil {
				return err
			}
		}
		crashed.Store(true)
		t.host.Crash()
		return nil
	})
	if err != nil {
		return err
	}

	began := time.Now()
	if err := t.host.Open(ctx); err != nil {
		return err
	}
	opened := time.Since(began)
	survived, waiting, err := t.recover(ctx, s.first)
	if err != nil {
		return err
	}
	recovered := time.Since(began)
	// Requests that became durable unannounced count too, as they would for a client that asks again.
	t.books.enter(shape, max(survived, s.first+requestID(s.accepted)))
	lost, err := t.books.reconcile(ctx, t.host.DB())
	t.crashes = append(t.crashes, result.Row{Label: shape.name, Published: "Blnk: none lost", Values: []float64{
		float64(s.accepted), float64(waiting), opened.Seconds(), recovered.Seconds(), float64(lost),
	}})
	return err
}

// recover applies the requests that are still queued, from first on. It returns the
// number after the last request that the database holds, and how many it applied.
func (t *Transfers) recover(ctx context.Context, first requestID) (end requestID, applied int, err error) {
	d, applier := t.host.DB(), newApplier()
	value, err := d.Get(ctx, nextRequestKey)
	if err != nil && !errors.Is(err, db.ErrNotFound) {
		return 0, 0, err
	}
	next, _ := db.DecodeInt64(value) // if it is gone, the books will show what else is
	ids, err := queued(ctx, d, first)
	if err != nil {
		return 0, 0, err
	}
	for _, id := range ids {
		if _, err := applier.apply(ctx, d, id); err != nil {
			return 0, 0, err
		}
	}
	return requestID(next), len(ids), d.Sync(ctx)
}

// Audit checks every account, and that no request is left.
func (t *Transfers) Audit(ctx context.Context) (checked int64, detail string, err error) {
	if _, err := t.books.reconcile(ctx, t.host.DB()); err != nil {
		return 0, "", err
	}
	left, err := queued(ctx, t.host.DB(), 0)
	if err == nil && len(left) > 0 {
		err = harness.Wrong("%d requests are back in the queue, the first being number %d", len(left), left[0])
	}
	return bankAccounts, fmt.Sprintf("every account matches all %s transfers, and the queue is empty", humanize.Comma(int64(t.books.requests))), err
}

// Report adds the tables, and makes the headline the best rate of the slowest shape.
func (t *Transfers) Report(run *result.Run) {
	columns := []string{"offered a minute", "accepted a minute", "applied a minute", "accept p95 ms", "drain s", "reruns", "lost"}
	best := result.Table{
		Title: "Best step of each shape", Heading: "shape", Columns: columns,
		Note: published + "Blnk had 4 vCPUs and PostgreSQL. The best step applied the most, counting its drain, with accept p95 under 300 ms. The headline is the lowest of these.",
	}
	all := result.Table{Title: "Every step", Heading: "shape", Columns: columns}
	var rates []float64
	for _, shape := range shapes {
		var top *step
		for _, s := range t.steps {
			if s.shape != shape {
				continue
			}
			all.Rows = append(all.Rows, s.row(""))
			if s.prompt() && (top == nil || s.appliedPerMinute() > top.appliedPerMinute()) {
				top = s
			}
		}
		if top != nil {
			best.Rows, rates = append(best.Rows, top.row(shape.published)), append(rates, top.appliedPerMinute()/60)
		}
	}
	if len(rates) == len(shapes) {
		run.PerSecond = slices.Min(rates)
	} else {
		run.Notes = append(run.Notes, "Not every shape has a step with accept p95 under 300 ms, so the headline is the average over all steps.")
	}
	addTables(run, best, all, result.Table{
		Title: "Across a crash of the writer", Heading: "shape", Rows: t.crashes,
		Columns: []string{"accepted", "found queued", "open s", "recovered s", "lost"},
	})
}

func (s *step) row(published string) result.Row {
	return result.Row{Label: s.shape.name, Published: published, Values: []float64{
		s.schedule.rate * 60, s.perMinute(s.accepted, s.lastAccepted), s.appliedPerMinute(),
		s.acceptWaits.Ms(95), s.drain().Seconds(), float64(s.reruns.Load()), float64(s.lost),
	}}
}
