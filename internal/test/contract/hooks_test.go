package contract

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// moody is an appending operator that misbehaves on the key "bad".
type moody struct{ misbehave func() error }

func (moody) Name() string { return "moody" }

func (m moody) Merge(dst, key []byte, parts [][]byte) ([]byte, error) {
	if string(key) == "bad" {
		if err := m.misbehave(); err != nil {
			return nil, err
		}
	}
	return db.Append().Merge(dst, key, parts)
}

// filterFunc is a compaction filter that drops the rows for which it returns false.
type filterFunc func(key string) (bool, error)

func (filterFunc) Name() string { return "func" }

func (f filterFunc) Filter(key, value []byte) ([]byte, bool, error) {
	keep, err := f(string(key))
	return value, keep, err
}

// prefixFunc is a prefix extractor.
type prefixFunc func(key string) int

func (prefixFunc) Name() string            { return "func" }
func (f prefixFunc) Prefix(key []byte) int { return f(string(key)) }

var errHook = errors.New("the hook is unwell")

var misbehaviours = map[string]func() error{
	"it fails":  func() error { return errHook },
	"it panics": func() error { panic(errHook) },
}

// failsFor demands the error of a hook, with this key in a typed field and not in its text.
func failsFor(w *World, err error, k string) {
	w.Helper()
	var row *db.KeyError
	w.Expect(errors.As(err, &row) && string(row.Key) == k, "the error %v does not carry the key %q", err, k)
	w.Expect(strings.Contains(err.Error(), errHook.Error()) && !strings.Contains(err.Error(), k), "the error reads %q", err)
}

// churn overwrites rows until the writer has flushed far more runs than it may have at once.
func churn(d *Writer, want Rows) {
	d.World.Helper()
	for i := range 150 {
		r := Rows{}
		for j := range 20 {
			r[Key((i*7+j*131)%3000)] = Noise(Key(i), 100)
		}
		d.World.OK(Failure(d.Write(d.World.Within(10*time.Second), r.Batch(), nil)))
		d.World.OK(d.Flush(d.World.Within(10 * time.Second)))
		maps.Copy(want, r)
		Pass(200 * time.Millisecond)
	}
}

func TestBrokenOperatorIsAnErrorForOneKey(t *testing.T) {
	Variants(t, misbehaviours, func(w *World, misbehave func() error) {
		o := tiny
		o.MergeOperator = moody{misbehave}
		d, want := w.Open(o), Rows{"from": "0", "to": "100", "good": strings.Repeat("x", 50)}
		r := w.Follow(o)
		var b db.Batch
		b.Put([]byte("from"), []byte("0"))
		for range 50 {
			b.Merge([]byte("bad"), []byte("x"))
			b.Merge([]byte("good"), []byte("x"))
		}
		b.Put([]byte("to"), []byte("100"))
		w.OK(Failure(d.Write(w.Ctx, &b, nil)))

		check := func() {
			w.OK(errors.Join(d.Err(), r.Sync(w.Ctx)))
			for _, view := range []db.Readable{d, r} {
				w.Same(w.Scan(view, db.Range{Start: []byte("c")}), want)
				failsFor(w, Failure(view.Get(w.Ctx, []byte("bad"))), "bad")
				failsFor(w, Failure(TryScan(w.Ctx, view, all, false)), "bad")
			}
		}
		throughUpkeep(d, check)
		failsFor(w, d.Stats().LastError, "bad")
		d = d.Reopen()
		check()
		d.MustPut("bad", "mended")
		w.Holds(d, want.With(Rows{"bad": "mended"}))
	})
}

func TestBrokenFilterSparesItsRowAndStopsNoWrite(t *testing.T) {
	Variants(t, misbehaviours, func(w *World, misbehave func() error) {
		o := db.Options{MemtableSize: 64 << 10, CompactionFilter: filterFunc(func(k string) (bool, error) {
			if k == Key(7) {
				return false, misbehave()
			}
			return k != "unwanted", nil
		})}
		d, want := w.Open(o), Rows{}
		d.MustPut("unwanted", "1")
		churn(d, want)
		s := d.Stats()
		w.Expect(s.Stalls == 0 && strings.Contains(s.LastFailure, Key(7)), "the statistics are %+v", s)
		failsFor(w, d.Compact(w.Ctx, full), Key(7))
		w.Holds(d, want)
	})
}

