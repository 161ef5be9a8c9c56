package main

import (
	"context"
	"errors"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/objstore"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, store objstore.Store, payloads ...string) *queue {
	t.Helper()
	d, err := db.OpenStore(t.Context(), store, nil)
	check(t, err)
	t.Cleanup(func() { _ = d.Close(context.Background()) }) // it may have been replaced
	q := &queue{db: d, lease: 10 * time.Second, maxAttempts: 3}
	check(t, q.add(t.Context(), payloads...))
	return q
}

func TestEachJobRunsOnceEvenIfItOutlastsItsLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var want, got []string
		for i := range 100 {
			want = append(want, strconv.Itoa(100+i))
		}
		q := open(t, objstore.NewMemory(), want...)
		var mu sync.Mutex
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				if err := q.drain(t.Context(), func(_ context.Context, payload []byte) error {
					if string(payload) == "150" {
						time.Sleep(3 * q.lease)
					}
					mu.Lock()
					defer mu.Unlock()
					got = append(got, string(payload))
					return nil
				}); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Errorf("ran %v", got)
		}
	})
}

func TestALeaseSurvivesACrashAndThenPassesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, store := t.Context(), objstore.NewMemory()
		first, err := open(t, store, "a").claim(ctx)
		check(t, err)

		q := open(t, store)
		if _, err := q.claim(ctx); !errors.Is(err, errNotDue) {
			t.Fatalf("during the lease: %v", err)
		}
		time.Sleep(q.lease)
		second, err := q.claim(ctx)
		if err != nil || second.ID != first.ID || second.Attempts != 2 {
			t.Fatalf("after the lease: %+v, %v", second, err)
		}
		if err := q.finish(ctx, first); !errors.Is(err, errLeaseLost) {
			t.Errorf("the first holder finishes: %v", err)
		}
		check(t, q.finish(ctx, second))
		if _, err := q.claim(ctx); !errors.Is(err, errEmpty) {
			t.Errorf("at the end: %v", err)
		}
	})
}

func TestAJobThatKeepsFailingIsSetAside(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, attempts := open(t, objstore.NewMemory(), "poison"), 0
		check(t, q.drain(t.Context(), func(context.Context, []byte) error {
			attempts++
			return errors.New("no")
		}))
		var keys []string
		for row, err := range q.db.Scan(t.Context(), db.Range{}, nil) {
			check(t, err)
			keys = append(keys, string(row.Key))
		}
		if attempts != 3 || len(keys) != 1 || !strings.HasPrefix(keys[0], deadPrefix) {
			t.Errorf("%d attempts left %q", attempts, keys)
		}
	})
}

func TestTheProgramDigestsAFileOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	check(t, os.WriteFile("abc", []byte("abc"), 0o600))
	var out strings.Builder
	check(t, run(t.Context(), "queue", []string{"abc"}, log.New(&out, "", 0)))
	check(t, run(t.Context(), "queue", nil, log.New(&out, "", 0)))
	if want := "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  abc\n"; out.String() != want {
		t.Errorf("got %q", out.String())
	}
}
