package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/replica"
)

var errForgone = fmt.Errorf("this call did nothing, because earlier NoWait writes of this node were %w with the writer", kv.ErrLost)

// A doubt is a write whose link broke before the reply came. It carried its origin into the
// WAL, so the log says whether it landed.
type doubt struct {
	job   Job
	after kv.Seq // if it landed, then after this batch
	unpin func() // lets GC have the WAL that would show it

	decided chan struct{} // closed once the next two are set
	seq     kv.Seq        // zero if it did not land
	err     error         // why that could not be found out
}

// An outbox holds what a failover leaves to find out about the node's writes.
//
// A write whose caller did not wait is never sent again, since it could then overwrite a later
// one. If it is lost, the calls that might build on it fail.
type outbox struct {
	unconfirmed atomic.Uint64 // the last write that nobody waited for, until it is known to be durable
	losses      atomic.Uint64 // how often such writes have been lost
	untold      atomic.Bool   // no call has reported the latest loss

	mu      sync.Mutex
	calls   int // that may write
	sending int // those of them that are using a route
	doubts  map[Job]*doubt
}

// count notes that a call that may write begins or ends.
func (n *Node) count(calls int) {
	n.outbox.mu.Lock()
	defer n.outbox.mu.Unlock()
	n.outbox.calls += calls
	if n.closing.Load() {
		n.changed.Notify()
	}
}

func (o *outbox) idle(counter *int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return *counter == 0
}

// forgone fails every call that was under way when a loss came to light, or else the next one.
// The caller passes the number of losses at which it began.
func (o *outbox) forgone(losses uint64) error {
	if untold := o.untold.Load() && o.untold.Swap(false); untold || o.losses.Load() != losses {
		return errForgone
	}
	return nil
}

// send makes a write's request, if r is still open. With errBroken it returns a doubt.
func (n *Node) send(ctx context.Context, r *route, request *Request) (Reply, *doubt, error) {
	o := &n.outbox
	o.mu.Lock()
	if n.route.Load() != r {
		o.mu.Unlock()
		return Reply{}, nil, errNotServed
	}
	o.sending++
	o.mu.Unlock()

	after, unpin := n.Tree.Durable.Load(), func() {}
	if r.tenure == nil {
		unpin = n.Pins.HoldWAL(after)
	}
	reply, err := r.call(ctx, request)

	o.mu.Lock()
	defer o.mu.Unlock()
	o.sending--
	if n.route.Load() != r {
		n.changed.Notify()
	}
	if errors.Is(err, errBroken) {
		o.doubts[request.Job] = &doubt{job: request.Job, after: after, unpin: unpin, decided: make(chan struct{})}
		return reply, o.doubts[request.Job], err
	}
	unpin()
	if request.Show {
		o.unconfirmed.Store(max(o.unconfirmed.Load(), uint64(reply.Seq)))
	}
	return reply, nil, err
}

// confirm reports whether every write that nobody waited for is known to be durable. Without
// a route, one that seems so may be lost.
func (n *Node) confirm() bool {
	o := &n.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if n.route.Load() != nil && kv.Seq(o.unconfirmed.Load()) <= n.agreed.Load() {
		o.unconfirmed.Store(0)
	}
	return o.unconfirmed.Load() == 0
}

// verdict waits to learn whether a doubt is durable. If it is not, the error is errNotServed.
func (n *Node) verdict(ctx context.Context, d *doubt) (kv.Seq, error) {
	n.dismiss(d, 0, n.wait(ctx, d.decided))
	if d.err != nil {
		return 0, fmt.Errorf("%w: %w", errAbandoned, d.err)
	} else if d.seq == 0 {
		return 0, errNotServed
	}
	return d.seq, nil
}

// dismiss ends a doubt, unless it has ended.
func (n *Node) dismiss(d *doubt, seq kv.Seq, err error) {
	o := &n.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.doubts[d.job] == d {
		delete(o.doubts, d.job)
		d.seq, d.err = seq, err
		d.unpin()
		close(d.decided)
	}
}

// settle finds out what became of the writes that took earlier routes. None can land after last.
func (n *Node) settle(ctx context.Context, last kv.Seq) error {
	o := &n.outbox
	if err := n.until(ctx, func() bool { return o.idle(&o.sending) }); err != nil {
		return err
	}
	o.mu.Lock()
	doubts, unconfirmed := slices.Collect(maps.Values(o.doubts)), kv.Seq(o.unconfirmed.Load())
	o.mu.Unlock()
	if len(doubts) == 0 && unconfirmed == 0 {
		return nil
	}
	if err := n.await(ctx, last); err != nil {
		return err
	}
	if err := n.Tree.State().Fate(unconfirmed); err != nil {
		o.losses.Add(1)
		o.untold.Store(true)
		n.Conn.Monitor.Report("keep the writes that were not waited for", err)
	}
	o.unconfirmed.Store(0)
	return n.decide(ctx, doubts, last)
}

func (n *Node) decide(ctx context.Context, doubts []*doubt, last kv.Seq) error {
	after, wanted := last, map[batch.Origin]*doubt{}
	for _, d := range doubts {
		after, wanted[originOf(n.self.ID, d.job)] = min(after, d.after), d
	}
	found := func(origin batch.Origin, seq kv.Seq) {
		if d := wanted[origin]; d != nil {
			n.dismiss(d, seq, nil)
		}
	}
	var err error
	for after < last && err == nil {
		after, err = n.search(ctx, after, last, found)
	}
	if err != nil && !errors.Is(err, kv.ErrExpired) {
		return err
	}
	for _, d := range doubts {
		n.dismiss(d, 0, err)
	}
	return nil
}

// search tells found of the batches after one, and returns how far it came. It stops at last,
// or just after writes that bypassed the WAL.
func (n *Node) search(ctx context.Context, after, last kv.Seq, found func(batch.Origin, kv.Seq)) (kv.Seq, error) {
	feed, err := replica.OpenFeed(ctx, n.Conn, n.Tree, n.Hub, n.Pins, after)
	if err != nil {
		return after, err
	}
	defer feed.Close()
	for after < last {
		b, err := feed.Next(ctx)
		if bypass, ok := errors.AsType[*replica.BypassError](err); ok {
			if skip := n.Conn.Manifest.Latest().Skip(bypass.Last); skip != nil {
				found(skip.Origin, skip.Last)
				return bypass.Last, nil
			}
		}
		if err != nil {
			return after, err
		}
		found(b.Origin, b.Seq)
		after = b.Seq
	}
	return after, nil
}
