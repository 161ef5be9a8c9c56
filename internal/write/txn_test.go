package write

import (
	"errors"
	"fmt"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/table"
)

func (w *fixture) beginTxn(o TxnOptions) *Txn {
	w.t.Helper()
	tx, err := BeginTxn(w.t.Context(), w.Writer, o)
	want(w.t, err, nil)
	return tx
}

// value reads a key in a transaction. An absent row reads as empty.
func value(t *testing.T, tx *Txn, key string) string {
	t.Helper()
	snap, err := tx.Read([]byte(key))
	want(t, err, nil)
	defer snap.Release()
	row, err := snap.Get(t.Context(), nil, []byte(key), false)
	if err != nil {
		want(t, err, kv.ErrNotFound)
	}
	return string(row.Value)
}

func TestTransactionConflictsOnlyOnWhatItDependsOn(t *testing.T) {
	serializable, isolated := TxnOptions{}, TxnOptions{SnapshotIsolation: true}
	rangeDelete := &batch.Op{Verb: batch.DeleteRange, Key: []byte("r"), Value: []byte("s")}
	for name, c := range map[string]struct {
		options TxnOptions
		rival   *batch.Op
		flush   bool
		want    error
	}{
		"a key that it read":                         {serializable, put("read", "x"), false, kv.ErrConflict},
		"a key that it read, since flushed":          {serializable, put("read", "x"), true, kv.ErrConflict},
		"a range around a key that it read":          {serializable, rangeDelete, false, kv.ErrConflict},
		"a key that it only wrote":                   {serializable, put("written", "x"), false, nil},
		"another key":                                {serializable, put("other", "x"), true, nil},
		"snapshot isolation and a key that it read":  {isolated, put("read", "x"), false, nil},
		"snapshot isolation and a key that it wrote": {isolated, put("written", "x"), false, kv.ErrConflict},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(t *testing.T, w *fixture) {
				tx := w.beginTxn(c.options)
				value(t, tx, "read")
				want(t, tx.Write(put("written", "mine")), nil)
				rival, err := w.CommitOne(t.Context(), c.rival, Request{})
				want(t, err, nil)
				if c.flush {
					want(t, w.Flush(t.Context()), nil)
				}
				_, err = tx.Commit(t.Context())
				want(t, err, c.want)
				if applied := w.Last() > rival; applied != (err == nil) {
					t.Fatalf("the commit gave %v, and the last batch is %d", err, w.Last())
				}
			})
		})
	}
}

func TestConflictCheckIsLinearAndLeavesTheCommitLockFree(t *testing.T) {
	for _, n := range []int{200, 2000} {
		story(t, func(t *testing.T, w *fixture) {
			tx := w.beginTxn(TxnOptions{})
			var deletes batch.Ops
			for i := range n {
				snap, err := tx.Snapshot()
				want(t, err, nil)
				scan := snap.Scan(t.Context(), table.IterOptions{Range: kv.Prefix(fmt.Appendf(nil, "%05da", i))}, false, tx.Trace())
				scan.Seek(nil)
				scan.Next()
				scan.Close()
				other := kv.Prefix(fmt.Appendf(nil, "%05db", i))
				deletes = deletes.Append(&batch.Op{Verb: batch.DeleteRange, Key: other.Start, Value: other.End})
			}
			_, err := w.Commit(t.Context(), deletes, Request{})
			want(t, errors.Join(err, tx.Write(put("z", "mine"))), nil)
			_, err = tx.Commit(t.Context())
			want(t, err, nil)
			if s := tx.searches; s.locked > 0 || s.unlocked < n || s.unlocked > 3*n {
				t.Errorf("%d scans against as many range deletes took %d searches under the commit lock, and %d outside it", n, s.locked, s.unlocked)
			}
		})
	}
}

func TestTransactionSeesItsOwnWritesOverTheMomentItBegan(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		w.store("a", "old")
		w.store("b", "old")
		tx := w.beginTxn(TxnOptions{SnapshotIsolation: true})
		want(t, tx.Write(put("a", "mine")), nil)
		w.store("b", "new")
		if a, b := value(t, tx, "a"), value(t, tx, "b"); a != "mine" || b != "old" {
			t.Fatalf("the transaction sees a=%s b=%s", a, b)
		}
		w.shows("a=old b=new")

		_, err := tx.Commit(t.Context())
		want(t, err, nil)
		w.shows("a=mine b=new")
		want(t, tx.Write(put("a", "late")), kv.ErrClosed)
	})
}
