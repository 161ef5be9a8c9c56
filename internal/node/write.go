package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/write"
)

// windowBytes bounds the copies of batches that wait for the writer to take them, here and there.
const windowBytes = 32 << 20

func (n *Node) newJob() Job { return Job(n.jobs.Add(1)) }

// Write commits a batch as [write.Writer.Write] does. One with conditions is always waited for,
// since the node may outlive what they read.
func (n *Node) Write(ctx context.Context, s *write.Submission) (kv.Seq, error) {
	return n.submit(ctx, len(s.Ops)+len(s.Conditions), func() *Request {
		return &Request{ops: bytes.Clone(s.Ops), Conditions: bytes.Clone(s.Conditions), Merges: s.Merges, Show: s.Show && len(s.Conditions) == 0}
	})
}

// WriteOne is like Write for one operation, which has been checked.
func (n *Node) WriteOne(ctx context.Context, op *batch.Op, show bool) (kv.Seq, error) {
	size := len(op.Key) + len(op.Value) + 24
	return n.submit(ctx, size, func() *Request {
		return &Request{ops: make(batch.Ops, 0, size).Append(op), Merges: op.Verb == batch.Merge, Show: show}
	})
}

// submit makes a request only once there is room for it, and commits it.
func (n *Node) submit(ctx context.Context, size int, build func() *Request) (kv.Seq, error) {
	room := int64(min(size, windowBytes))
	if err := n.window.Acquire(ctx, room); err != nil {
		return 0, err
	}
	defer n.window.Release(room)
	r := build()
	r.Kind, r.Job = Commit, n.newJob()
	return n.commit(ctx, r, nil)
}

// commit sends a request that may write, and again after each failover that it did not
// survive. If prepare is not nil, it is called first on each route.
func (n *Node) commit(ctx context.Context, request *Request, prepare func(*route) error) (seq kv.Seq, err error) {
	n.count(1)
	defer n.count(-1)
	losses := n.outbox.losses.Load()
	err = n.repeat(ctx, false, func(r *route) (err error) {
		if err := n.outbox.forgone(losses); err != nil {
			return err
		}
		if prepare != nil {
			if err := prepare(r); err != nil {
				return err
			}
		}
		seq, err = n.attempt(ctx, r, request)
		return err
	})
	return seq, err
}

// attempt sends a request once. After errNotServed or kv.ErrLost it has had no effect.
func (n *Node) attempt(ctx context.Context, r *route, request *Request) (kv.Seq, error) {
	reply, doubt, err := n.send(ctx, r, request)
	if doubt != nil {
		if reply.Seq, err = n.verdict(ctx, doubt); reply.Seq != 0 {
			return reply.Seq, nil
		}
	}
	switch {
	case errors.Is(err, errAbandoned):
		return 0, &kv.OutcomeUnknownError{Seq: kv.Unnumbered, Err: err}
	case rerouted(err) || request.Show:
		return reply.Seq, err
	case reply.Seq != 0:
		return n.awaitOutcome(ctx, reply.Seq)
	}
	return 0, n.conclude(ctx, reply.Read, err)
}

func (n *Node) awaitOutcome(ctx context.Context, seq kv.Seq) (kv.Seq, error) {
	err := n.await(ctx, seq)
	if errors.Is(err, kv.ErrLost) {
		return 0, err
	} else if err == nil {
		err = n.Tree.State().Fate(seq)
	}
	if err != nil {
		return seq, &kv.OutcomeUnknownError{Seq: seq, Err: err}
	}
	return seq, nil
}

// conclude returns an outcome that wrote nothing, once what it read is durable.
func (n *Node) conclude(ctx context.Context, read kv.Seq, outcome error) error {
	if read == 0 {
		return outcome
	}
	if err := n.await(ctx, read); err != nil {
		return fmt.Errorf("nothing was written, and what was read may not be durable: %w", err)
	}
	return outcome
}

// Restore has the writer restore a range of keys.
func (n *Node) Restore(ctx context.Context, r Restoration) (kv.Seq, error) {
	return n.commit(ctx, &Request{Kind: Restore, Job: n.newJob(), Restoration: &r}, nil)
}

// Flush has the writer move every earlier write into tables.
func (n *Node) Flush(ctx context.Context) error { return n.order(ctx, &Request{Kind: Flush}) }

// Compact has the writer compact.
func (n *Node) Compact(ctx context.Context, c Compaction) error {
	return n.order(ctx, &Request{Kind: Compact, Compaction: &c})
}

// order sends a request that is safe to repeat.
func (n *Node) order(ctx context.Context, request *Request) error {
	return n.repeat(ctx, false, func(r *route) error {
		_, err := r.call(ctx, request)
		return err
	})
}

// drain waits for the writes that have been sent.
func (n *Node) drain(ctx context.Context) error {
	o := &n.outbox
	err := n.until(ctx, func() bool { return o.idle(&o.calls) })
	switch settled := n.confirm(); {
	case err == nil && !settled:
		err = n.syncAll(ctx, true)
	case settled && o.untold.Load():
		err = errForgone
	case settled && n.Tree.Err() != nil:
		err = nil // each call that was under way has said what became of it
	}
	if errors.Is(err, errForgone) {
		return fmt.Errorf("some NoWait writes were %w with the writer", kv.ErrLost)
	} else if err != nil {
		return fmt.Errorf("%w for the latest writes: %w", kv.ErrOutcomeUnknown, err)
	}
	return nil
}
