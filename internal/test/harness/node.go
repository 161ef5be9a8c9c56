package harness

import (
	"context"
	"net"
	"slices"
	"time"

	"github.com/slatekv/slatekv/cluster"
	"github.com/slatekv/slatekv/db"
)

// A Node is an open node, and the host that it runs on.
type Node struct {
	*Writer
	Host     string
	Network  *Network
	listener net.Listener
}

// TryJoin opens a node on a host. Of o it uses only what db.Options lack.
func (p *Process) TryJoin(ctx context.Context, network *Network, host string, o cluster.Options) (*Node, error) {
	o.Options, o.Listener, o.Dial = p.Options, network.Listen(host), network.Dialer(host)
	d, err := cluster.Open(ctx, p.World.URL, "", &o)
	if err != nil {
		return nil, err
	}
	n := &Node{&Writer{d, p}, host, network, o.Listener}
	p.World.Cleanup(n.Writer.Kill)
	return n, nil
}

// Join opens a node, whose requests to the store take a round trip each.
func (w *World) Join(network *Network, host string, o db.Options) *Node {
	w.Helper()
	n, err := w.Process(o).Slowed(RoundTrip).TryJoin(w.Ctx, network, host, cluster.Options{})
	w.OK(err)
	return n
}

// Three opens the nodes a, b and c, of which a is the writer.
func (w *World) Three(o db.Options) (a, b, c *Node) {
	w.Helper()
	network := NewNetwork()
	return w.Join(network, "a", o), w.Join(network, "b", o), w.Join(network, "c", o)
}

// Kill stops the process, and its machine resets its connections.
func (n *Node) Kill() {
	n.Link.Kill()
	_ = n.listener.Close()
	n.Network.Reset(n.Host)
	n.Writer.Kill()
}

// Freeze keeps the process from hearing or saying anything, until it is thawed.
func (n *Node) Freeze() (thaw func()) {
	n.Link.Freeze()
	n.Network.Isolate(n.Host, Way{Dropped: true})
	return func() {
		n.Link.Thaw()
		n.Network.Isolate(n.Host, Way{})
	}
}

// Leader waits until one of the nodes is the writer and the rest follow, and returns it.
func (w *World) Leader(nodes ...*Node) *Node {
	w.Helper()
	for range 600 {
		others := slices.DeleteFunc(slices.Clone(nodes), func(n *Node) bool { return n.Stats().Role == db.RoleFollower })
		if len(others) == 1 && others[0].Stats().Role == db.RoleWriter {
			return others[0]
		}
		Pass(100 * time.Millisecond)
	}
	w.Fatal("the nodes do not settle on a writer")
	return nil
}
