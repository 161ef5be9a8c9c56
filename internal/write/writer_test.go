package write

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func TestNumbersAreConsecutiveAndTimesNeverFall(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		// The clock is an hour ahead for the first batch, and is then put right.
		w.Conn.Clock.Raise(kv.TimeOf(time.Now().Add(time.Hour)))
		w.store("first", "")
		w.Conn.Clock.Reset()
		var writers sync.WaitGroup
		for i := range 50 {
			writers.Go(func() { w.apply(fmt.Sprint(i), "", Request{Show: true}) })
		}
		writers.Wait()

		rows := w.entries()
		slices.SortFunc(rows, func(a, b kv.Entry) int { return int(a.Seq) - int(b.Seq) })
		if len(rows) != 51 {
			t.Fatalf("got %d rows", len(rows))
		}
		for i, row := range rows {
			if row.Seq != kv.Seq(i+1) || row.Written < rows[0].Written {
				t.Fatalf("batch %d has the number %d and the time %d, after %d", i+1, row.Seq, row.Written, rows[0].Written)
			}
		}
	})
}

func TestBatchIsHiddenUntilDurableUnlessItsCallerDoesNotWait(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		release := w.hold("/wal/")
		w.apply("a", "1", Request{Show: true})
		seq := w.apply("b", "2", Request{})
		brief, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		if unknown, ok := errors.AsType[*kv.OutcomeUnknownError](w.AwaitOutcome(brief, seq)); !ok || unknown.Seq != seq {
			t.Fatalf("the wait for a batch that is in no slot gave %v", unknown)
		}
		w.shows("a=1")

		release()
		want(t, w.AwaitOutcome(t.Context(), seq), nil)
		w.shows("a=1 b=2")
	})
}

func TestWritesWaitForMemoryInTheOrderOfTheirArrival(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		release := w.hold(".sst")
		full := w.store("full", strings.Repeat("x", memoryLimit/4))
		var writers sync.WaitGroup
		writers.Go(func() { w.store("large", strings.Repeat("x", memoryLimit/2)) })
		synctest.Wait()
		writers.Go(func() { w.store("small", "there is room for this") })
		time.Sleep(time.Second)
		if last := w.Last(); last != full {
			t.Errorf("batch %d was admitted while the first in line had no room", last)
		}

		release()
		writers.Wait()
		if last := w.Last(); last != full+2 {
			t.Fatalf("the last batch is %d", last)
		}
	})
}

func TestRefusedBatchTakesNoNumberAndNoMemory(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		_, err := w.CommitOne(t.Context(), put("a", "1"), Request{Check: func() error { return kv.ErrConflict }})
		want(t, err, kv.ErrConflict)
		if held := w.account.Held(); held != 0 {
			t.Fatalf("%d bytes are still reserved", held)
		}
		if seq := w.store("b", "2"); seq != 1 {
			t.Fatalf("the first batch has the number %d", seq)
		}
		w.shows("b=2")
	})
}

func TestFlushIsPublishedOnlyAfterItsWALIsDurable(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		release := w.hold("/wal/")
		seq := w.apply("a", "1", Request{})
		flushed := make(chan error, 1)
		go func() { flushed <- w.Flush(t.Context()) }()
		time.Sleep(time.Second)
		if built, state := len(w.built()), w.Conn.Manifest.Latest(); built != 1 || state.Flushed != 0 {
			t.Fatalf("%d flushes are built, and the manifest holds batch %d, which is in no slot", built, state.Flushed)
		}

		release()
		want(t, <-flushed, nil)
		synctest.Wait()
		if state := w.Conn.Manifest.Latest(); state.Flushed != seq || len(state.Runs) != 1 || w.account.Held() != 0 {
			t.Fatalf("flushed up to %d in %d runs, with %d bytes still held", state.Flushed, len(state.Runs), w.account.Held())
		}
		w.shows("a=1")
	})
}

func TestFlushStoresOnlyTheTombstonesThatHideSomething(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		w.store("stored", "x")
		want(t, w.Flush(t.Context()), nil)
		release := w.hold(".sst")
		var flushes sync.WaitGroup
		w.store("flushing", "x")
		flushes.Go(func() { _ = w.Flush(t.Context()) })
		synctest.Wait()

		w.store("brief", "x")
		for _, key := range []string{"stored", "flushing", "brief", "unknown"} {
			_, err := w.CommitOne(t.Context(), &batch.Op{Verb: batch.Delete, Key: []byte(key)}, Request{})
			want(t, err, nil)
		}
		flushes.Go(func() { _ = w.Flush(t.Context()) })
		synctest.Wait()
		release()
		flushes.Wait()
		w.shows("")
		if newest := w.Tree.State().Runs[0].Tables[0]; newest.Tombstones != 2 || newest.Rows != 2 {
			t.Errorf("the flush stored %d tombstones among %d entries", newest.Tombstones, newest.Rows)
		}
	})
}

func TestPanicUnderTheCommitLockEndsTheWriter(t *testing.T) {
	story(t, func(t *testing.T, w *fixture) {
		w.store("durable", "1")
		w.apply("pending", "2", Request{})
		synctest.Wait()
		w.link.SetHook(func(_ context.Context, e storetest.Event) error {
			if e.Op == storetest.Put {
				t.Errorf("%s was stored after the panic", e.Name)
			}
			return nil
		})
		_, err := w.CommitOne(t.Context(), put("half", "3"), Request{Check: func() error { panic("a bug") }})
		if err == nil || !strings.Contains(err.Error(), "a bug") {
			t.Fatalf("the commit gave %v", err)
		}
		_, later := w.CommitOne(t.Context(), put("later", "4"), Request{})
		want(t, later, err)
		want(t, w.Flush(t.Context()), err)
		time.Sleep(2 * time.Hour) // past every timer of the writer
		want(t, w.Close(t.Context(), true), err)

		mustTakeOver(t, w.bucket).shows("durable=1")
	})
}

func TestTakeoverKeepsWhatWasDurableAndFencesTheRest(t *testing.T) {
	story(t, func(t *testing.T, old *fixture) {
		old.store("flushed", "1")
		want(t, old.Flush(t.Context()), nil)
		logged := old.store("logged", "2")
		release := old.hold("/wal/")
		late := old.apply("late", "3", Request{})

		successor := mustTakeOver(t, old.bucket)
		release()
		want(t, old.AwaitOutcome(t.Context(), late), kv.ErrFenced)
		successor.shows("flushed=1 logged=2")
		want(t, successor.WaitDurable(t.Context(), logged), nil)
		want(t, successor.WaitDurable(t.Context(), late), kv.ErrLost)
		if seq := successor.store("new", "4"); seq <= late {
			t.Fatalf("the number %d was issued after %d", seq, late)
		}
	})
}

func TestRefusedTakeoverLeavesTheWriterAtWork(t *testing.T) {
	story(t, func(t *testing.T, first *fixture) {
		w, err := takeOver(t, first.bucket, Takeover{Generation: 2})
		want(t, err, nil)
		_, err = takeOver(t, w.bucket, Takeover{Generation: 1})
		want(t, err, kv.ErrFenced)
		_, err = takeOver(t, w.bucket, Takeover{Generation: 2, RefuseLive: true})
		want(t, err, kv.ErrConflict)
		w.store("a", "1")
		want(t, w.Confirm(t.Context()), nil)
	})
}
