package contract

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

// add changes the number at k by delta, and returns what it was.
func add(ctx context.Context, tx *db.Txn, k string, delta int) (was int, err error) {
	value, err := tx.Get(ctx, []byte(k))
	if err == nil {
		was, err = strconv.Atoi(string(value))
	}
	if err != nil {
		return 0, err
	}
	return was, tx.Put([]byte(k), strconv.AppendInt(nil, int64(was+delta), 10))
}

func TestScanThatFoundNothingStillConflicts(t *testing.T) {
	prepare := map[string]func(d *writer){
		"the range is empty":          func(*writer) {},
		"it holds only a deleted key": func(d *writer) { d.put("a/1", "x"); d.w.ok(d.Delete(d.w.ctx, []byte("a/1"))) },
		"its rows are all before":     func(d *writer) { d.load(rows{"a/0": "x"}) },
		"its rows are all after":      func(d *writer) { d.load(rows{"a/2": "x"}) },
	}
	rivals := map[string]func(d *writer, k string){
		"a transaction": func(d *writer, k string) {
			d.w.ok(d.Update(d.w.ctx, func(tx *db.Txn) error {
				d.w.scan(tx, db.Prefix([]byte("b/")))
				return tx.Put([]byte(k), nil)
			}))
		},
		"a put":          func(d *writer, k string) { d.put(k, "") },
		"a flushed put":  func(d *writer, k string) { d.put(k, ""); d.compact(full) },
		"a merge":        func(d *writer, k string) { d.merge(k, "x") },
		"an ingest":      func(d *writer, k string) { d.w.ok(failure(d.Ingest(d.w.ctx, rows{k: ""}.sorted()))) },
		"a range delete": func(d *writer, k string) { d.w.ok(d.DeleteRange(d.w.ctx, between(k, k+"\x00"))) },
	}
	variants(t, prepare, func(w *world, prepare func(d *writer)) {
		for name, rival := range rivals {
			for _, reverse := range []bool{false, true} {
				for k, want := range map[string]error{"a/1": db.ErrConflict, "a/": db.ErrConflict, "a.\xff": nil, "a0": nil} {
					d := w.elsewhere().open(db.Options{MergeOperator: db.Append()})
					prepare(d)
					tx := d.begin(nil)
					w.ok(failure(tryScan(w.ctx, tx, db.Prefix([]byte("a/")), reverse)))
					w.ok(tx.Put([]byte("b/1"), nil))
					rival(d, k)
					err := failure(tx.Commit(w.ctx))
					w.expect(errors.Is(err, want), "after %s of %q (reverse: %v), got %v, want %v", name, k, reverse, err, want)
					d.close()
				}
			}
		}
	})
}

func TestWhatConflicts(t *testing.T) {
	x, y, isolation := []byte("x"), []byte("y"), &db.TxnOptions{SnapshotIsolation: true}
	// In a skew, each transaction reads the key that the other writes.
	skew := func(w *world, tx *db.Txn, own, other []byte) error { w.get(tx, string(other)); return tx.Put(own, nil) }
	type pair struct {
		options *db.TxnOptions
		body    func(w *world, tx *db.Txn, own, other []byte) error
		want    error
	}
	variants(t, map[string]pair{
		"write skew is refused":                 {nil, skew, db.ErrConflict},
		"snapshot isolation permits write skew": {isolation, skew, nil},
		"unless the key is marked as read": {isolation, func(_ *world, tx *db.Txn, own, other []byte) error {
			tx.MarkRead(other)
			return tx.Put(own, nil)
		}, db.ErrConflict},
		"snapshot isolation refuses a lost update": {isolation, func(w *world, tx *db.Txn, _, _ []byte) error {
			return failure(add(w.ctx, tx, "x", 1))
		}, db.ErrConflict},
		"an exempt write conflicts with no read": {nil, func(w *world, tx *db.Txn, own, other []byte) error {
			tx.Exempt(own)
			return skew(w, tx, own, other)
		}, nil},
		"nor with a write": {isolation, func(_ *world, tx *db.Txn, _, _ []byte) error { tx.Exempt(x); return tx.Put(x, nil) }, nil},
		"merges commute":   {nil, func(_ *world, tx *db.Txn, _, _ []byte) error { return tx.Merge(x, x) }, nil},
		"GetMany is a read": {nil, func(w *world, tx *db.Txn, own, other []byte) error {
			return errors.Join(failure(tx.GetMany(w.ctx, [][]byte{other}, nil)), tx.Put(own, nil))
		}, db.ErrConflict},
	}, func(w *world, c pair) {
		d := w.open(db.Options{MergeOperator: db.Append()})
		d.write(rows{"x": "1", "y": "1"}, nil)
		first, second := d.begin(c.options), d.begin(c.options)
		w.ok(errors.Join(c.body(w, first, x, y), c.body(w, second, y, x)))
		w.ok(failure(first.Commit(w.ctx)))
		w.fails(failure(second.Commit(w.ctx)), c.want)
	})
}

