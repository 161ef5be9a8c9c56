package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
)

// followerPoll is how often a follower reads the manifest unasked, which sets its clock.
const followerPoll = 20 * time.Second

// A client is a follower's end of its link, and its path to the writer.
type client struct {
	node  *Node
	link  Link
	epoch layout.Epoch
	last  kv.Seq // of the Welcome

	life     context.Context
	beats    chan *Message
	outdated chan struct{} // the manifest should be read
	urgent   chan struct{} // the pulse has news
	stuck    atomic.Bool   // as the last beat said

	mu      sync.Mutex
	calls   Call
	waiting map[Call]chan *Reply
	pulse   Pulse
}

// follow serves until the link breaks or the writer is replaced, which are no failures. It
// returns errDead if this node should take over.
func (c *client) follow(ctx context.Context) error {
	n := c.node
	group, life := errgroup.WithContext(ctx)
	c.life, c.waiting = life, map[Call]chan *Reply{}
	c.beats, c.outdated, c.urgent = make(chan *Message, 4), make(chan struct{}, 1), make(chan struct{}, 1)
	n.hearing.Store(uint64(c.epoch))
	group.Go(c.receive)
	group.Go(c.apply)
	group.Go(c.watch)
	group.Go(c.report)
	group.Go(c.relieve)
	group.Go(func() error { return n.open(life, &route{path: c}, c.last) })
	<-life.Done()
	n.hearing.Store(0)
	c.link.Close()
	err := group.Wait()
	n.setRoute(nil)
	if rerouted(err) || errors.Is(err, errReplaced) {
		return nil
	}
	return err
}

func (c *client) receive() error {
	for {
		m, err := c.link.Receive()
		if errors.Is(err, os.ErrDeadlineExceeded) {
			c.node.missing.Store(uint64(c.epoch))
		}
		switch {
		case err != nil:
			return errBroken
		case m.Reply != nil:
			if waiter := c.forget(m.Reply.Call); waiter != nil {
				waiter <- m.Reply
			}
		case m.Beat != nil:
			c.node.hear(c.epoch)
			c.stuck.Store(m.Beat.Stuck)
			if m.Beat.Version > c.node.Conn.Manifest.Latest().Version {
				kv.Poke(c.outdated)
			}
			select {
			case c.beats <- m:
			case <-c.life.Done():
				return nil
			}
		}
	}
}

// apply brings the tree up to what the writer says is durable.
func (c *client) apply() error {
	n := c.node
	var vouched kv.Seq
	for edited := n.Conn.Manifest.Changed(); ; {
		var m *Message
		select {
		case m = <-c.beats:
			vouched = m.Beat.Durable
		case <-edited:
			edited = n.Conn.Manifest.Changed()
		case <-c.life.Done():
			return nil
		}
		if err := n.following(c.life, func(f *replica.Follower) error { return c.offer(f, m) }); err != nil {
			return err
		}
		have := n.Tree.Durable.Load()
		n.agreed.Raise(min(have, vouched))
		if m != nil && have >= vouched {
			n.current.Store(int64(n.age()))
		}
		n.confirm()
	}
}

func (c *client) offer(f *replica.Follower, m *Message) error {
	state := c.node.Conn.Manifest.Latest()
	if state.Writer.Epoch != c.epoch {
		return errReplaced
	}
	if err := f.Advance(c.life, state); err != nil || m == nil {
		return err
	}
	if m.Beat.Skipped {
		return f.Sync(c.life)
	}
	if m.Data == nil {
		return nil
	}
	slot, err := wal.Decode(m.Beat.Slot, m.Data)
	if err != nil {
		return f.Sync(c.life)
	}
	if err := f.Offer(c.life, slot); err != nil {
		return err
	}
	return f.Advance(c.life, state)
}

// watch reads the manifest whenever the writer has a later one.
func (c *client) watch() error {
	for kv.Sleep(c.life, followerPoll, c.outdated) == nil {
		if _, err := c.node.Conn.Manifest.Read(c.life); err != nil {
			return err
		}
		if err := c.node.enlist(c.life); err != nil {
			return err
		}
		select {
		case <-c.outdated: // if there is yet a later one, the next beat says so again
		default:
		}
	}
	return nil
}

// relieve seals the WAL of a writer that stays stuck although this node can write to the store.
// Until that has worked the link stays up, so trouble that all nodes share changes nothing.
func (c *client) relieve() error {
	n := c.node
	for kv.Sleep(c.life, Silence, nil) == nil {
		if !c.stuck.Load() || !n.mayLead(n.Conn.Manifest.Latest()) {
			continue
		}
		_, err := n.edit(c.life, func(*manifest.State) error { return nil })
		if err != nil || kv.Sleep(c.life, patience, nil) != nil || !c.stuck.Load() {
			continue
		}
		state := n.Conn.Manifest.Latest()
		if state.Writer.Epoch != c.epoch {
			return errReplaced
		}
		if _, err := n.Conn.WAL().Seal(c.life, state.StreamStart(c.epoch)); err == nil {
			return errDead
		}
	}
	return nil
}

func (c *client) report() error {
	for kv.Sleep(c.life, beat, c.urgent) == nil {
		c.mu.Lock()
		pulse := c.pulse
		c.pulse = Pulse{}
		c.mu.Unlock()
		pulse.Lag = c.node.lag()
		if c.link.Send(c.life, &Message{Pulse: &pulse}) != nil {
			return errBroken
		}
	}
	return nil
}

func (c *client) call(ctx context.Context, r *Request) (Reply, error) {
	if err := ctx.Err(); err != nil {
		return Reply{}, err
	} else if c.life.Err() != nil {
		return Reply{}, errNotServed
	}
	request, waiter := *r, make(chan *Reply, 1)
	c.mu.Lock()
	c.calls++
	request.Call, c.waiting[c.calls] = c.calls, waiter
	c.mu.Unlock()
	if c.link.Send(ctx, &Message{Request: &request, Data: r.ops}) != nil {
		c.forget(request.Call)
		return Reply{}, cmp.Or(ctx.Err(), errNotServed)
	}
	select {
	case reply := <-waiter:
		if reply.Fault != nil {
			return *reply, reply.Fault
		}
		return *reply, nil
	case <-c.life.Done():
	case <-ctx.Done():
	}
	if c.life.Err() != nil {
		return Reply{}, errBroken
	}
	c.forget(request.Call)
	c.tell(func(p *Pulse) { p.Cancelled = append(p.Cancelled, request.Call) })
	return Reply{}, fmt.Errorf("%w: %w", errAbandoned, ctx.Err())
}

func (c *client) forget(call Call) chan<- *Reply {
	c.mu.Lock()
	defer c.mu.Unlock()
	waiter := c.waiting[call]
	delete(c.waiting, call)
	return waiter
}

func (c *client) end(job Job) { c.tell(func(p *Pulse) { p.Ended = append(p.Ended, job) }) }

func (c *client) tell(add func(*Pulse)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	add(&c.pulse)
	kv.Poke(c.urgent)
}
