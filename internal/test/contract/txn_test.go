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
	. "github.com/slatekv/slatekv/internal/test/harness"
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
	prepare := map[string]func(d *Writer){
		"the range is empty":          func(*Writer) {},
		"it holds only a deleted key": func(d *Writer) { d.MustPut("a/1", "x"); d.World.OK(d.Delete(d.World.Ctx, []byte("a/1"))) },
		"its rows are all before":     func(d *Writer) { d.MustLoad(Rows{"a/0": "x"}) },
		"its rows are all after":      func(d *Writer) { d.MustLoad(Rows{"a/2": "x"}) },
	}
	rivals := map[string]func(d *Writer, k string){
		"a transaction": func(d *Writer, k string) {
			d.World.OK(d.Update(d.World.Ctx, func(tx *db.Txn) error {
				d.World.Scan(tx, db.Prefix([]byte("b/")))
				return tx.Put([]byte(k), nil)
			}))
		},
		"a put":          func(d *Writer, k string) { d.MustPut(k, "") },
		"a flushed put":  func(d *Writer, k string) { d.MustPut(k, ""); d.MustCompact(full) },
		"a merge":        func(d *Writer, k string) { d.MustMerge(k, "x") },
		"an ingest":      func(d *Writer, k string) { d.World.OK(Failure(d.Ingest(d.World.Ctx, Rows{k: ""}.Sorted()))) },
		"a range delete": func(d *Writer, k string) { d.World.OK(d.DeleteRange(d.World.Ctx, Between(k, k+"\x00"))) },
	}
	Variants(t, prepare, func(w *World, prepare func(d *Writer)) {
		for name, rival := range rivals {
			for _, reverse := range []bool{false, true} {
				for k, want := range map[string]error{"a/1": db.ErrConflict, "a/": db.ErrConflict, "a.\xff": nil, "a0": nil} {
					d := w.Elsewhere().Open(db.Options{MergeOperator: db.Append()})
					prepare(d)
					tx := d.MustBegin(nil)
					w.OK(Failure(TryScan(w.Ctx, tx, db.Prefix([]byte("a/")), reverse)))
					w.OK(tx.Put([]byte("b/1"), nil))
					rival(d, k)
					err := Failure(tx.Commit(w.Ctx))
					w.Expect(errors.Is(err, want), "after %s of %q (reverse: %v), got %v, want %v", name, k, reverse, err, want)
					d.MustClose()
				}
			}
		}
	})
}

func TestWhatConflicts(t *testing.T) {
	x, y, isolation := []byte("x"), []byte("y"), &db.TxnOptions{SnapshotIsolation: true}
	// In a skew, each transaction reads the key that the other writes.
	skew := func(w *World, tx *db.Txn, own, other []byte) error { w.Get(tx, string(other)); return tx.Put(own, nil) }
	type pair struct {
		options *db.TxnOptions
		body    func(w *World, tx *db.Txn, own, other []byte) error
		want    error
	}
	Variants(t, map[string]pair{
		"write skew is refused":                 {nil, skew, db.ErrConflict},
		"snapshot isolation permits write skew": {isolation, skew, nil},
		"unless the key is marked as read": {isolation, func(_ *World, tx *db.Txn, own, other []byte) error {
			tx.MarkRead(other)
			return tx.Put(own, nil)
		}, db.ErrConflict},
		"snapshot isolation refuses a lost update": {isolation, func(w *World, tx *db.Txn, _, _ []byte) error {
			return Failure(add(w.Ctx, tx, "x", 1))
		}, db.ErrConflict},
		"an exempt write conflicts with no read": {nil, func(w *World, tx *db.Txn, own, other []byte) error {
			tx.Exempt(own)
			return skew(w, tx, own, other)
		}, nil},
		"nor with a write": {isolation, func(_ *World, tx *db.Txn, _, _ []byte) error { tx.Exempt(x); return tx.Put(x, nil) }, nil},
		"merges commute":   {nil, func(_ *World, tx *db.Txn, _, _ []byte) error { return tx.Merge(x, x) }, nil},
		"GetMany is a read": {nil, func(w *World, tx *db.Txn, own, other []byte) error {
			return errors.Join(Failure(tx.GetMany(w.Ctx, [][]byte{other}, nil)), tx.Put(own, nil))
		}, db.ErrConflict},
	}, func(w *World, c pair) {
		d := w.Open(db.Options{MergeOperator: db.Append()})
		d.MustWrite(Rows{"x": "1", "y": "1"}, nil)
		first, second := d.MustBegin(c.options), d.MustBegin(c.options)
		w.OK(errors.Join(c.body(w, first, x, y), c.body(w, second, y, x)))
		w.OK(Failure(first.Commit(w.Ctx)))
		w.Fails(Failure(second.Commit(w.Ctx)), c.want)
	})
}