func TestTransactionThatBeginsWhileAnotherCommits(t *testing.T) {
	variants(t, map[string]int{"two clients": 2, "sixteen clients": 16}, func(w *world, clients int) {
		d := w.open(db.Options{MaxPutsPerSecond: 1e6})
		d.put("n", "0")
		var seen sync.Map
		updates := scaled(1000)
		w.ok(together(clients, func(int) error {
			for range updates {
				// Whole milliseconds make clients wake at the same instant, and really race.
				time.Sleep(time.Duration(rand.IntN(clients)) * time.Millisecond)
				var was int
				if err := d.Update(w.ctx, func(tx *db.Txn) (err error) { was, err = add(w.ctx, tx, "n", 1); return err }); err != nil {
					return err
				}
				if _, again := seen.LoadOrStore(was, true); again {
					return fmt.Errorf("two commits read %d", was)
				} else if was%200 == 0 {
					if err := d.Flush(w.ctx); err != nil {
						return err
					}
				}
			}
			return nil
		}))
		w.holds(d.reopen(), rows{"n": strconv.Itoa(clients * updates)})
	})
}

func TestHotCounterTakesManyCommitsForEachPut(t *testing.T) {
	story(t, func(w *world) {
		d := w.process(defaults).slowed(roundTrip).open()
		d.put("n", "0")
		logged, commits, until := d.count(puts(slots)), make([]int, 64), time.Now().Add(time.Duration(scaled(3000))*time.Millisecond)
		var total atomic.Int64
		w.ok(together(len(commits), func(c int) error {
			for ; time.Now().Before(until); commits[c]++ {
				if err := d.Update(w.ctx, func(tx *db.Txn) error { return failure(add(w.ctx, tx, "n", 1)) }); err != nil {
					return err
				}
				total.Add(1)
			}
			return nil
		}))
		perPut := int(total.Load()) / logged()
		w.Logf("%d commits a PUT; each client made from %d to %d", perPut, slices.Min(commits), slices.Max(commits))
		w.expect(perPut >= 20 && 2*slices.Min(commits) >= slices.Max(commits), "the counter serializes on the store, or starves a client")
		w.holds(d, rows{"n": fmt.Sprint(total.Load())})
	})
}

func TestSlowUpdateIsNotStarvedByQuickOnes(t *testing.T) {
	story(t, func(w *world) {
		d := w.process(defaults).slowed(roundTrip).open()
		d.put("n", "0")
		ctx, stop := context.WithCancel(w.ctx)
		quick := start(func() error {
			return together(8, func(int) (err error) {
				for err == nil {
					err = d.Update(ctx, func(tx *db.Txn) error { return failure(add(ctx, tx, "n", 1)) })
				}
				return err
			})
		})
		w.ok(d.Update(w.within(10*time.Second), func(tx *db.Txn) error {
			defer time.Sleep(4 * roundTrip)
			return failure(add(ctx, tx, "n", 1))
		}))
		stop()
		w.fails(quick(), context.Canceled)
	})
}

