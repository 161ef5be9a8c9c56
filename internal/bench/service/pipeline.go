package service

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// OpOrder is an order, from when it was due until its fill is in the change feed.
const OpOrder = "order"

const (
	traders   = 4
	orderRate = 5 * traders // a second
)

var orderCounts = []int64{100, 250, 500}

// A stage is a durable record of an order.
type stage byte

const (
	submitted stage = iota
	routed
	childOrder
	filled
	stages
)

var stageNames = [stages]string{"submitted", "routed", "child order", "filled"}

// An orderID numbers an order, from zero, over all rounds.
type orderID uint64

func orderKey(id orderID, s stage) []byte {
	return append(binary.BigEndian.AppendUint64(nil, uint64(id)), byte(s))
}

// orderValue returns what a stage's record holds: the order, and each stage so far.
func orderValue(id orderID, s stage) []byte {
	value := fmt.Appendf(nil, "order=%d account=%d side=buy quantity=%d limit=%d", id, id%traders, 100+id%900, 10_000+id%97)
	for past := range s {
		value = advance(value, past+1)
	}
	return value
}

func advance(value []byte, to stage) []byte {
	return fmt.Appendf(value[:len(value):len(value)], "; %s", stageNames[to])
}

// parseRecord identifies a record, and checks every byte of it.
func parseRecord(key, value []byte) (orderID, stage, error) {
	if len(key) == 9 && stage(key[8]) < stages {
		if id, s := orderID(binary.BigEndian.Uint64(key)), stage(key[8]); bytes.Equal(value, orderValue(id, s)) {
			return id, s, nil
		}
	}
	return 0, 0, harness.Wrong("the record %.24x = %.80q was never written", key, value)
}

// A Pipeline passes orders through stages. Each stage after the first is written by a
// consumer with a change feed of its own, which shows it only what is durable.
type Pipeline struct {
	host   Host
	config Config
	orders orderID // that have been filled
	tables []result.Table
}

// NewPipeline returns the workload.
func NewPipeline(h Host, c Config) *Pipeline { return &Pipeline{host: h, config: c} }

// A round is a number of orders, from the first submission to the last fill.
type round struct {
	db       *db.DB
	schedule schedule
	first    orderID

	waits           [stages]harness.Histogram // to each stage from the one before
	journal, filled harness.Histogram         // from when the order was due
}

func (p *Pipeline) run(ctx context.Context, s schedule) (*round, error) {
	r := &round{db: p.host.DB(), schedule: s, first: p.orders}
	after := r.db.Stats().Durable
	err := confirming(ctx, r.db, func(ctx context.Context, c confirmer) error {
		tasks := []func(context.Context) error{
			func(ctx context.Context) error { return r.submit(ctx, c) },
			func(ctx context.Context) error { return r.keepJournal(ctx, after) },
		}
		for next := routed; next < stages; next++ {
			tasks = append(tasks, func(ctx context.Context) error { return r.consume(ctx, c, after, next) })
		}
		return together(ctx, tasks...)
	})
	p.orders += orderID(s.count)
	return r, err
}

func (r *round) write(ctx context.Context, c confirmer, key, value []byte, durable func()) error {
	var batch db.Batch
	batch.Put(key, value)
	seq, err := r.db.Write(ctx, &batch, noWait)
	if err != nil {
		return err
	}
	return c.after(ctx, seq, durable)
}

// submit sends the orders as they fall due. The accounts take turns.
func (r *round) submit(ctx context.Context, c confirmer) error {
	return r.schedule.run(ctx, 1, func(i, _ int64) error {
		id := r.first + orderID(i)
		return r.write(ctx, c, orderKey(id, submitted), orderValue(id, submitted), func() {
			r.waits[submitted].Record(r.schedule.phase.Now()-r.schedule.due(i), 1)
		})
	})
}

// follow shows visit each record of the round, until it has seen the last order's
// record of a stage. Every stage must arrive in the order of submission, each once.
func (r *round) follow(ctx context.Context, after db.Seq, until stage, visit func(i int64, s stage, value []byte) error) error {
	feed, err := r.db.Feed(ctx, after)
	if err != nil {
		return err
	}
	defer feed.Close()
	var seen [stages]int64
	for seen[until] < r.schedule.count {
		commit, err := feed.Next(ctx)
		if err != nil {
			return err
		}
		for _, change := range commit.Changes {
			id, s, err := parseRecord(change.Key, change.Value)
			if err != nil {
				return err
			}
			i := seen[s]
			seen[s]++
			if id != r.first+orderID(i) || i == r.schedule.count || s > submitted && seen[s-1] <= i {
				return harness.Wrong("the feed has order %d %s out of turn", id, stageNames[s])
			} else if err := visit(i, s, change.Value); err != nil {
				return err
			}
		}
	}
	return nil
}

