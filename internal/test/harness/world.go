// Package harness is what the tests of whole databases stand on. Stories import it with a dot.
//
// A [World] is one test and its store, in simulated time. A [Process] is a program in
// that world: it opens a [Writer] or a [Reader], and reaches the store through its own
// [Link], on which a test can count, hold or refuse chosen requests, or kill the process.
// Tests of backups, clones and the like keep several named databases in one world: see
// [World.URLOf].
//
// A helper fails the test if its call fails, unless it returns an error.
package harness

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
)

// RoundTrip is the latency of a request to S3.
const RoundTrip = 25 * time.Millisecond

// Quiet logs nothing.
var Quiet = slog.New(slog.DiscardHandler)

// A World is a test and the place where its database lies.
type World struct {
	testing.TB
	Ctx   context.Context
	Store objstore.Store
	URL   string
	Seed  uint64     // of the faults of new processes
	Base  db.Options // of the named databases

	prefix string // of the database's objects in Store
}

// NewWorld returns a world whose database lies at the root of store.
func NewWorld(tb testing.TB, store objstore.Store) *World {
	// Polling never lets simulated time deadlock, so a hang must end by a deadline.
	ctx, cancel := context.WithTimeout(tb.Context(), 48*time.Hour)
	tb.Cleanup(cancel)
	return &World{TB: tb, Ctx: ctx, Store: store, URL: store.Traits().URL, Base: db.Options{
		Stores: objstore.Use(store), Logger: Quiet, MemtableSize: 32 << 10, BlockSize: 256, CacheRAM: 1 << 20, NoUpkeep: true,
	}}
}

// Story runs a test in simulated time. It fails if a goroutine outlives the test.
func Story(t *testing.T, tell func(w *World)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { tell(NewWorld(t, objstore.NewMemory())) })
}

// Variants tells one story for each case.
func Variants[T any](t *testing.T, cases map[string]T, tell func(w *World, c T)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			Story(t, func(w *World) { tell(w, c) })
		})
	}
}

// Elsewhere returns a world with a store of its own.
func (w *World) Elsewhere() *World { return NewWorld(w.TB, objstore.NewMemory()) }

// Within returns a context that ends after d.
func (w *World) Within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(w.Ctx, d)
	w.Cleanup(cancel)
	return ctx
}

// Pass lets time go by, and then all work that is due.
func Pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Start runs f in the background, and returns a function that waits for its result.
func Start(f func() error) (wait func() error) {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return sync.OnceValue(func() error { return <-done })
}

// Together runs n copies of f at once, and joins their errors.
func Together(n int, f func(i int) error) error {
	errs := make([]error, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { errs[i] = f(i) })
	}
	group.Wait()
	return errors.Join(errs...)
}

// Scaled returns n, or a tenth of it in a short run.
func Scaled(n int) int {
	if testing.Short() {
		return max(n/10, 1)
	}
	return n
}

// Lengthy skips a test in a short run.
func Lengthy(t *testing.T) {
	if testing.Short() {
		t.Skip("too long for a short run")
	}
}

// Failure keeps only the error of a call.
func Failure[T any](_ T, err error) error { return err }

// Expect ends the test unless a condition holds.
func (w *World) Expect(holds bool, format string, args ...any) {
	if !holds {
		w.Helper()
		w.Fatalf(format, args...)
	}
}

// OK demands that there is no error.
func (w *World) OK(err error) {
	if err != nil {
		w.Helper()
		w.Fatal(err)
	}
}

// Fails demands an error that matches want and mentions each of words.
func (w *World) Fails(err, want error, words ...string) {
	w.Helper()
	w.Expect(errors.Is(err, want), "got the error %v, want %v", err, want)
	for _, word := range words {
		w.Expect(strings.Contains(err.Error(), word), "the error %q does not mention %q", err, word)
	}
}

// SameList demands the same strings in the same order.
func (w *World) SameList(got []string, want ...string) {
	w.Helper()
	w.Expect(slices.Equal(got, want), "got %d: %.400s\nwant %d: %.400s",
		len(got), strings.Join(got, " "), len(want), strings.Join(want, " "))
}

// TakesAtMost demands that f returns within limit, in simulated time.
func (w *World) TakesAtMost(limit time.Duration, f func()) {
	w.Helper()
	began := time.Now()
	f()
	w.Expect(time.Since(began) <= limit, "that took %v, want at most %v", time.Since(began), limit)
}
