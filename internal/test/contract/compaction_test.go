package contract

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// private is a merge operator that no other program can load by its name.
type private struct{ db.MergeOperator }

func (private) Name() string { return "private-sum" }

// censor is a compaction filter that drops the rows marked "drop", and rewrites
// those marked "secret".
type censor struct{}

func (censor) Name() string { return "censor" }

func (censor) Filter(_, value []byte) ([]byte, bool, error) {
	return bytes.ReplaceAll(value, []byte("secret"), []byte("***")), string(value) != "drop", nil
}

// runCompactor starts a standalone compactor, and returns a function that stops it.
func (p *process) runCompactor() (stop func() error) {
	ctx, cancel := context.WithCancel(p.w.ctx)
	wait := start(func() error { return compactor.Run(ctx, p.w.url, p.compactorOptions()) })
	stop = func() error { cancel(); return wait() }
	p.atExit(func(context.Context) error { return stop() })
	return stop
}

func TestMergeOperandsCountExactlyOnce(t *testing.T) {
	lengthy(t)
	variants(t, map[string]request{
		"killed after its first table": puts(tables).replies(),
		"killed after its first part":  puts(tables).nth(25),
	}, func(w *world, death request) {
		o := uncached
		o.MergeOperator = db.Append()
		d, want := w.open(o), numbered(3000, "a", 200)
		d.load(want)
		d.compact(full)
		var snapshot *db.Snapshot
		var atB rows
		for _, operand := range []string{"b", "c", "d"} {
			var b db.Batch
			for i := 0; i < len(want); i += 7 {
				b.Merge([]byte(key(i)), []byte(operand))
				want[key(i)] += operand
			}
			w.ok(failure(d.Write(w.ctx, &b, nil)))
			d.flush()
			if operand == "b" {
				snapshot, atB = d.snapshot(), want.with(nil)
			}
		}
		check := func() {
			w.ok(d.Sync(w.ctx))
			w.holds(d, want)
			w.holds(snapshot, atB)
		}

		doomed := w.process(o)
		doomed.dieAt(death)
		w.fails(doomed.compactAll(), storetest.ErrKilled)
		check()
		w.ok(together(2, func(int) error { return w.process(o).slowed(roundTrip).compactAll() }))
		check()
		pass(pinsMove)
		w.collect()
		check()
		w.holds(d.reopen(), want)
	})
}

func TestProcessWithoutTheMergeOperatorLosesNoOperand(t *testing.T) {
	story(t, func(w *world) {
		o := tiny
		o.MergeOperator = private{db.Int64Add()}
		d := w.open(o)
		for i := range 4 {
			d.merge("n", string(db.EncodeInt64(1)))
			if i < 3 {
				d.flush()
			}
		}
		d.kill()
		w.fails(w.process(tiny).compactAll(), db.ErrInvalid, "merge operator", "private-sum")
		w.fails(compactor.Run(w.ctx, w.url, w.process(tiny).compactorOptions()), db.ErrInvalid, "private-sum")

		d = w.open(tiny)
		d.throughUpkeep(func() {
			w.fails(failure(d.Get(w.ctx, []byte("n"))), db.ErrInvalid, "merge operator", "private-sum")
			w.fails(failure(tryScan(w.ctx, d, all, false)), db.ErrInvalid, "merge operator", "private-sum")
			w.fails(d.Merge(w.ctx, []byte("n"), db.EncodeInt64(1)), db.ErrInvalid, "merge operator", "private-sum")
		})
		d.close()
		w.holds(w.open(o), rows{"n": string(db.EncodeInt64(4))})
	})
}

func TestCompactionFilterReachesEveryCache(t *testing.T) {
	variants(t, map[string]func(d *writer) error{
		"embedded":   func(d *writer) error { return d.Compact(d.w.ctx, full) },
		"standalone": func(d *writer) error { return d.w.process(d.Options).compactAll() },
	}, func(w *world, compact func(d *writer) error) {
		o := tiny
		o.CompactionFilter = censor{}
		d, before := w.open(o), rows{"a": "keep", "b": "drop", "c": "a secret"}
		d.load(rows{"b": "older"})
		d.load(before)
		r := w.follow(defaults)
		for range 5 {
			w.holds(d, before)
			w.holds(r, before)
		}
		w.expect(r.Stats().Cache.Rows.Hits > 0 && d.Stats().Cache.Rows.Hits > 0, "the rows are not cached")
		w.fails(w.process(tiny).compactAll(), db.ErrInvalid, "compaction filter", "censor")

		w.ok(compact(d))
		w.ok(errors.Join(d.Sync(w.ctx), r.Sync(w.ctx)))
		for _, view := range []db.Readable{d, r} {
			w.holds(view, rows{"a": "keep", "c": "a ***"})
			w.lacks(view, "b")
		}
	})
}

func TestStandaloneCompactorTakesTheWorkAndTheWriterTakesItBack(t *testing.T) {
	lengthy(t)
	variants(t, map[string]func(p *process, stop func() error){
		"when it stops":   func(p *process, stop func() error) { p.w.ok(stop()) },
		"when it dies":    func(p *process, _ func() error) { p.dieAt(puts(tables)) },
		"when it freezes": func(p *process, _ func() error) { p.at(puts(tables), p.link.Freeze) },
	}, func(w *world, end func(p *process, stop func() error)) {
		d, want := w.process(defaults).slowed(roundTrip).open(), rows{}
		churn := func(label string) (compactions int64) {
			before := d.Stats().Compactions
			for i := range 60 {
				r := numbered(20, label+key(i), 100)
				d.load(r)
				want = want.with(r)
				pass(500 * time.Millisecond)
			}
			return d.Stats().Compactions - before
		}
		w.expect(churn("alone") > 0, "the writer does not compact")

		standalone := w.process(defaults).slowed(roundTrip)
		written, stop := standalone.count(puts(tables)), standalone.runCompactor()
		pass(10 * time.Second)
		w.expect(churn("beside") == 0 && written() > 0, "the writer kept the work")

		end(standalone, stop)
		w.expect(churn("after") > 0, "the writer did not take the work back")
		w.expect(d.Stats().Stalls == 0, "%d writes were held back", d.Stats().Stalls)
		standalone.link.Thaw()
		pass(time.Minute)
		w.holds(d.reopen(), want)
	})
}
