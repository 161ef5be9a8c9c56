package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/manifest"
)

// The ways in which seeking a writer ends without a link.
var (
	errReplaced = errors.New("the writer has changed")
	errDead     = errors.New("the writer is gone")
)

// A seeker is what a node knows of the writer's health.
type seeker struct {
	started time.Time
	// The epoch of the writer to which it has a link, and of the one that it cannot reach.
	hearing, missing atomic.Uint64
	standing         atomic.Bool // it is taking over
	heard            atomic.Pointer[hearing]
	current          atomic.Int64 // its age when it last had all that the writer had

	deposed  int       // how often it has been replaced since it last had a link
	unlinked time.Time // when it last had one, or started
}

type hearing struct {
	epoch layout.Epoch
	at    time.Time
}

func (s *seeker) hear(e layout.Epoch) { s.heard.Store(&hearing{e, time.Now()}) }

// run is the node's own goroutine. A failure that waiting will not mend ends the tree's life.
func (n *Node) run(ctx context.Context) {
	for n.unlinked = time.Now(); ctx.Err() == nil; {
		switch err := n.step(ctx); {
		case err == nil || ctx.Err() != nil || rerouted(err):
		case errors.Is(err, kv.ErrUnavailable) && !n.opening() && !errors.Is(err, ErrAlone):
			n.Conn.Monitor.Report("reach the writer", err)
			_ = kv.Sleep(ctx, beat, nil)
		default:
			n.Tree.Fail(err)
		}
	}
}

// step deals with one writer, or with the lack of one.
func (n *Node) step(ctx context.Context) error {
	if err := n.sync(ctx); err != nil {
		return err
	}
	state := n.Conn.Manifest.Latest()
	writer := state.Writer
	plain := writer.Node == manifest.NodeID{}
	switch {
	case n.guest() && plain && n.opening():
		return ErrAlone
	// As Open would, a node that is opening replaces a writer that is not a node.
	case plain && n.opening():
		return n.lead(ctx, writer.Epoch)
	case (writer.Epoch == 0 || writer.Node == n.self.ID) && n.mayLead(state):
		return n.lead(ctx, writer.Epoch)
	}
	c, err := n.seek(ctx, state)
	if err == nil {
		n.deposed = 0
		err = c.follow(ctx)
		n.unlinked = time.Now()
	}
	switch {
	case errors.Is(err, errDead):
		return n.lead(ctx, writer.Epoch)
	case errors.Is(err, errReplaced):
		return nil
	}
	return err
}

func (n *Node) mayLead(state *manifest.State) bool { return !n.guest() && n.Vet(state) == nil }

// seek tries to link with the writer of state. From the first sign of trouble it also
// judges whether that writer is gone.
func (n *Node) seek(ctx context.Context, state *manifest.State) (*client, error) {
	writer, address := state.Writer, state.Group.Node(state.Writer.Node)
	if err := n.enlist(ctx); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancelCause(ctx)
	var judging sync.WaitGroup
	defer judging.Wait()
	defer stop(nil)
	suspect := sync.OnceFunc(func() { judging.Go(func() { stop(n.judge(ctx, writer)) }) })
	if address == nil || address.ID == n.self.ID {
		suspect()
		n.readFromStore(ctx, state)
		return nil, context.Cause(ctx)
	}
	if n.missing.Load() == uint64(writer.Epoch) {
		suspect()
	}
	for pause := beat / 8; ; pause = min(2*pause, Silence) {
		c, err := n.greet(ctx, *address, writer.Epoch)
		if err == nil {
			return c, nil
		} else if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		n.missing.Store(uint64(writer.Epoch))
		suspect()
		if err := n.giveUp(address.Address, err, pause); err != nil {
			return nil, err
		}
		if err := kv.Sleep(ctx, pause, nil); err != nil {
			return nil, err
		}
	}
}

// giveUp ends the search of a guest, or of a node that is opening, once it has gone on too
// long. Any other node only reports its trouble, now and then.
func (n *Node) giveUp(address string, cause error, pause time.Duration) error {
	if time.Since(n.unlinked) < patience+Silence || pause < Silence {
		return nil
	}
	err := fmt.Errorf("the writer at %s cannot be reached: %v; if it runs, check the address that it advertises", address, cause) //nolint:errorlint // a timeout here is not the caller's
	if n.guest() {
		return fmt.Errorf("%w within reach: %w", ErrAlone, err)
	} else if n.opening() && n.Conn.Manifest.Latest().Writer.Answered == n.Conn.Manifest.Latest().Writer.Asked {
		return fmt.Errorf("%w: %w", kv.ErrUnavailable, err)
	}
	n.unlinked = time.Now()
	n.Conn.Monitor.Report("reach the writer", err)
	return nil
}

// greet returns a link on which the writer has welcomed this node.
func (n *Node) greet(ctx context.Context, writer manifest.Node, epoch layout.Epoch) (*client, error) {
	hello := &Hello{Epoch: epoch}
	err := n.following(ctx, func(f *replica.Follower) error {
		hello.From = f.Position()
		return nil
	})
	if err != nil {
		return nil, err
	}
	link, err := n.Network.Dial(ctx, writer)
	if err != nil {
		return nil, err
	}
	unhook := context.AfterFunc(ctx, link.Close)
	defer unhook()
	n.missing.Store(0)
	err = link.Send(ctx, &Message{Hello: hello})
	for m := new(Message); err == nil; m, err = link.Receive() {
		if m.Welcome != nil {
			return &client{node: n, link: link, epoch: epoch, last: m.Welcome.Last}, nil
		}
		n.hear(epoch)
	}
	link.Close()
	return nil, err
}

// readFromStore serves reads until ctx ends, for a writer to which there can be no link.
func (n *Node) readFromStore(ctx context.Context, state *manifest.State) {
	defer n.setRoute(nil)
	lease := state.Group.ReadLease
	r := &route{path: storePath{n, state.Writer.Epoch}}
	for pause := lease + lease/10; kv.Sleep(ctx, pause, nil) == nil; pause = Silence {
		a, err := r.call(ctx, &Request{Kind: Ask})
		if err == nil && n.open(ctx, r, a.Last) == nil {
			if kv.Sleep(ctx, patience, nil) == nil {
				n.Conn.Monitor.Report("write", errors.New("no node is the writer: another process has opened the database, or one of a higher generation has"))
			}
			<-ctx.Done()
		}
	}
}

// others returns the listed nodes other than this one.
func (n *Node) others(state *manifest.State) []manifest.Node {
	return slices.DeleteFunc(slices.Clone(state.Group.Nodes), func(each manifest.Node) bool { return each.ID == n.self.ID })
}

// peers returns those of the others that could replace the writer.
func (n *Node) peers(state *manifest.State) []manifest.Node {
	return slices.DeleteFunc(n.others(state), func(each manifest.Node) bool { return each.Address == "" || each.ID == state.Writer.Node })
}
