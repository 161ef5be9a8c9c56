// Package node makes several processes that share a database act as one writer.
//
// Every [Node] follows the WAL, and one is also the writer. The manifest lists them, with the
// address and the key of each. It is the only arbiter: the writer's epoch keeps the data safe
// whatever the nodes believe of one another.
//
// A node's own goroutine goes round three stages. It seeks the writer (seek.go), and then
// either follows it over a link (follow.go) or leads in its place (lead.go). Calls use the
// route that the present stage has opened, and wait while there is none (route.go). At the
// far end of a route a desk carries them out (desk.go).
//
//   - A call returns nothing that the writer does not show yet. A node may read a slot in the
//     store before the writer hears that it landed, so it waits until the two agree.
//   - The writer answers a read only within a lease, which any successor waits out.
//   - A write is sent again only once the WAL shows that it did not land (outbox.go).
//   - A node replaces the writer only if most nodes miss it, or it fails to answer through
//     the store.
//
// The [Network] is supplied, so that a program with one writer links none.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// Silence is how long a link may bring nothing before it counts as broken.
	Silence = time.Second
	// beat is the longest that either end of a link stays quiet.
	beat = Silence / 5
	// readLease is how long the writer answers reads after it last proved its role.
	readLease = 700 * time.Millisecond
	// patience is how long a read, a guest or an opening node waits for a writer.
	patience = 10 * time.Second
)

// ErrAlone is the refusal of a guest by a database whose writer is not a node.
var ErrAlone = fmt.Errorf("%w: no node is running", kv.ErrUnavailable)

// Terms are what makes a handle a node.
type Terms struct {
	Network Network
	// LocalReads, if not zero, lets reads be this stale.
	LocalReads time.Duration
}

type termsKey struct{}

// Joining returns a context with which db.Open opens a node. So package cluster needs no
// exported name in package db.
func Joining(ctx context.Context, t Terms) context.Context {
	return context.WithValue(ctx, termsKey{}, t)
}

// TermsOf returns what was passed to [Joining], if anything was.
func TermsOf(ctx context.Context) (t Terms, joining bool) {
	t, joining = ctx.Value(termsKey{}).(Terms)
	return t, joining
}

// Config is what a [Node] needs. The follower has adopted a state, and is the node's from now on.
type Config struct {
	Terms
	Conn     *store.Conn
	Hooks    *hook.Registry
	Tree     *read.Tree
	Hub      *replica.Hub
	Pins     *pin.Keeper
	Follower *replica.Follower

	// Vet returns why this process may not become the writer of a state, if it may not.
	Vet func(*manifest.State) error
	// Lead takes over, and starts a writer. First is set until the node has had a route.
	Lead func(ctx context.Context, c *write.Candidate, first bool) (*Office, error)
}

// A Node is safe for concurrent use.
type Node struct {
	Config
	self manifest.Node

	// agreed is the last batch that both this node and the writer show. It also signals
	// whatever may have made a batch lost.
	agreed  kv.Watermark
	route   atomic.Pointer[route]
	tenure  atomic.Pointer[tenure]
	changed kv.Signal // the route, the tenure, the candidacy or a count under mu has
	jobs    atomic.Uint64
	window  *semaphore.Weighted // of the bytes that are on their way to the writer

	turn  *semaphore.Weighted // held by whoever uses the follower; guards stale
	stale bool                // a writer has had the tree since the follower did

	seeker
	outbox outbox
	trust  trust

	joined  chan struct{} // closed at the first route
	closing atomic.Bool
	stop    context.CancelFunc
	running sync.WaitGroup
	serving sync.WaitGroup
	hangUp  context.CancelFunc
}

// Start joins the database, and returns once the node is the writer or has found it.
// After an error the caller must still Close the node.
func Start(ctx context.Context, c Config) (*Node, error) {
	n := &Node{
		Config: c, self: c.Network.Self(), joined: make(chan struct{}),
		turn: semaphore.NewWeighted(1), window: semaphore.NewWeighted(windowBytes),
	}
	n.started, n.outbox.doubts = time.Now(), map[Job]*doubt{}
	n.Hub.Count(1)
	n.Tree.Freshness.CheckBy(n.refresh)
	running, stop := context.WithCancel(n.Tree.Life)
	serving, hangUp := context.WithCancel(n.Tree.Life)
	n.stop, n.hangUp = stop, hangUp
	n.serving.Go(func() { n.Network.Serve(serving, n.accept) })
	n.running.Go(func() { n.run(running) })
	return n, n.wait(ctx, n.joined)
}

