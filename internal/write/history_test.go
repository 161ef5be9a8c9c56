package write

import (
	"errors"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

func TestTransactionBeginsReadsAndEndsWithoutTheCommitLock(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		w.apply("k", "unshown", Request{})
		w.mu.Lock()
		defer w.mu.Unlock()
		tx := w.beginTxn(TxnOptions{})
		defer tx.End()
		if got := value(t, tx, "k"); got != "unshown" {
			t.Errorf("it read %q", got)
		}
	})
}

func TestTransactionThatBeginsDuringAnIngestSeesIt(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		release := w.hold("MANIFEST")
		var calls sync.WaitGroup
		calls.Go(func() {
			_, err := w.Ingest(t.Context(), batch.Origin{}, func(add func(*batch.Op) error) error { return add(put("k", "ingested")) })
			want(t, err, nil)
		})
		synctest.Wait()
		calls.Go(func() {
			tx := w.beginTxn(TxnOptions{})
			defer tx.End()
			if got := value(t, tx, "k"); got != "ingested" {
				t.Errorf("it read %q, and its commit would not be checked against the ingest", got)
			}
		})
		synctest.Wait()
		release()
		calls.Wait()
	})
}

func TestTransactionsThatBeginAsMemtablesChangeLoseNoUpdate(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	const workers, each = 8, 400
	story(t, func(t *testing.T, w *fixture) {
		increment := func() error {
			tx := w.beginTxn(TxnOptions{NoWait: true})
			n, _ := strconv.Atoi(value(t, tx, "n")) // an absent row counts as zero
			want(t, tx.Write(put("n", strconv.Itoa(n+1))), nil)
			seq, err := tx.Commit(t.Context())
			if err == nil && seq%200 == 0 {
				return w.Flush(t.Context())
			}
			return err
		}
		var all sync.WaitGroup
		for range workers {
			all.Go(func() {
				for done := 0; done < each; {
					if err := increment(); !errors.Is(err, kv.ErrConflict) {
						want(t, err, nil)
						done++
					}
				}
			})
		}
		all.Wait()
		w.shows("n=" + strconv.Itoa(workers*each))
		want(t, w.Flush(t.Context()), nil)
		synctest.Wait()
		if w.history.oldest != w.history.newest.Load() {
			t.Error("memtables are kept for transactions that have ended")
		}
	})
}
