package node

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
)

// A path takes requests to one writer.
type path interface {
	// call returns the reply, and the error that it carries or that kept it away.
	call(ctx context.Context, r *Request) (Reply, error)
	// end frees what the writer keeps for a job between its requests. It does not wait.
	end(job Job)
}

// A route is a path that calls may use. It opens once the writes that took earlier routes
// are settled, and closes for good.
type route struct {
	path
	tenure *tenure // set if the writer is this node

	asking flight.Group
	asked  atomic.Uint64
	answer atomic.Pointer[answer]
}

type answer struct {
	Reply
	question uint64
}

// open settles the earlier writes, none of which can land after last, and then opens r.
func (n *Node) open(ctx context.Context, r *route, last kv.Seq) error {
	if err := n.settle(ctx, last); errors.Is(err, kv.ErrLost) {
		return errNotServed // that writer has been replaced already
	} else if err != nil {
		return err
	}
	n.setRoute(r)
	if n.opening() {
		close(n.joined)
	}
	return nil
}

func (n *Node) setRoute(r *route) {
	n.outbox.mu.Lock()
	defer n.outbox.mu.Unlock()
	n.route.Store(r)
	n.changed.Notify()
}

// routeAfter waits for a route other than one that has failed, which may be nil. Unless the
// call is part of closing, it gives up when the node closes.
func (n *Node) routeAfter(ctx context.Context, failed *route, closer bool) (r *route, err error) {
	ready := func() bool {
		r = n.route.Load()
		return r != nil && r != failed || n.closing.Load() && !closer
	}
	if !ready() {
		err = n.until(ctx, ready)
	}
	if err == nil && n.closing.Load() && !closer {
		err = kv.ErrClosed
	}
	return r, err
}

// rerouted reports whether a request that is safe to repeat should take the next route.
func rerouted(err error) bool { return errors.Is(err, errNotServed) || errors.Is(err, errBroken) }

// lostBatch reports whether a request wrote or read a batch that was lost. That went with its
// writer, and so has the route.
func lostBatch(err error) bool { return errors.Is(err, kv.ErrLost) && !errors.Is(err, errForgone) }

// repeat runs try on each route in turn, until one serves it.
func (n *Node) repeat(ctx context.Context, closer bool, try func(*route) error) (err error) {
	for r := (*route)(nil); ; {
		if r, err = n.routeAfter(ctx, r, closer); err != nil {
			return err
		}
		if err := try(r); !rerouted(err) && !lostBatch(err) {
			return err
		}
	}
}

// ask returns how far the writer was at some time during the call. Calls that arrive
// together share a question.
func (n *Node) ask(ctx context.Context, r *route) (*Reply, error) {
	before := r.asked.Load()
	answered := func() bool {
		a := r.answer.Load()
		return a != nil && a.question > before
	}
	err := r.asking.Do(ctx, flight.Waiter{}, answered, func(ctx context.Context) error {
		question := r.asked.Add(1)
		reply, err := r.call(ctx, &Request{Kind: Ask})
		if err == nil {
			n.Conn.Clock.Raise(reply.Now) // a row that has expired there stays expired here
			r.answer.Store(&answer{reply, question})
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &r.answer.Load().Reply, nil
}

// reach is like await for a batch that the writer may be in no hurry to make durable. Given
// a key, it may stop short of batches that do not write to that.
func (n *Node) reach(ctx context.Context, r *route, seq kv.Seq, key []byte) error {
	if seq > n.agreed.Load() {
		reply, err := r.call(ctx, &Request{Kind: Hurry, Seq: seq, Key: bytes.Clone(key)})
		if err != nil {
			return err
		}
		seq = reply.Read
	}
	return n.await(ctx, seq)
}

// await returns nil once the node and the writer agree on all up to seq, or kv.ErrLost.
func (n *Node) await(ctx context.Context, seq kv.Seq) error {
	for {
		moved, reached := n.agreed.Next(), n.agreed.Load() >= seq
		if err := n.Tree.State().Fate(seq); errors.Is(err, kv.ErrLost) {
			return err
		} else if reached {
			return nil
		}
		if err := n.wait(ctx, moved); err != nil {
			return err
		}
	}
}

// A storePath serves reads while the writer, if there is one, is not a node.
type storePath struct {
	node  *Node
	epoch layout.Epoch
}

func (p storePath) call(ctx context.Context, r *Request) (Reply, error) {
	if r.Kind != Ask {
		return Reply{}, errNotServed
	}
	n := p.node
	var seq kv.Seq
	err := n.following(ctx, func(f *replica.Follower) error {
		if err := f.Sync(ctx); err != nil {
			return err
		} else if n.Conn.Manifest.Latest().Writer.Epoch != p.epoch {
			return errNotServed
		}
		seq = n.Tree.Durable.Load()
		n.agreed.Raise(seq)
		return nil
	})
	return Reply{Durable: seq, Shown: seq, Last: seq}, err
}

func (storePath) end(Job) {}
