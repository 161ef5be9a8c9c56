package contract

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
)

// fewTries is the most that an update may need: two that find the contention, one under
// a claim, and two more if what it reads keeps moving.
const fewTries = 5

// keepWriting calls write in a few goroutines, with a pause before each call, until the
// returned function is called.
func (w *world) keepWriting(pause time.Duration, write func(ctx context.Context, n int) error) (stop func()) {
	ctx, cancel := context.WithCancel(w.ctx)
	var calls atomic.Int64
	done := start(func() error {
		return together(3, func(int) (err error) {
			for err == nil {
				time.Sleep(pause)
				err = write(ctx, int(calls.Add(1)))
			}
			return err
		})
	})
	return func() {
		cancel()
		w.fails(done(), context.Canceled)
	}
}

// slowScan returns an update that reads every row under "k", and takes this long.
func (w *world) slowScan(length time.Duration, tries *int) func(*db.Txn) error {
	return func(tx *db.Txn) error {
		*tries++
		_, err := tryScan(w.ctx, tx, db.Prefix([]byte("k")), false)
		time.Sleep(length)
		return errors.Join(err, tx.Put([]byte("k-total"), nil))
	}
}

func TestSlowUpdateCommitsWithinAFewTries(t *testing.T) {
	type rival func(ctx context.Context, d *writer, k []byte) error
	variants(t, map[string]rival{
		"puts":    func(ctx context.Context, d *writer, k []byte) error { return d.Put(ctx, k, nil) },
		"merges":  func(ctx context.Context, d *writer, k []byte) error { return d.Merge(ctx, k, k) },
		"deletes": func(ctx context.Context, d *writer, k []byte) error { return d.Delete(ctx, k) },
		"range deletes from outside": func(ctx context.Context, d *writer, k []byte) error {
			return d.DeleteRange(ctx, between("j", string(k)))
		},
		"ingests": func(ctx context.Context, d *writer, k []byte) error {
			return failure(d.Ingest(ctx, rows{string(k): ""}.sorted()))
		},
		"transactions": func(ctx context.Context, d *writer, k []byte) error {
			tx, err := d.Begin(ctx, nil)
			if err != nil {
				return err
			}
			return errors.Join(tx.Put(k, nil), failure(tx.Commit(ctx)))
		},
		"updates": func(ctx context.Context, d *writer, k []byte) error {
			return d.Update(ctx, func(tx *db.Txn) error { tx.MarkRead(k); return tx.Put(k, nil) })
		},
	}, func(w *world, write rival) {
		d := w.open(db.Options{MergeOperator: db.Append()})
		for _, length := range []time.Duration{300 * time.Millisecond, time.Minute} {
			stop := w.keepWriting(length/4, func(ctx context.Context, n int) error { return write(ctx, d, []byte(key(n%5))) })
			var tries int
			w.ok(d.Update(w.within(20*length), w.slowScan(length, &tries)))
			w.expect(tries == 3, "an update of %v took %d tries", length, tries)
			stop()
		}
	})
}

