package main

import (
	"context"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

// queueDepth is how many rows each client's queue holds, at most.
const queueDepth = 1000

// A queue is the rows from head up to tail. Those from start up to head are deleted.
type queue struct{ start, head, tail dataset.Row }

// queues times a turn of a queue: append a row, find the oldest, and delete it.
//
// In "turn" the consumer remembers where the head is. In "turn-from-start" it seeks
// from the start of its queue, past all that it has deleted, as a naive one does.
func (r *runner) queues(ctx context.Context, c group) error {
	for i, step := range []string{"turn", "turn-from-start"} {
		queues := make([]queue, len(c))
		var backlog []dataset.Row
		for id := range queues {
			start := dataset.Row(i<<56 | id<<40)
			queues[id] = queue{start, start, start + dataset.Row(min(queueDepth, c[id].rows))}
			for row := start; row < queues[id].tail; row++ {
				backlog = append(backlog, row)
			}
		}
		if err := c.each(ctx, harness.NewPhase(0), backlog, (*user).put); err != nil {
			return err
		}
		turn := func(ctx context.Context, u *user) error { return queues[u.id].turn(ctx, u, i == 1) }
		if err := r.measureWarm(ctx, step, c.repeat(ctx, turn)); err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) turn(ctx context.Context, u *user, fromStart bool) error {
	if err := u.put(ctx, q.tail); err != nil {
		return err
	}
	// Even a consumer that remembers seeks the row that it deleted last, which proves it gone.
	from := max(q.head, q.start+1) - 1
	if fromStart {
		from = q.start
	}
	if err := u.scan(ctx, u.key(from), q.head, 1); err != nil {
		return err
	}
	q.head, q.tail = q.head+1, q.tail+1
	return u.client.delete(ctx, u.key(q.head-1))
}
