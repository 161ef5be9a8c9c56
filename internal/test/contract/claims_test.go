package contract

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	. "github.com/slatekv/slatekv/internal/test/harness"
)

// fewTries is the most that an update may need: two that find the contention, one under
// a claim, and two more if what it reads keeps moving.
const fewTries = 5

// contend calls write in a few goroutines, with a pause before each call, until the
// returned function is called.
func contend(w *World, pause time.Duration, write func(ctx context.Context, n int) error) (stop func()) {
	ctx, cancel := context.WithCancel(w.Ctx)
	var calls atomic.Int64
	done := Start(func() error {
		return Together(3, func(int) (err error) {
			for err == nil {
				time.Sleep(pause)
				err = write(ctx, int(calls.Add(1)))
			}
			return err
		})
	})
	return func() {
		cancel()
		w.Fails(done(), context.Canceled)
	}
}

// slowScan returns an update that reads every row under "k", and takes this long.
func slowScan(w *World, length time.Duration, tries *int) func(*db.Txn) error {
	return func(tx *db.Txn) error {
		*tries++
		_, err := TryScan(w.Ctx, tx, db.Prefix([]byte("k")), false)
		time.Sleep(length)
		return errors.Join(err, tx.Put([]byte("k-total"), nil))
	}
}

func TestSlowUpdateCommitsWithinAFewTries(t *testing.T) {
	type rival func(ctx context.Context, d *Writer, k []byte) error
	Variants(t, map[string]rival{
		"puts":    func(ctx context.Context, d *Writer, k []byte) error { return d.Put(ctx, k, nil) },
		"merges":  func(ctx context.Context, d *Writer, k []byte) error { return d.Merge(ctx, k, k) },
		"deletes": func(ctx context.Context, d *Writer, k []byte) error { return d.Delete(ctx, k) },
		"range deletes from outside": func(ctx context.Context, d *Writer, k []byte) error {
			return d.DeleteRange(ctx, Between("j", string(k)))
		},
		"ingests": func(ctx context.Context, d *Writer, k []byte) error {
			return Failure(d.Ingest(ctx, Rows{string(k): ""}.Sorted()))
		},
		"transactions": func(ctx context.Context, d *Writer, k []byte) error {
			tx, err := d.Begin(ctx, nil)
			if err != nil {
				return err
			}
			return errors.Join(tx.Put(k, nil), Failure(tx.Commit(ctx)))
		},
		"updates": func(ctx context.Context, d *Writer, k []byte) error {
			return d.Update(ctx, func(tx *db.Txn) error { tx.MarkRead(k); return tx.Put(k, nil) })
		},
	}, func(w *World, write rival) {
		d := w.Open(db.Options{MergeOperator: db.Append()})
		for _, length := range []time.Duration{300 * time.Millisecond, time.Minute} {
			stop := contend(w, length/4, func(ctx context.Context, n int) error { return write(ctx, d, []byte(Key(n%5))) })
			var tries int
			w.OK(d.Update(w.Within(20*length), slowScan(w, length, &tries)))
			w.Expect(tries == 3, "an update of %v took %d tries", length, tries)
			stop()
		}
	})
}

func TestSlowUpdatesOfOneRangeTakeTurns(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(defaults)
		defer contend(w, 100*time.Millisecond, func(ctx context.Context, n int) error { return d.Put(ctx, []byte(Key(n%5)), nil) })()
		w.OK(Together(8, func(i int) error {
			var tries int
			err := d.Update(w.Within(time.Hour), slowScan(w, time.Duration(1+i%3)*time.Second, &tries))
			if tries > 3 {
				return fmt.Errorf("update %d took %d tries", i, tries)
			}
			return err
		}))
	})
}