func TestSlowUpdatesOfOneRangeTakeTurns(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(defaults)
		defer w.keepWriting(100*time.Millisecond, func(ctx context.Context, n int) error { return d.Put(ctx, []byte(key(n%5)), nil) })()
		w.ok(together(8, func(i int) error {
			var tries int
			err := d.Update(w.within(time.Hour), w.slowScan(time.Duration(1+i%3)*time.Second, &tries))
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
	variants(t, map[string]head{
		"the first row": end(nil),
		"the last row":  end(&db.ScanOptions{Reverse: true}),
		"a row that the program names": func(_ context.Context, tx *db.Txn, taken int) ([]byte, error) {
			tx.MarkRead([]byte(key(taken)))
			return []byte(key(taken)), nil
		},
	}, func(w *world, head head) {
		d := w.open(defaults)
		d.load(numbered(2000, "job", 8))
		var taken atomic.Int64
		pop := func(ctx context.Context, work func()) error {
			return d.Update(ctx, func(tx *db.Txn) error {
				k, err := head(ctx, tx, int(taken.Load()))
				work()
				return errors.Join(err, tx.Delete(k))
			})
		}
		defer w.keepWriting(100*time.Millisecond, func(ctx context.Context, _ int) error {
			defer taken.Add(1)
			return pop(ctx, func() {})
		})()
		var tries int
		w.ok(pop(w.within(time.Minute), func() { tries++; time.Sleep(time.Second) }))
		w.expect(tries <= fewTries, "it took %d tries", tries)
	})
}

// claiming starts an update that loses twice over the key "k", after a second each time.
// It returns when the third try, which has the claim, is about to run then.
func (d *writer) claiming(then func(tx *db.Txn) error) (wait func() error) {
	claimed, tries := make(chan struct{}), 0
	wait = start(func() error {
		return d.Update(d.w.ctx, func(tx *db.Txn) error {
			tx.MarkRead([]byte("k"))
			err := tx.Put([]byte("k"), []byte("update"))
			switch tries++; tries {
			case 1, 2:
				time.Sleep(time.Second)
				return errors.Join(err, d.tryPut("k", "rival"))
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
	story(t, func(w *world) {
		d, hung := w.open(defaults), make(chan struct{})
		updated := d.claiming(func(*db.Txn) error { <-hung; return nil })
		waiting := start(func() error { return d.tryPut("k", "waited") })
		w.ok(d.Put(w.within(500*time.Millisecond), []byte("other"), nil))
		w.ok(d.Update(w.within(500*time.Millisecond), func(tx *db.Txn) error { tx.Exempt([]byte("k")); return tx.Put([]byte("k"), []byte("exempt")) }))
		w.fails(d.Put(w.within(time.Second), []byte("k"), []byte("impatient")), context.DeadlineExceeded)
		w.expect(w.get(d, "k") == "exempt", "a write went past the claim")
		pass(3 * time.Second)
		w.expect(w.get(d, "k") == "waited", "the claim has not lapsed")
		close(hung)
		w.ok(errors.Join(waiting(), updated()))
		w.expect(w.get(d, "k") == "update", "the update did not run again")
	})
}

func TestClaimEndsWithItsUpdate(t *testing.T) {
	mistake := errors.New("a mistake")
	variants(t, map[string]func(d *writer) error{
		"it fails":                func(*writer) error { return mistake },
		"it puts the claimed key": func(d *writer) error { return d.tryPut("k", "inner") },
		"it runs another update of the key": func(d *writer) error {
			return failure(d.CompareAndSwap(d.w.ctx, []byte("k"), []byte("rival"), []byte("inner")))
		},
	}, func(w *world, then func(d *writer) error) {
		d := w.open(defaults)
		if err := d.claiming(func(*db.Txn) error { return then(d) })(); !errors.Is(err, mistake) {
			w.ok(err)
			w.expect(w.get(d, "k") == "update", "the update did not commit last")
		}
		w.ok(d.Put(w.within(500*time.Millisecond), []byte("k"), nil))
	})
}

func TestUpdateThatDefeatsItselfStarvesNobody(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(defaults)
		defeated := start(func() error {
			ctx := w.within(time.Minute)
			return d.Update(ctx, func(tx *db.Txn) error {
				tx.MarkRead([]byte("k"))
				return errors.Join(d.Put(ctx, []byte("k"), nil), tx.Put([]byte("k"), nil))
			})
		})
		for range 50 {
			pass(time.Second)
			w.ok(d.Put(w.within(time.Second), []byte("k"), nil))
		}
		w.fails(defeated(), context.DeadlineExceeded)
	})
}

func TestCloseEndsTheWaitForAClaim(t *testing.T) {
	story(t, func(w *world) {
		d, hung := w.open(defaults), make(chan struct{})
		updated := d.claiming(func(*db.Txn) error { <-hung; return nil })
		waiting := start(func() error { return d.Put(w.within(time.Second), []byte("k"), nil) })
		pass(time.Millisecond)
		d.close()
		w.fails(waiting(), db.ErrClosed)
		close(hung)
		w.fails(updated(), db.ErrClosed)
	})
}

func TestTransactionOutlivesTheHistory(t *testing.T) {
	story(t, func(w *world) {
		d := w.open(db.Options{Memory: 8 << 20, CacheRAM: 1 << 20, MergeOperator: db.Append()})
		// Each change has a prefix of its own, under which one transaction gets and one scans.
		changes := map[string]func(k string){
			"none":      func(string) {},
			"neighbour": func(k string) { d.put(k+"\xff\xff", "") },
			"put":       func(k string) { d.put(k, "old") },
			"merge":     func(k string) { d.merge(k, "") },
			"delete":    func(k string) { w.ok(d.Delete(w.ctx, []byte(k))) },
			"range":     func(k string) { w.ok(d.DeleteRange(w.ctx, db.Prefix([]byte(k)))) },
			"insert":    func(k string) { d.put(k+"+", "") },
		}
		open := map[string][2]*db.Txn{}
		for k := range changes {
			d.put(k, "old")
			open[k] = [2]*db.Txn{d.begin(nil), d.begin(nil)}
			changes[k](k)
		}
		late := d.begin(nil)
		filler := string(make([]byte, 32<<10))
		for i := range 70 * 32 {
			d.write(rows{key(i): filler}, noWait)
		}
		d.compact(full)
		for k, both := range open {
			w.get(both[0], k)
			w.lacks(both[0], k+"+")
			w.scan(both[1], between(k, k+"\xff"))
			want := db.ErrConflict
			if k == "none" || k == "neighbour" {
				want = nil
			}
			for i, tx := range both {
				w.ok(tx.Put([]byte("z"), nil))
				err := failure(tx.Commit(w.ctx))
				w.expect(errors.Is(err, want), "after %s, transaction %d got %v", k, i, err)
			}
		}

		// Others write during a long check, and it misses none of their writes.
		w.lacks(late, "absent")
		w.scan(late, between(key(1)+"+", key(1)+"-"))
		w.ok(late.Put([]byte("z"), nil))
		reads := d.hold(gets(tables))
		committed := start(func() error { return failure(late.Commit(w.ctx)) })
		reads.await()
		w.ok(d.Put(w.within(time.Second), []byte("absent"), nil))
		reads.release()
		w.fails(committed(), db.ErrConflict)
	})
}

func TestCommitWithManyScansAgainstManyRangeDeletes(t *testing.T) {
	variants(t, map[string]error{"none overlaps": nil, "one overlaps": db.ErrConflict}, func(w *world, want error) {
		d, n := w.open(defaults), scaled(20_000)
		tx := d.begin(nil)
		var b db.Batch
		for i := range n {
			w.scan(tx, db.Prefix([]byte(key(i)+"a")))
			b.DeleteRange(db.Prefix([]byte(key(i) + "b")))
		}
		if want != nil {
			b.DeleteRange(db.Prefix([]byte(key(n/2) + "a")))
		}
		w.ok(errors.Join(failure(d.Write(w.ctx, &b, noWait)), tx.Put([]byte("z"), nil)))
		w.fails(failure(tx.Commit(w.ctx)), want)
	})
}