// consume writes one stage of each order, when the feed brings the stage before.
func (r *round) consume(ctx context.Context, c confirmer, after db.Seq, next stage) error {
	return r.follow(ctx, after, next-1, func(i int64, s stage, value []byte) error {
		if s != next-1 {
			return nil
		}
		return r.write(ctx, c, orderKey(r.first+orderID(i), next), advance(value, next), func() {})
	})
}

// keepJournal is the consumer that sees every record, and times it.
func (r *round) keepJournal(ctx context.Context, after db.Seq) error {
	p, last := r.schedule.phase, map[int64]time.Duration{}
	return r.follow(ctx, after, filled, func(i int64, s stage, value []byte) error {
		now := p.Now()
		if s == submitted {
			r.journal.Record(now-r.schedule.due(i), 1)
		} else {
			r.waits[s].Record(now-last[i], 1)
		}
		last[i] = now
		if s == filled {
			delete(last, i)
			r.filled.Record(now-r.schedule.due(i), 1)
			p.Op(OpOrder).Record(now, now-r.schedule.due(i), 1, int64(len(value)))
		}
		return nil
	})
}

func (p *Pipeline) rate() float64 { return cmp.Or(p.config.Rate, orderRate) }

// Warm passes orders for the length of the phase.
func (p *Pipeline) Warm(ctx context.Context, phase *harness.Phase) error {
	_, err := p.run(ctx, newSchedule(phase, p.rate(), phase.Length()))
	return err
}

// Measure runs a round of each size, however long the phase was meant to be.
func (p *Pipeline) Measure(ctx context.Context, phase *harness.Phase) error {
	for _, count := range orderCounts {
		p.host.Say(fmt.Sprintf("%d orders", count))
		r, err := p.run(ctx, schedule{phase, phase.Now(), p.rate(), count})
		if err != nil {
			return err
		}
		p.tables = append(p.tables, r.table())
	}
	return nil
}

func (r *round) table() result.Table {
	t := result.Table{
		Title: fmt.Sprintf("Latency by stage, %d orders", r.schedule.count), Heading: "stage",
		Columns: []string{"p50 ms", "p95 ms", "p99 ms", "max ms"},
	}
	add := func(label string, h *harness.Histogram, published string) {
		t.Rows = append(t.Rows, result.Row{Label: label, Values: []float64{h.Ms(50), h.Ms(95), h.Ms(99), h.Ms(100)}, Published: published})
	}
	for s, name := range stageNames {
		add(name, &r.waits[s], "")
	}
	add("end to end", &r.filled, "VETA: p99 283 ms")
	add("submit to journalled", &r.journal, "VETA: p99 10 ms")
	return t
}

// Probe has nothing to add.
func (p *Pipeline) Probe(context.Context) error { return nil }

// Audit checks that every order has all its records, and that there are no others.
func (p *Pipeline) Audit(ctx context.Context) (records int64, detail string, err error) {
	for row, err := range p.host.DB().Scan(ctx, db.Range{}, &db.ScanOptions{Borrow: true}) {
		if err != nil {
			return records, "", err
		}
		if id, s, err := parseRecord(row.Key, row.Value); err != nil {
			return records, "", err
		} else if int64(id)*int64(stages)+int64(s) != records {
			return records, "", harness.Wrong("order %d lacks a record", records/int64(stages))
		}
		records++
	}
	if want := int64(p.orders) * int64(stages); records != want {
		return records, "", harness.Wrong("%d orders have %d records, not %d", p.orders, records, want)
	}
	return records, fmt.Sprintf("each of %d orders has its %d records", p.orders, stages), nil
}

// Report adds a table for each round.
func (p *Pipeline) Report(run *result.Run) {
	run.Notes = append(run.Notes, published+"Most of VETA's end-to-end time is a 250 ms market tick, which this pipeline lacks.")
	addTables(run, p.tables...)
}