func TestTransactionThatBeginsWhileAnotherCommits(t *testing.T) {
	Variants(t, map[string]int{"two clients": 2, "sixteen clients": 16}, func(w *World, clients int) {
		d := w.Open(db.Options{MaxPutsPerSecond: 1e6})
		d.MustPut("n", "0")
		var seen sync.Map
		updates := Scaled(1000)
		w.OK(Together(clients, func(int) error {
			for range updates {
				// Whole milliseconds make clients wake at the same instant, and really race.
				time.Sleep(time.Duration(rand.IntN(clients)) * time.Millisecond)
				var was int
				if err := d.Update(w.Ctx, func(tx *db.Txn) (err error) { was, err = add(w.Ctx, tx, "n", 1); return err }); err != nil {
					return err
				}
				if _, again := seen.LoadOrStore(was, true); again {
					return fmt.Errorf("two commits read %d", was)
				} else if was%200 == 0 {
					if err := d.Flush(w.Ctx); err != nil {
						return err
					}
				}
			}
			return nil
		}))
		w.Holds(d.Reopen(), Rows{"n": strconv.Itoa(clients * updates)})
	})
}

func TestHotCounterTakesManyCommitsForEachPut(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(defaults).Slowed(RoundTrip).Open()
		d.MustPut("n", "0")
		logged, commits, until := d.Link.Count(Puts(Slots)), make([]int, 64), time.Now().Add(time.Duration(Scaled(3000))*time.Millisecond)
		var total atomic.Int64
		w.OK(Together(len(commits), func(c int) error {
			for ; time.Now().Before(until); commits[c]++ {
				if err := d.Update(w.Ctx, func(tx *db.Txn) error { return Failure(add(w.Ctx, tx, "n", 1)) }); err != nil {
					return err
				}
				total.Add(1)
			}
			return nil
		}))
		perPut := int(total.Load()) / logged()
		w.Logf("%d commits a PUT; each client made from %d to %d", perPut, slices.Min(commits), slices.Max(commits))
		w.Expect(perPut >= 20 && 2*slices.Min(commits) >= slices.Max(commits), "the counter serializes on the store, or starves a client")
		w.Holds(d, Rows{"n": fmt.Sprint(total.Load())})
	})
}

func TestSlowUpdateIsNotStarvedByQuickOnes(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Process(defaults).Slowed(RoundTrip).Open()
		d.MustPut("n", "0")
		ctx, stop := context.WithCancel(w.Ctx)
		quick := Start(func() error {
			return Together(8, func(int) (err error) {
				for err == nil {
					err = d.Update(ctx, func(tx *db.Txn) error { return Failure(add(ctx, tx, "n", 1)) })
				}
				return err
			})
		})
		w.OK(d.Update(w.Within(10*time.Second), func(tx *db.Txn) error {
			defer time.Sleep(4 * RoundTrip)
			return Failure(add(ctx, tx, "n", 1))
		}))
		stop()
		w.Fails(quick(), context.Canceled)
	})
}

