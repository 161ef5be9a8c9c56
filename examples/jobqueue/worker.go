package main

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

const idlePause = 200 * time.Millisecond

// A handler does a job. If it fails, the job is tried again when its lease ends.
type handler func(ctx context.Context, payload []byte) error

// drain works on jobs until there are none, waiting for those that others have leased.
func (q *queue) drain(ctx context.Context, handle handler) error {
	for {
		j, err := q.claim(ctx)
		switch {
		case err == nil:
			err = q.work(ctx, j, handle)
		case errors.Is(err, errEmpty):
			return nil
		case errors.Is(err, errNotDue):
			select {
			case <-time.After(idlePause):
				continue
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if err != nil && !errors.Is(err, errLeaseLost) {
			return err
		}
	}
}

// work renews the job's lease while the handler runs, and stops the handler if it cannot.
func (q *queue) work(ctx context.Context, j job, handle handler) (err error) {
	leased, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan error)
	go func(payload []byte) { done <- handle(leased, payload) }(j.Payload)
	for {
		select {
		case failure := <-done:
			if failure == nil {
				return q.finish(ctx, j)
			}
			slog.Warn("job failed", "id", j.ID, "attempt", j.Attempts, "error", failure)
			return nil
		case <-time.After(q.lease / 3):
			if j, err = q.renew(ctx, j); err != nil {
				stop()
				<-done
				return err
			}
		}
	}
}
