package flight_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
)

func TestCallersShareOneAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		outcome      error
		firstGivesUp bool
		retries      int
		attempts     int32
	}{
		"a success is shared":                 {attempts: 1},
		"a failure is shared":                 {outcome: kv.ErrCorrupt, retries: 1, attempts: 1},
		"an outage is shared":                 {outcome: kv.ErrUnavailable, attempts: 1},
		"an outage is tried again on request": {outcome: kv.ErrUnavailable, retries: 1, attempts: 2},
		"a caller that gives up hands over":   {firstGivesUp: true, attempts: 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var group flight.Group
				var attempts atomic.Int32
				var done atomic.Bool
				call := func(ctx context.Context) error {
					return group.Do(ctx, flight.Waiter{Retries: c.retries}, done.Load, func(ctx context.Context) error {
						attempts.Add(1)
						if err := kv.Sleep(ctx, time.Second, nil); err != nil {
							return err
						}
						done.Store(c.outcome == nil)
						return c.outcome
					})
				}
				first, giveUp := context.WithCancel(t.Context())
				defer giveUp()
				go func() { _ = call(first) }()
				synctest.Wait()
				outcomes := make(chan error, 5)
				for range cap(outcomes) {
					go func() { outcomes <- call(t.Context()) }()
				}
				synctest.Wait()
				if c.firstGivesUp {
					giveUp()
				}
				for range cap(outcomes) {
					if err := <-outcomes; !errors.Is(err, c.outcome) {
						t.Errorf("got %v, want %v", err, c.outcome)
					}
				}
				if got := attempts.Load(); got != c.attempts {
					t.Errorf("%d attempts, want %d", got, c.attempts)
				}
			})
		})
	}
}
