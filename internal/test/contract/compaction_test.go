package contract

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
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
func runCompactor(p *Process) (stop func() error) {
	ctx, cancel := context.WithCancel(p.World.Ctx)
	wait := Start(func() error { return compactor.Run(ctx, p.World.URL, p.CompactorOptions()) })
	stop = func() error { cancel(); return wait() }
	p.AtExit(func(context.Context) error { return stop() })
	return stop
}

func TestMergeOperandsCountExactlyOnce(t *testing.T) {
	Lengthy(t)
	Variants(t, map[string]Request{
		"killed after its first table": Puts(Tables).Replies(),
		"killed after its first part":  Puts(Tables).Nth(25),
	}, func(w *World, death Request) {
		o := uncached
		o.MergeOperator = db.Append()
		d, want := w.Open(o), Numbered(3000, "a", 200)
		d.MustLoad(want)
		d.MustCompact(full)
		var snapshot *db.Snapshot
		var atB Rows
		for _, operand := range []string{"b", "c", "d"} {
			var b db.Batch
			for i := 0; i < len(want); i += 7 {
				b.Merge([]byte(Key(i)), []byte(operand))
				want[Key(i)] += operand
			}
			w.OK(Failure(d.Write(w.Ctx, &b, nil)))
			d.MustFlush()
			if operand == "b" {
				snapshot, atB = d.MustSnapshot(), want.With(nil)
			}
		}
		check := func() {
			w.OK(d.Sync(w.Ctx))
			w.Holds(d, want)
			w.Holds(snapshot, atB)
		}

		doomed := w.Process(o)
		doomed.Link.DieAt(death)
		w.Fails(doomed.CompactAll(), storetest.ErrKilled)
		check()
		w.OK(Together(2, func(int) error { return w.Process(o).Slowed(RoundTrip).CompactAll() }))
		check()
		Pass(pinsMove)
		w.Collect()
		check()
		w.Holds(d.Reopen(), want)
	})
}

func TestProcessWithoutTheMergeOperatorLosesNoOperand(t *testing.T) {
	Story(t, func(w *World) {
		o := tiny
		o.MergeOperator = private{db.Int64Add()}
		d := w.Open(o)
		for i := range 4 {
			d.MustMerge("n", string(db.EncodeInt64(1)))
			if i < 3 {
				d.MustFlush()
			}
		}
		d.Kill()
		w.Fails(w.Process(tiny).CompactAll(), db.ErrInvalid, "merge operator", "private-sum")
		w.Fails(compactor.Run(w.Ctx, w.URL, w.Process(tiny).CompactorOptions()), db.ErrInvalid, "private-sum")

		d = w.Open(tiny)
		throughUpkeep(d, func() {
			w.Fails(Failure(d.Get(w.Ctx, []byte("n"))), db.ErrInvalid, "merge operator", "private-sum")
			w.Fails(Failure(TryScan(w.Ctx, d, all, false)), db.ErrInvalid, "merge operator", "private-sum")
			w.Fails(d.Merge(w.Ctx, []byte("n"), db.EncodeInt64(1)), db.ErrInvalid, "merge operator", "private-sum")
		})
		d.MustClose()
		w.Holds(w.Open(o), Rows{"n": string(db.EncodeInt64(4))})
	})
}

func TestCompactionFilterReachesEveryCache(t *testing.T) {
	Variants(t, map[string]func(d *Writer) error{
		"embedded":   func(d *Writer) error { return d.Compact(d.World.Ctx, full) },
		"standalone": func(d *Writer) error { return d.World.Process(d.Options).CompactAll() },
	}, func(w *World, compact func(d *Writer) error) {
		o := tiny
		o.CompactionFilter = censor{}
		d, before := w.Open(o), Rows{"a": "keep", "b": "drop", "c": "a secret"}
		d.MustLoad(Rows{"b": "older"})
		d.MustLoad(before)
		r := w.Follow(defaults)
		for range 5 {
			w.Holds(d, before)
			w.Holds(r, before)
		}
		w.Expect(r.Stats().Cache.Rows.Hits > 0 && d.Stats().Cache.Rows.Hits > 0, "the rows are not cached")
		w.Fails(w.Process(tiny).CompactAll(), db.ErrInvalid, "compaction filter", "censor")

		w.OK(compact(d))
		w.OK(errors.Join(d.Sync(w.Ctx), r.Sync(w.Ctx)))
		for _, view := range []db.Readable{d, r} {
			w.Holds(view, Rows{"a": "keep", "c": "a ***"})
			w.Lacks(view, "b")
		}
	})
}

func TestStandaloneCompactorTakesTheWorkAndTheWriterTakesItBack(t *testing.T) {
	Lengthy(t)
	Variants(t, map[string]func(p *Process, stop func() error){
		"when it stops":   func(p *Process, stop func() error) { p.World.OK(stop()) },
		"when it dies":    func(p *Process, _ func() error) { p.Link.DieAt(Puts(Tables)) },
		"when it freezes": func(p *Process, _ func() error) { p.Link.At(Puts(Tables), p.Link.Freeze) },
	}, func(w *World, end func(p *Process, stop func() error)) {
		d, want := w.Process(defaults).Slowed(RoundTrip).Open(), Rows{}
		churn := func(label string) (compactions int64) {
			before := d.Stats().Compactions
			for i := range 60 {
				r := Numbered(20, label+Key(i), 100)
				d.MustLoad(r)
				want = want.With(r)
				Pass(500 * time.Millisecond)
			}
			return d.Stats().Compactions - before
		}
		w.Expect(churn("alone") > 0, "the writer does not compact")

		standalone := w.Process(defaults).Slowed(RoundTrip)
		written, stop := standalone.Link.Count(Puts(Tables)), runCompactor(standalone)
		Pass(10 * time.Second)
		w.Expect(churn("beside") == 0 && written() > 0, "the writer kept the work")

		end(standalone, stop)
		w.Expect(churn("after") > 0, "the writer did not take the work back")
		w.Expect(d.Stats().Stalls == 0, "%d writes were held back", d.Stats().Stalls)
		standalone.Link.Thaw()
		Pass(time.Minute)
		w.Holds(d.Reopen(), want)
	})
}
