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
func (w *world) failsFor(err error, k string) {
	w.Helper()
	var row *db.KeyError
	w.expect(errors.As(err, &row) && string(row.Key) == k, "the error %v does not carry the key %q", err, k)
	w.expect(strings.Contains(err.Error(), errHook.Error()) && !strings.Contains(err.Error(), k), "the error reads %q", err)
}

// churn overwrites rows until the writer has flushed far more runs than it may have at once.
func (d *writer) churn(want rows) {
	d.w.Helper()
	for i := range 150 {
		r := rows{}
		for j := range 20 {
			r[key((i*7+j*131)%3000)] = noise(key(i), 100)
		}
		d.w.ok(failure(d.Write(d.w.within(10*time.Second), r.batch(), nil)))
		d.w.ok(d.Flush(d.w.within(10 * time.Second)))
		maps.Copy(want, r)
		pass(200 * time.Millisecond)
	}
}

func TestBrokenOperatorIsAnErrorForOneKey(t *testing.T) {
	variants(t, misbehaviours, func(w *world, misbehave func() error) {
		o := tiny
		o.MergeOperator = moody{misbehave}
		d, want := w.open(o), rows{"from": "0", "to": "100", "good": strings.Repeat("x", 50)}
		r := w.follow(o)
		var b db.Batch
		b.Put([]byte("from"), []byte("0"))
		for range 50 {
			b.Merge([]byte("bad"), []byte("x"))
			b.Merge([]byte("good"), []byte("x"))
		}
		b.Put([]byte("to"), []byte("100"))
		w.ok(failure(d.Write(w.ctx, &b, nil)))

		check := func() {
			w.ok(errors.Join(d.Err(), r.Sync(w.ctx)))
			for _, view := range []db.Readable{d, r} {
				w.same(w.scan(view, db.Range{Start: []byte("c")}), want)
				w.failsFor(failure(view.Get(w.ctx, []byte("bad"))), "bad")
				w.failsFor(failure(tryScan(w.ctx, view, all, false)), "bad")
			}
		}
		d.throughUpkeep(check)
		w.failsFor(d.Stats().LastError, "bad")
		d = d.reopen()
		check()
		d.put("bad", "mended")
		w.holds(d, want.with(rows{"bad": "mended"}))
	})
}

func TestBrokenFilterSparesItsRowAndStopsNoWrite(t *testing.T) {
	variants(t, misbehaviours, func(w *world, misbehave func() error) {
		o := db.Options{MemtableSize: 64 << 10, CompactionFilter: filterFunc(func(k string) (bool, error) {
			if k == key(7) {
				return false, misbehave()
			}
			return k != "unwanted", nil
		})}
		d, want := w.open(o), rows{}
		d.put("unwanted", "1")
		d.churn(want)
		s := d.Stats()
		w.expect(s.Stalls == 0 && strings.Contains(s.LastFailure, key(7)), "the statistics are %+v", s)
		w.failsFor(d.Compact(w.ctx, full), key(7))
		w.holds(d, want)
	})
}

func TestBrokenExtractorHidesNoRow(t *testing.T) {
	story(t, func(w *world) {
		o := tiny
		o.PrefixExtractor = prefixFunc(func(k string) int {
			if k == "b/1" {
				panic(errHook)
			}
			return min(len(k), 2)
		})
		d := w.open(o)
		d.write(rows{"a/1": "1", "b/1": "2", "c/1": "3"}, nil)
		d.throughUpkeep(func() {
			w.same(w.scan(d, db.Prefix([]byte("b/"))), rows{"b/1": "2"})
			w.same(w.scan(d, db.Prefix([]byte("b/1"))), rows{"b/1": "2"})
		})
		w.failsFor(d.Stats().LastError, "b/1")
	})
}

func TestVerifySurvivesAnExtractorThatPanics(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(db.Options{PrefixExtractor: prefixFunc(func(string) int { return 1 })})
		d.put("a", "1")
		d.close()
		w.ok(failure(w.process(db.Options{PrefixExtractor: prefixFunc(func(string) int { panic(errHook) })}).tryVerify()))
	})
}