func (n *Node) guest() bool { return n.self.Address == "" }

func (n *Node) opening() bool {
	select {
	case <-n.joined:
		return false
	default:
		return true
	}
}

// wait returns nil once ready is closed, unless the call or the node ends first.
func (n *Node) wait(ctx context.Context, ready <-chan struct{}) error {
	select {
	case <-ready:
		return nil
	case <-ctx.Done():
		return cmp.Or(n.Tree.Err(), ctx.Err())
	case <-n.Tree.Life.Done():
		return n.Tree.Err()
	}
}

// until waits for done to report true after a change.
func (n *Node) until(ctx context.Context, done func() bool) error {
	for changed := n.changed.Next(); !done(); changed = n.changed.Next() {
		if err := n.wait(ctx, changed); err != nil {
			return err
		}
	}
	return nil
}

// sync catches up from the store, unless the node is the writer.
func (n *Node) sync(ctx context.Context) error {
	defer n.agreed.Notify()
	return n.following(ctx, func(f *replica.Follower) error {
		if n.stale {
			if err := f.Restart(ctx, n.Conn.Manifest.Latest()); err != nil {
				return err
			}
			n.stale = false
		}
		return f.Sync(ctx)
	})
}

func (n *Node) following(ctx context.Context, use func(*replica.Follower) error) error {
	if err := n.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer n.turn.Release(1)
	if n.tenure.Load() != nil {
		return errNotServed
	}
	return use(n.Follower)
}

// edit commits a change to the list of nodes, or to the writer's role, in no role of its own.
func (n *Node) edit(ctx context.Context, edit func(*manifest.State) error) (*manifest.State, error) {
	return n.Conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if err := store.CheckLive(state); err != nil {
			return err
		}
		return edit(state)
	})
}

// enlist puts the node in the manifest, unless it is there.
func (n *Node) enlist(ctx context.Context) error {
	if n.Conn.Manifest.Latest().Group.Node(n.self.ID) != nil {
		return nil
	}
	_, err := n.edit(ctx, func(state *manifest.State) error {
		state.Group.Add(n.self, state.Writer.Node)
		return nil
	})
	return err
}

// Close finishes the writes that have been sent, and leaves the group. A writer hands its
// role over at once if there is anybody to take it, and otherwise may flush first.
func (n *Node) Close(ctx context.Context, flush bool) error {
	n.closing.Store(true)
	n.changed.Notify()
	err := n.drain(ctx)
	n.stop()
	n.running.Wait()
	state := n.Conn.Manifest.Latest()
	if t := n.tenure.Load(); t != nil {
		err = cmp.Or(n.resign(ctx, t, flush && len(n.peers(state)) == 0), err)
	} else if state.Group.Node(n.self.ID) != nil && n.Tree.Err() == nil {
		brief, cancel := context.WithTimeout(ctx, 2*Silence)
		defer cancel()
		_, _ = n.edit(brief, func(state *manifest.State) error { // if this fails, the writer removes it
			if state.Writer.Node == n.self.ID {
				return manifest.ErrUnchanged // its takeover was cut short, and the others must find it gone
			}
			state.Group.Remove(n.self.ID)
			return nil
		})
	}
	n.hangUp()
	n.serving.Wait()
	if dead := n.Tree.Err(); dead != nil && !errors.Is(dead, kv.ErrFenced) {
		return cmp.Or(err, dead)
	}
	return err
}

// Stats describes a node at one moment.
type Stats struct {
	Writer *write.Writer // nil unless the node leads
	Routed bool          // it has a way to the writer
	Lag    time.Duration // since a follower last had all that the writer had
}

// Stats returns the present figures.
func (n *Node) Stats() Stats {
	r := n.route.Load()
	if r != nil && r.tenure != nil {
		return Stats{Writer: r.tenure.Writer, Routed: true}
	}
	return Stats{Routed: n.hearing.Load() != 0 && r != nil, Lag: n.lag()}
}

func (n *Node) lag() time.Duration {
	return min(n.Tree.Freshness.Age(), n.age()-time.Duration(n.current.Load()))
}

// age is the node's clock, which measures only how much time has passed.
func (n *Node) age() time.Duration { return time.Since(n.started) }