func TestBrokenExtractorHidesNoRow(t *testing.T) {
	Story(t, func(w *World) {
		o := tiny
		o.PrefixExtractor = prefixFunc(func(k string) int {
			if k == "b/1" {
				panic(errHook)
			}
			return min(len(k), 2)
		})
		d := w.Open(o)
		d.MustWrite(Rows{"a/1": "1", "b/1": "2", "c/1": "3"}, nil)
		throughUpkeep(d, func() {
			w.Same(w.Scan(d, db.Prefix([]byte("b/"))), Rows{"b/1": "2"})
			w.Same(w.Scan(d, db.Prefix([]byte("b/1"))), Rows{"b/1": "2"})
		})
		failsFor(w, d.Stats().LastError, "b/1")
	})
}

func TestVerifySurvivesAnExtractorThatPanics(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{PrefixExtractor: prefixFunc(func(string) int { return 1 })})
		d.MustPut("a", "1")
		d.MustClose()
		w.OK(Failure(w.Process(db.Options{PrefixExtractor: prefixFunc(func(string) int { panic(errHook) })}).TryVerify()))
	})
}

func TestSlowHooksHoldUpNothingElse(t *testing.T) {
	Variants(t, map[string]func(stall func(time.Duration)) db.Options{
		"an operator takes 2 s": func(stall func(time.Duration)) db.Options {
			return db.Options{MergeOperator: moody{func() error { stall(2 * time.Second); return nil }}}
		},
		"an operator never returns": func(stall func(time.Duration)) db.Options {
			return db.Options{MergeOperator: moody{func() error { stall(time.Hour); return nil }}}
		},
		"a filter takes 100 ms a row": func(stall func(time.Duration)) db.Options {
			return db.Options{CompactionFilter: filterFunc(func(string) (bool, error) { stall(100 * time.Millisecond); return true, nil })}
		},
		"a filter never returns": func(stall func(time.Duration)) db.Options {
			return db.Options{CompactionFilter: filterFunc(func(string) (bool, error) { stall(time.Hour); return true, nil })}
		},
		"an extractor never returns": func(stall func(time.Duration)) db.Options {
			return db.Options{PrefixExtractor: prefixFunc(func(string) int { stall(time.Hour); return 1 })}
		},
	}, func(w *World, options func(stall func(time.Duration)) db.Options) {
		cured, cure := context.WithCancel(w.Ctx)
		defer cure()
		var running, most atomic.Int32
		o := options(func(d time.Duration) {
			most.Store(max(most.Load(), running.Add(1)))
			defer running.Add(-1)
			select {
			case <-time.After(d):
			case <-cured.Done():
			}
		})
		d, want := w.Open(o), Rows{}
		mergeMany := func() {
			for i := 0; o.MergeOperator != nil && i < 40; i++ {
				w.TakesAtMost(time.Second, func() { d.MustMerge("bad", "x") })
				want["bad"] += "x"
			}
		}
		mergeMany()
		churn(d, want)
		mergeMany()
		w.Expect(most.Load() <= 4, "%d calls piled up", most.Load())
		w.TakesAtMost(400*time.Millisecond, func() { _ = d.Close(w.Within(300 * time.Millisecond)) })
		cure()
		w.Holds(w.Open(o), want)
	})
}

func TestDamagedTableStopsOnlyItsOwnMerges(t *testing.T) {
	Story(t, func(w *World) {
		o := db.Options{MemtableSize: 64 << 10, CacheRAM: 1}
		d, want := w.Open(o), Numbered(3000, "v", 20)
		d.MustLoad(want)
		d.MustCompact(full)
		d.MustClose()
		w.Collect()
		damaged := w.Objects(Tables)[1]
		w.Flip(damaged, 100)

		d, want = w.Open(o), Rows{}
		churn(d, want)
		Pass(time.Minute) // in which the overwritten rows become worth freeing
		churn(d, want)
		s := d.Stats()
		var damage *db.CorruptError
		w.Expect(errors.As(s.LastError, &damage) && damage.Object == damaged, "the last failure is %v", s.LastError)
		w.Expect(s.Stalls == 0 && s.Failures < 10, "%d writes were held back, after %d failures", s.Stalls, s.Failures)
		w.Fails(d.Compact(w.Ctx, full), db.ErrCorrupt, damaged)
		for k, v := range want {
			w.Expect(w.Get(d, k) == v, "%s has changed", k)
		}

		w.OK(d.DeleteRange(w.Ctx, db.Everything()))
		Pass(10 * time.Minute)
		w.Expect(!slices.Contains(w.Objects(Tables), damaged), "the damaged table outlived its rows")
	})
}