func TestCommitThatIsCancelledHalfway(t *testing.T) {
	// Each case makes the first commit wait somewhere, and returns what ends the wait.
	type stage struct {
		block func(d *Writer) (release func())
		want  error
	}
	Variants(t, map[string]stage{
		"before it starts": {nil, context.Canceled},
		"while it is queued": {func(d *Writer) func() {
			uploads := d.Link.Hold(Puts(Tables))
			fillMemory(d)
			return uploads.Release
		}, context.Canceled},
		"while its slot is uploading": {func(d *Writer) func() { return d.Link.Hold(Puts(Slots)).Release }, db.ErrOutcomeUnknown},
	}, func(w *World, c stage) {
		d := w.Open(db.Options{Memory: 256 << 10})
		d.MustPut("x", "0")
		claim := func(name string) *db.Txn {
			tx := d.MustBegin(nil)
			w.Get(tx, "x")
			w.OK(errors.Join(tx.Put([]byte("x"), []byte(name)), tx.Put([]byte("x-by-"+name), nil)))
			return tx
		}
		first, second := claim("first"), claim("second")
		ctx, cancel := context.WithCancel(w.Ctx)
		release := func() {}
		if c.block == nil {
			cancel()
		} else {
			release = c.block(d)
		}
		committed := Start(func() error { return Failure(first.Commit(ctx)) })
		Pass(time.Second)
		cancel()
		w.Fails(committed(), c.want)
		release()

		winner := "second"
		if err := Failure(second.Commit(w.Ctx)); errors.Is(committed(), db.ErrOutcomeUnknown) {
			w.Fails(err, db.ErrConflict)
			winner = "first"
		} else {
			w.OK(err)
		}
		w.OK(d.Sync(w.Ctx))
		w.Same(w.Scan(d, Between("x", "")), Rows{"x": winner, "x-by-" + winner: ""})
		w.Same(w.Scan(d.Reopen(), Between("x", "")), Rows{"x": winner, "x-by-" + winner: ""})
	})
}

func TestFailedCommitsDoNotWedgeLaterWrites(t *testing.T) {
	Story(t, func(w *World) {
		d, want := w.Open(db.Options{Memory: 8 << 10}), Rows{}
		var last db.Seq
		for i := range Scaled(100) {
			w.TakesAtMost(2*time.Second, func() {
				loser := d.MustBegin(nil)
				w.Lacks(loser, Key(i))
				w.OK(loser.Put([]byte("loser"), nil))
				d.MustPut(Key(i), "good")
				w.Fails(Failure(loser.Commit(w.Ctx)), db.ErrConflict)
				w.OK(Failure(d.MustBegin(nil).Commit(w.Ctx)))
				w.Fails(Failure(d.Write(w.Ctx, Rows{"rejected": "", "": ""}.Batch(), nil)), db.ErrInvalid)
				large := Rows{"large": Noise(Key(i), 10<<10)}
				last, want = d.MustWrite(large, noWait), want.With(large).With(Rows{Key(i): "good"})
			})
		}
		w.TakesAtMost(2*time.Second, func() {
			d.MustFlush()
			w.OK(d.WaitDurable(w.Ctx, last))
			d = d.Reopen()
		})
		w.Holds(d, want)
	})
}

func TestConditionalWritesHaveOneWinner(t *testing.T) {
	Story(t, func(w *World) {
		d, k := w.Process(defaults).Slowed(RoundTrip).Open(), []byte("lock")
		race := func(try func(name []byte) (bool, error)) (winners []string) {
			won := make([]string, 16)
			w.OK(Together(len(won), func(i int) error {
				name := fmt.Sprint(time.Now(), i)
				ok, err := try([]byte(name))
				if ok {
					won[i] = name
				}
				return err
			}))
			return slices.DeleteFunc(won, func(name string) bool { return name == "" })
		}
		ifAbsent := func(name []byte) (bool, error) { return d.PutIfAbsent(w.Ctx, k, name) }
		swapFrom := func(old string) func([]byte) (bool, error) {
			return func(name []byte) (bool, error) { return d.CompareAndSwap(w.Ctx, k, []byte(old), name) }
		}
		onlyHolder := func(winners []string) {
			w.Helper()
			w.Expect(slices.Equal(winners, []string{w.Get(d, "lock")}), "the winners are %q", winners)
		}
		w.Expect(len(race(swapFrom(""))) == 0, "an absent row was taken for an empty one")
		onlyHolder(race(ifAbsent))
		d.MustFlush()
		w.Expect(len(race(ifAbsent)) == 0, "a flushed row was taken for absent")
		onlyHolder(race(swapFrom(w.Get(d, "lock"))))
		w.OK(d.PutExpiring(w.Ctx, k, nil, db.TTL(time.Second)))
		Pass(time.Second)
		onlyHolder(race(ifAbsent))
	})
}
