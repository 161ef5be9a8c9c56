package manifest

import (
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
)

// A NodeID is a hash of the public key with which a node proves who it is.
type NodeID = layout.ID

// A Node is a process that shares the database with others. Being listed shows that it may
// write the manifest, and so its peers let it write through them.
type Node struct {
	ID      NodeID
	Address string  // where it listens; empty for a guest, which never becomes the writer
	Behind  kv.Time // since when the writer has found it absent or lagging; else zero
	unknown record.Unknown
}

// A Group is what the nodes of a database keep in its manifest.
type Group struct {
	Nodes []Node
	// ReadLease is how long after a takeover some earlier writer may still answer reads. The
	// new writer waits that long before it does anything.
	ReadLease time.Duration
	// Takeovers counts the times that a node replaced a writer that had not closed.
	Takeovers int64
	unknown   record.Unknown
}

// Node returns the listed node with this ID, or nil.
func (g *Group) Node(id NodeID) *Node {
	return find(g.Nodes, func(n Node) bool { return n.ID == id })
}

// Add lists a node that is not listed yet. One that had its address must have gone.
func (g *Group) Add(n Node, writer NodeID) {
	if g.Node(n.ID) != nil {
		return
	}
	g.Nodes = slices.DeleteFunc(g.Nodes, func(old Node) bool { return n.Address != "" && old.Address == n.Address && old.ID != writer })
	g.Nodes = append(g.Nodes, n)
}

// Remove takes a node off the list.
func (g *Group) Remove(id NodeID) {
	g.Nodes = slices.DeleteFunc(g.Nodes, func(n Node) bool { return n.ID == id })
}

func groupFields(c *record.Codec, g *Group) {
	record.List(c, 1, &g.Nodes, nodeFields)
	record.Int(c, 2, &g.ReadLease)
	record.Int(c, 3, &g.Takeovers)
	record.Rest(c, &g.unknown)
}

func nodeFields(c *record.Codec, n *Node) {
	record.ID(c, 1, &n.ID)
	record.Bytes(c, 2, &n.Address)
	record.Int(c, 3, &n.Behind)
	record.Rest(c, &n.unknown)
}
