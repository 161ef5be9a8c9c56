package service

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/result"
)

var ledgerLoads = []struct {
	name      string
	rate      float64
	published string
}{
	{"none", 0, "durable p50 0.6 ms"},
	{"10,000 a second", 1e4, ""},
	{"100,000 a second", 1e5, ""},
	{"1 million a second", 1e6, ""},
	{"full", fullLoad, "durable p50 5.8 ms"},
}

// waits is how long lone deposits took to reach each level.
type waits struct{ applied, durable, visible harness.Histogram }

// Probe times lone deposits under each load. A reader repeats the writer's work, in
// this process, so each load runs twice: without one, and then with one.
func (l *Ledger) Probe(ctx context.Context) error {
	began := time.Now()
	if err := l.host.DB().Compact(ctx, nil); err != nil {
		return err
	}
	l.catchUp = time.Since(began)

	for _, load := range ledgerLoads {
		l.host.Say("probing latency; load: " + load.name)
		var alone, followed waits
		reached, err := l.probeUnder(ctx, load.rate, nil, &alone)
		if err != nil {
			return err
		}
		if err := l.host.DB().Flush(ctx); err != nil { // so that the reader starts level
			return err
		}
		reader, err := l.host.OpenReader(ctx)
		if err != nil {
			return err
		}
		_, err = l.probeUnder(ctx, load.rate, reader, &followed)
		if err := errors.Join(err, reader.Close(ctx)); err != nil {
			return err
		}
		l.waitRows = append(l.waitRows, result.Row{Label: load.name, Published: load.published, Values: []float64{
			reached, alone.applied.Ms(50), alone.applied.Ms(99), alone.durable.Ms(50), alone.durable.Ms(99), followed.visible.Ms(50), followed.visible.Ms(99),
		}})
	}
	return nil
}

// probeUnder makes one deposit after another, at least once, beside a load. It returns
// the rate that the load reached.
func (l *Ledger) probeUnder(ctx context.Context, rate float64, reader *db.Reader, w *waits) (reached float64, err error) {
	p := harness.NewPhase(l.config.Duration / time.Duration(2*len(ledgerLoads)))
	err = together(ctx, func(ctx context.Context) error {
		err := l.load(ctx, p, rate)
		reached = float64(p.Count(OpDeposit)) / p.Now().Seconds()
		return err
	}, func(ctx context.Context) error {
		for next := p.Length() / 10; ; {
			if err := p.SleepUntil(ctx, next); err != nil {
				return err
			} else if err := l.probe(ctx, reader, w); err != nil {
				return err
			} else if next = p.Now() + time.Millisecond; !p.Running(next) {
				return nil
			}
		}
	})
	return reached, err
}

func (l *Ledger) probe(ctx context.Context, reader *db.Reader, w *waits) error {
	var batch db.Batch
	batch.Merge(probeKey, db.EncodeInt64(1))
	d, began := l.host.DB(), time.Now()
	seq, err := d.Write(ctx, &batch, noWait)
	if err != nil {
		return err
	}
	l.probes++
	w.applied.Record(time.Since(began), 1)
	if err := d.WaitDurable(ctx, seq); err != nil {
		return err
	}
	w.durable.Record(time.Since(began), 1)
	if reader == nil {
		return nil
	}
	if err := reader.WaitDurable(ctx, seq); err != nil {
		return err
	}
	err = l.checkProbes(ctx, reader)
	w.visible.Record(time.Since(began), 1)
	return err
}

func (l *Ledger) checkProbes(ctx context.Context, r db.Readable) error {
	value, err := r.Get(ctx, probeKey)
	if err != nil && !errors.Is(err, db.ErrNotFound) {
		return err
	}
	if balance, err := db.DecodeInt64(value); err != nil || balance != l.probes {
		return harness.Wrong("after %d deposits of 1, an account holds %#x", l.probes, value)
	}
	return nil
}

func (l *Ledger) waitTable() result.Table {
	return result.Table{
		Title: "Latency of one deposit to each wait level", Heading: "load", Rows: l.waitRows,
		Columns: []string{"reached, a second", "applied p50 ms", "applied p99 ms", "durable p50 ms", "durable p99 ms", "visible p50 ms", "visible p99 ms"},
		Note:    "Applied is in the writer's memory. Visible is read back from a separate reader that follows through the store.",
	}
}