func TestSlowUpdateWhoseReadsMoveCommits(t *testing.T) {
	// Each case reads the head of a queue, which quick updates keep taking.
	type head func(ctx context.Context, tx *db.Txn, taken int) ([]byte, error)
	end := func(o *db.ScanOptions) head {
		return func(ctx context.Context, tx *db.Txn, _ int) ([]byte, error) {
			for row, err := range tx.Scan(ctx, db.Prefix([]byte("k")), o) {
				return row.Key, err
			}
			return nil, errors.New("the queue is empty")
		}
	}
	Variants(t, map[string]head{
		"the first row": end(nil),
		"the last row":  end(&db.ScanOptions{Reverse: true}),
		"a row that the program names": func(_ context.Context, tx *db.Txn, taken int) ([]byte, error) {
			tx.MarkRead([]byte(Key(taken)))
			return []byte(Key(taken)), nil
		},
	}, func(w *World, head head) {
		d := w.Open(defaults)
		d.MustLoad(Numbered(2000, "job", 8))
		var taken atomic.Int64
		pop := func(ctx context.Context, work func()) error {
			return d.Update(ctx, func(tx *db.Txn) error {
				k, err := head(ctx, tx, int(taken.Load()))
				work()
				return errors.Join(err, tx.Delete(k))
			})
		}
		defer contend(w, 100*time.Millisecond, func(ctx context.Context, _ int) error {
			defer taken.Add(1)
			return pop(ctx, func() {})
		})()
		var tries int
		w.OK(pop(w.Within(time.Minute), func() { tries++; time.Sleep(time.Second) }))
		w.Expect(tries <= fewTries, "it took %d tries", tries)
	})
}

// claiming starts an update that loses twice over the key "k", after a second each time.
// It returns when the third try, which has the claim, is about to run then.
func claiming(d *Writer, then func(tx *db.Txn) error) (wait func() error) {
	claimed, tries := make(chan struct{}), 0
	wait = Start(func() error {
		return d.Update(d.World.Ctx, func(tx *db.Txn) error {
			tx.MarkRead([]byte("k"))
			err := tx.Put([]byte("k"), []byte("update"))
			switch tries++; tries {
			case 1, 2:
				time.Sleep(time.Second)
				return errors.Join(err, d.TryPut("k", "rival"))
			case 3:
				close(claimed)
				return errors.Join(err, then(tx))
			}
			return err
		})
	})
	<-claimed
	return wait
}

func TestClaimHoldsBackOnlyItsKeysAndOnlyForAWhile(t *testing.T) {
	Story(t, func(w *World) {
		d, hung := w.Open(defaults), make(chan struct{})
		updated := claiming(d, func(*db.Txn) error { <-hung; return nil })
		waiting := Start(func() error { return d.TryPut("k", "waited") })
		w.OK(d.Put(w.Within(500*time.Millisecond), []byte("other"), nil))
		w.OK(d.Update(w.Within(500*time.Millisecond), func(tx *db.Txn) error { tx.Exempt([]byte("k")); return tx.Put([]byte("k"), []byte("exempt")) }))
		w.Fails(d.Put(w.Within(time.Second), []byte("k"), []byte("impatient")), context.DeadlineExceeded)
		w.Expect(w.Get(d, "k") == "exempt", "a write went past the claim")
		Pass(3 * time.Second)
		w.Expect(w.Get(d, "k") == "waited", "the claim has not lapsed")
		close(hung)
		w.OK(errors.Join(waiting(), updated()))
		w.Expect(w.Get(d, "k") == "update", "the update did not run again")
	})
}

func TestClaimEndsWithItsUpdate(t *testing.T) {
	mistake := errors.New("a mistake")
	Variants(t, map[string]func(d *Writer) error{
		"it fails":                func(*Writer) error { return mistake },
		"it puts the claimed key": func(d *Writer) error { return d.TryPut("k", "inner") },
		"it runs another update of the key": func(d *Writer) error {
			return Failure(d.CompareAndSwap(d.World.Ctx, []byte("k"), []byte("rival"), []byte("inner")))
		},
	}, func(w *World, then func(d *Writer) error) {
		d := w.Open(defaults)
		if err := claiming(d, func(*db.Txn) error { return then(d) })(); !errors.Is(err, mistake) {
			w.OK(err)
			w.Expect(w.Get(d, "k") == "update", "the update did not commit last")
		}
		w.OK(d.Put(w.Within(500*time.Millisecond), []byte("k"), nil))
	})
}

