package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/write"
)

// maxCompares is how often a commit may be too old for the writer before it counts as a conflict.
const maxCompares = 3

var errUndone = fmt.Errorf("%w: a failover undid a write that the transaction had read", kv.ErrConflict)

// A Txn runs on this node, and is checked by whichever writer there is when it commits.
// Its commit always waits, since the node may outlive what it read.
type Txn struct {
	*write.Txn
	node  *Node
	job   Job
	again bool // a conflict will be followed by another try
	read  kv.Seq
	began time.Time
	done  bool // Commit or Rollback has given the outcome
}

// Begin starts a transaction.
func (n *Node) Begin(ctx context.Context, o write.TxnOptions) (*Txn, error) {
	return n.begin(ctx, o, n.newJob(), shown)
}

func (n *Node) begin(ctx context.Context, o write.TxnOptions, job Job, l level) (*Txn, error) {
	if err := n.Tree.Freshness.Await(ctx); err != nil {
		return nil, err
	}
	snap, err := n.snapshot(ctx, need{level: l, latest: true})
	if err != nil {
		return nil, err
	}
	snap.Now = n.Conn.Clock.Now()
	t := write.BeginApart(snap, n.Hooks, n.Tree.State().Settings, o)
	return &Txn{Txn: t, node: n, job: job, read: snap.Seq, began: time.Now()}, nil
}

// Commit ends the transaction, and returns once all that it read or wrote is durable.
func (t *Txn) Commit(ctx context.Context) (kv.Seq, error) {
	seq, err := t.propose(ctx)
	if seq != 0 || err != nil && !errors.Is(err, kv.ErrConflict) {
		t.done = true
		t.End()
		return seq, err
	}
	if undone := t.Rollback(ctx); undone != nil {
		return 0, undone
	}
	return 0, err
}

// Rollback ends the transaction without its writes, once what it read is durable.
func (t *Txn) Rollback(ctx context.Context) error {
	if t.done {
		return nil
	}
	t.done = true
	t.End()
	n := t.node
	if r := n.route.Load(); r != nil && t.read > n.agreed.Load() {
		_, _ = r.call(ctx, &Request{Kind: Hurry, Seq: t.read}) // if this fails, the wait is only longer
	}
	err := n.conclude(ctx, t.read, nil)
	if errors.Is(err, kv.ErrLost) {
		return errUndone
	}
	return err
}

func (t *Txn) propose(ctx context.Context) (_ kv.Seq, err error) {
	defer func() {
		if errors.Is(err, kv.ErrConflict) {
			t.node.Conn.Monitor.Conflicts.Add(1)
		}
	}()
	s, p, err := t.Propose()
	if err != nil || len(s.Ops) == 0 {
		return 0, err
	}
	n, ops := t.node, bytes.Clone(s.Ops)
	p.Took = time.Since(t.began)
	for compared := 1; ; compared++ {
		seq, err := n.commit(ctx, &Request{Kind: Commit, Job: t.job, ops: ops, Merges: s.Merges, Proposal: new(p), Again: t.again}, nil)
		if !errors.Is(err, write.ErrTooOld) {
			return seq, err
		}
		since, err := t.compare(ctx)
		switch {
		case err == nil:
			p.Since, p.Final = since, p.Final || compared >= maxCompares
		case t.again && !p.Final && errors.Is(err, kv.ErrConflict) && !errors.Is(err, errUndone):
			p.Final = true // the writer must count the loss, or it would never make a claim
		default:
			return 0, err
		}
	}
}

// compare checks that nothing which the transaction depends on has changed, and says up to when.
func (t *Txn) compare(ctx context.Context) (kv.Seq, error) {
	now, err := t.node.snapshot(ctx, need{level: applied, latest: true})
	if err != nil {
		return 0, err
	}
	defer now.Release()
	if errors.Is(t.node.Tree.State().Fate(t.read), kv.ErrLost) {
		return 0, errUndone
	}
	return now.Seq, t.Compare(ctx, now)
}

// Update runs f in a transaction and commits it, again and again while it conflicts. The
// writer makes the claims that [write.Writer.Update] would.
func (n *Node) Update(ctx context.Context, o write.TxnOptions, f func(*Txn) error) (kv.Seq, error) {
	job, l := n.newJob(), shown
	var seq kv.Seq
	defer func() {
		if r := n.route.Load(); r != nil && seq == 0 {
			r.end(job)
		}
	}()
	for ; ; l = applied { // so that the next try sees what this one lost to
		t, err := n.begin(ctx, o, job, l)
		if err != nil {
			return 0, err
		}
		var lost bool
		if seq, lost, err = t.try(ctx, f); !lost {
			return seq, err
		}
	}
}

func (t *Txn) try(ctx context.Context, f func(*Txn) error) (seq kv.Seq, lost bool, err error) {
	defer t.End() // f may panic
	t.again = true
	if err = f(t); err == nil {
		seq, err = t.propose(ctx)
		if seq != 0 || err != nil {
			return seq, seq == 0 && errors.Is(err, kv.ErrConflict), err
		}
	}
	if undone := t.Rollback(ctx); undone != nil {
		return 0, errors.Is(undone, errUndone), undone
	}
	return 0, false, err
}