func TestSlowHooksHoldUpNothingElse(t *testing.T) {
	variants(t, map[string]func(stall func(time.Duration)) db.Options{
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
	}, func(w *world, options func(stall func(time.Duration)) db.Options) {
		cured, cure := context.WithCancel(w.ctx)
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
		d, want := w.open(o), rows{}
		mergeMany := func() {
			for i := 0; o.MergeOperator != nil && i < 40; i++ {
				w.takesAtMost(time.Second, func() { d.merge("bad", "x") })
				want["bad"] += "x"
			}
		}
		mergeMany()
		d.churn(want)
		mergeMany()
		w.expect(most.Load() <= 4, "%d calls piled up", most.Load())
		w.takesAtMost(400*time.Millisecond, func() { _ = d.Close(w.within(300 * time.Millisecond)) })
		cure()
		w.holds(w.open(o), want)
	})
}

func TestDamagedTableStopsOnlyItsOwnMerges(t *testing.T) {
	story(t, func(w *world) {
		o := db.Options{MemtableSize: 64 << 10, CacheRAM: 1}
		d, want := w.open(o), numbered(3000, "v", 20)
		d.load(want)
		d.compact(full)
		d.close()
		w.collect()
		damaged := w.objects(tables)[1]
		w.flip(damaged, 100)

		d, want = w.open(o), rows{}
		d.churn(want)
		s := d.Stats()
		var damage *db.CorruptError
		w.expect(errors.As(s.LastError, &damage) && damage.Object == damaged, "the last failure is %v", s.LastError)
		w.expect(s.Stalls == 0 && s.Failures < 10, "%d writes were held back, after %d failures", s.Stalls, s.Failures)
		w.fails(d.Compact(w.ctx, full), db.ErrCorrupt, damaged)
		for k, v := range want {
			w.expect(w.get(d, k) == v, "%s has changed", k)
		}

		w.ok(d.DeleteRange(w.ctx, db.Everything()))
		pass(10 * time.Minute)
		w.expect(!slices.Contains(w.objects(tables), damaged), "the damaged table outlived its rows")
	})
}

func TestMergedValueKeepsToTheLimitOfAValue(t *testing.T) {
	lengthy(t)
	const piece = 8 << 20
	variants(t, map[string]func(d *writer, k, operand []byte) error{
		"Merge": func(d *writer, k, operand []byte) error { return d.Merge(d.w.ctx, k, operand) },
		"Update": func(d *writer, k, operand []byte) error {
			return d.Update(d.w.ctx, func(tx *db.Txn) error { return tx.Merge(k, operand) })
		},
	}, func(w *world, merge func(d *writer, k, operand []byte) error) {
		d, k := w.open(db.Options{MergeOperator: db.Append(), NoUpkeep: true}), []byte("log")
		d.put("log", strings.Repeat("x", piece))
		d.merge("log", strings.Repeat("x", 4*piece))
		d = d.reopen()
		var taken atomic.Int32
		w.ok(together(5, func(int) error {
			err := merge(d, k, make([]byte, piece))
			if err == nil {
				taken.Add(1)
			} else if errors.Is(err, db.ErrInvalid) && strings.Contains(err.Error(), "limit") {
				return nil
			}
			return err
		}))
		w.expect(taken.Load() == 3 && len(w.get(d, "log")) == db.MaxValueSize, "%d merges were taken", taken.Load())
		w.ok(merge(d, []byte("other"), []byte("x")))
	})
}

func TestHotKeyIsMergedAboutOncePerOperand(t *testing.T) {
	story(t, func(w *world) {
		var merged atomic.Int64
		d := w.open(db.Options{MergeOperator: counting{&merged}})
		var b db.Batch
		b.Merge([]byte("n"), db.EncodeInt64(1))
		var snapshot *db.Snapshot
		for i := range int64(5000) {
			w.ok(failure(d.Write(w.ctx, &b, noWait)))
			if i == 2999 {
				snapshot = d.snapshot()
			}
			if i > 3500 {
				w.expect(w.get(d, "n") == string(db.EncodeInt64(i+1)) && w.get(snapshot, "n") == string(db.EncodeInt64(3000)), "wrong sum after %d", i)
			}
		}
		w.expect(merged.Load() < 10*5000, "the operator was given %d parts", merged.Load())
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
	story(t, func(w *world) {
		d := w.open(db.Options{MemtableSize: 64 << 10})
		func() {
			defer func() { w.expect(recover() != nil, "the panic did not reach its caller") }()
			_, _ = d.Ingest(w.ctx, func(yield func(db.Row, error) bool) {
				numbered(2000, "v", 100).sorted()(yield)
				panic(errHook)
			})
		}()
		pass(2 * time.Hour)
		w.holds(d, rows{})
		w.expect(len(w.objects(tables)) == 0, "%d tables were left", len(w.objects(tables)))
	})
}