func TestCommitThatIsCancelledHalfway(t *testing.T) {
	// Each case makes the first commit wait somewhere, and returns what ends the wait.
	type stage struct {
		block func(d *writer) (release func())
		want  error
	}
	variants(t, map[string]stage{
		"before it starts": {nil, context.Canceled},
		"while it is queued": {func(d *writer) func() {
			uploads := d.hold(puts(tables))
			d.fillMemory()
			return uploads.release
		}, context.Canceled},
		"while its slot is uploading": {func(d *writer) func() { return d.hold(puts(slots)).release }, db.ErrOutcomeUnknown},
	}, func(w *world, c stage) {
		d := w.open(db.Options{Memory: 256 << 10})
		d.put("x", "0")
		claim := func(name string) *db.Txn {
			tx := d.begin(nil)
			w.get(tx, "x")
			w.ok(errors.Join(tx.Put([]byte("x"), []byte(name)), tx.Put([]byte("x-by-"+name), nil)))
			return tx
		}
		first, second := claim("first"), claim("second")
		ctx, cancel := context.WithCancel(w.ctx)
		release := func() {}
		if c.block == nil {
			cancel()
		} else {
			release = c.block(d)
		}
		committed := start(func() error { return failure(first.Commit(ctx)) })
		pass(time.Second)
		cancel()
		w.fails(committed(), c.want)
		release()

		winner := "second"
		if err := failure(second.Commit(w.ctx)); errors.Is(committed(), db.ErrOutcomeUnknown) {
			w.fails(err, db.ErrConflict)
			winner = "first"
		} else {
			w.ok(err)
		}
		w.ok(d.Sync(w.ctx))
		w.same(w.scan(d, between("x", "")), rows{"x": winner, "x-by-" + winner: ""})
		w.same(w.scan(d.reopen(), between("x", "")), rows{"x": winner, "x-by-" + winner: ""})
	})
}

func TestFailedCommitsDoNotWedgeLaterWrites(t *testing.T) {
	story(t, func(w *world) {
		d, want := w.open(db.Options{Memory: 8 << 10}), rows{}
		var last db.Seq
		for i := range scaled(100) {
			w.takesAtMost(2*time.Second, func() {
				loser := d.begin(nil)
				w.lacks(loser, key(i))
				w.ok(loser.Put([]byte("loser"), nil))
				d.put(key(i), "good")
				w.fails(failure(loser.Commit(w.ctx)), db.ErrConflict)
				w.ok(failure(d.begin(nil).Commit(w.ctx)))
				w.fails(failure(d.Write(w.ctx, rows{"rejected": "", "": ""}.batch(), nil)), db.ErrInvalid)
				large := rows{"large": noise(key(i), 10<<10)}
				last, want = d.write(large, noWait), want.with(large).with(rows{key(i): "good"})
			})
		}
		w.takesAtMost(2*time.Second, func() {
			d.flush()
			w.ok(d.WaitDurable(w.ctx, last))
			d = d.reopen()
		})
		w.holds(d, want)
	})
}

func TestConditionalWritesHaveOneWinner(t *testing.T) {
	story(t, func(w *world) {
		d, k := w.process(defaults).slowed(roundTrip).open(), []byte("lock")
		race := func(try func(name []byte) (bool, error)) (winners []string) {
			won := make([]string, 16)
			w.ok(together(len(won), func(i int) error {
				name := fmt.Sprint(time.Now(), i)
				ok, err := try([]byte(name))
				if ok {
					won[i] = name
				}
				return err
			}))
			return slices.DeleteFunc(won, func(name string) bool { return name == "" })
		}
		ifAbsent := func(name []byte) (bool, error) { return d.PutIfAbsent(w.ctx, k, name) }
		swapFrom := func(old string) func([]byte) (bool, error) {
			return func(name []byte) (bool, error) { return d.CompareAndSwap(w.ctx, k, []byte(old), name) }
		}
		onlyHolder := func(winners []string) {
			w.Helper()
			w.expect(slices.Equal(winners, []string{w.get(d, "lock")}), "the winners are %q", winners)
		}
		w.expect(len(race(swapFrom(""))) == 0, "an absent row was taken for an empty one")
		onlyHolder(race(ifAbsent))
		d.flush()
		w.expect(len(race(ifAbsent)) == 0, "a flushed row was taken for absent")
		onlyHolder(race(swapFrom(w.get(d, "lock"))))
		w.ok(d.PutExpiring(w.ctx, k, nil, db.TTL(time.Second)))
		pass(time.Second)
		onlyHolder(race(ifAbsent))
	})
}