func TestMergedValueKeepsToTheLimitOfAValue(t *testing.T) {
	Lengthy(t)
	const piece = 8 << 20
	Variants(t, map[string]func(d *Writer, k, operand []byte) error{
		"Merge": func(d *Writer, k, operand []byte) error { return d.Merge(d.World.Ctx, k, operand) },
		"Update": func(d *Writer, k, operand []byte) error {
			return d.Update(d.World.Ctx, func(tx *db.Txn) error { return tx.Merge(k, operand) })
		},
	}, func(w *World, merge func(d *Writer, k, operand []byte) error) {
		d, k := w.Open(db.Options{MergeOperator: db.Append(), NoUpkeep: true}), []byte("log")
		d.MustPut("log", strings.Repeat("x", piece))
		d.MustMerge("log", strings.Repeat("x", 4*piece))
		d = d.Reopen()
		var taken atomic.Int32
		w.OK(Together(5, func(int) error {
			err := merge(d, k, make([]byte, piece))
			if err == nil {
				taken.Add(1)
			} else if errors.Is(err, db.ErrInvalid) && strings.Contains(err.Error(), "limit") {
				return nil
			}
			return err
		}))
		w.Expect(taken.Load() == 3 && len(w.Get(d, "log")) == db.MaxValueSize, "%d merges were taken", taken.Load())
		w.OK(merge(d, []byte("other"), []byte("x")))

		w.OK(d.Flush(w.Ctx))
		w.Fails(merge(d, k, []byte("x")), db.ErrInvalid, "limit")
		w.OK(d.DeleteRange(w.Ctx, db.Prefix(k)))
		w.OK(merge(d, k, make([]byte, piece)))
	})
}

func TestHotKeyIsMergedAboutOncePerOperand(t *testing.T) {
	Story(t, func(w *World) {
		var merged atomic.Int64
		d := w.Open(db.Options{MergeOperator: counting{&merged}})
		var b db.Batch
		b.Merge([]byte("n"), db.EncodeInt64(1))
		var snapshot *db.Snapshot
		for i := range int64(5000) {
			w.OK(Failure(d.Write(w.Ctx, &b, noWait)))
			if i == 2999 {
				snapshot = d.MustSnapshot()
			}
			if i > 3500 {
				w.Expect(w.Get(d, "n") == string(db.EncodeInt64(i+1)) && w.Get(snapshot, "n") == string(db.EncodeInt64(3000)), "wrong sum after %d", i)
			}
		}
		w.Expect(merged.Load() < 10*5000, "the operator was given %d parts", merged.Load())
	})
}

// counting is Int64Add as a program's own operator, which counts the parts that it is given.
type counting struct{ parts *atomic.Int64 }

func (counting) Name() string { return "counting" }

func (t counting) Merge(dst, key []byte, parts [][]byte) ([]byte, error) {
	t.parts.Add(int64(len(parts)))
	return db.Int64Add().Merge(dst, key, parts)
}

func TestIngestWhoseRowsPanicLeavesTheWriterWhole(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{MemtableSize: 64 << 10})
		func() {
			defer func() { w.Expect(recover() != nil, "the panic did not reach its caller") }()
			_, _ = d.Ingest(w.Ctx, func(yield func(db.Row, error) bool) {
				Numbered(2000, "v", 100).Sorted()(yield)
				panic(errHook)
			})
		}()
		Pass(2 * time.Hour)
		w.Holds(d, Rows{})
		w.Expect(len(w.Objects(Tables)) == 0, "%d tables were left", len(w.Objects(Tables)))
	})
}