func TestUpdateThatDefeatsItselfStarvesNobody(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(defaults)
		defeated := Start(func() error {
			ctx := w.Within(time.Minute)
			return d.Update(ctx, func(tx *db.Txn) error {
				tx.MarkRead([]byte("k"))
				return errors.Join(d.Put(ctx, []byte("k"), nil), tx.Put([]byte("k"), nil))
			})
		})
		for range 50 {
			Pass(time.Second)
			w.OK(d.Put(w.Within(time.Second), []byte("k"), nil))
		}
		w.Fails(defeated(), context.DeadlineExceeded)
	})
}

func TestCloseEndsTheWaitForAClaim(t *testing.T) {
	Story(t, func(w *World) {
		d, hung := w.Open(defaults), make(chan struct{})
		updated := claiming(d, func(*db.Txn) error { <-hung; return nil })
		waiting := Start(func() error { return d.Put(w.Within(time.Second), []byte("k"), nil) })
		Pass(time.Millisecond)
		d.MustClose()
		w.Fails(waiting(), db.ErrClosed)
		close(hung)
		w.Fails(updated(), db.ErrClosed)
	})
}

func TestTransactionOutlivesTheHistory(t *testing.T) {
	Story(t, func(w *World) {
		d := w.Open(db.Options{Memory: 8 << 20, CacheRAM: 1 << 20, MergeOperator: db.Append()})
		// Each change has a prefix of its own, under which one transaction gets and one scans.
		changes := map[string]func(k string){
			"none":      func(string) {},
			"neighbour": func(k string) { d.MustPut(k+"\xff\xff", "") },
			"put":       func(k string) { d.MustPut(k, "old") },
			"merge":     func(k string) { d.MustMerge(k, "") },
			"delete":    func(k string) { w.OK(d.Delete(w.Ctx, []byte(k))) },
			"range":     func(k string) { w.OK(d.DeleteRange(w.Ctx, db.Prefix([]byte(k)))) },
			"insert":    func(k string) { d.MustPut(k+"+", "") },
		}
		open := map[string][2]*db.Txn{}
		for k := range changes {
			d.MustPut(k, "old")
			open[k] = [2]*db.Txn{d.MustBegin(nil), d.MustBegin(nil)}
			changes[k](k)
		}
		late := d.MustBegin(nil)
		filler := string(make([]byte, 32<<10))
		for i := range 70 * 32 {
			d.MustWrite(Rows{Key(i): filler}, noWait)
		}
		d.MustCompact(full)
		for k, both := range open {
			w.Get(both[0], k)
			w.Lacks(both[0], k+"+")
			w.Scan(both[1], Between(k, k+"\xff"))
			want := db.ErrConflict
			if k == "none" || k == "neighbour" {
				want = nil
			}
			for i, tx := range both {
				w.OK(tx.Put([]byte("z"), nil))
				err := Failure(tx.Commit(w.Ctx))
				w.Expect(errors.Is(err, want), "after %s, transaction %d got %v", k, i, err)
			}
		}

		// Others write during a long check, and it misses none of their writes.
		w.Lacks(late, "absent")
		w.Scan(late, Between(Key(1)+"+", Key(1)+"-"))
		w.OK(late.Put([]byte("z"), nil))
		reads := d.Link.Hold(Gets(Tables))
		committed := Start(func() error { return Failure(late.Commit(w.Ctx)) })
		reads.Await()
		w.OK(d.Put(w.Within(time.Second), []byte("absent"), nil))
		reads.Release()
		w.Fails(committed(), db.ErrConflict)
	})
}

func TestCommitWithManyScansAgainstManyRangeDeletes(t *testing.T) {
	Variants(t, map[string]error{"none overlaps": nil, "one overlaps": db.ErrConflict}, func(w *World, want error) {
		d, n := w.Open(defaults), Scaled(20_000)
		tx := d.MustBegin(nil)
		var b db.Batch
		for i := range n {
			w.Scan(tx, db.Prefix([]byte(Key(i)+"a")))
			b.DeleteRange(db.Prefix([]byte(Key(i) + "b")))
		}
		if want != nil {
			b.DeleteRange(db.Prefix([]byte(Key(n/2) + "a")))
		}
		w.OK(errors.Join(Failure(d.Write(w.Ctx, &b, noWait)), tx.Put([]byte("z"), nil)))
		w.Fails(Failure(tx.Commit(w.Ctx)), want)
	})
}
