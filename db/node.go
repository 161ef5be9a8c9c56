package db

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/node"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
)

// A Role is what a handle does for its database at present.
type Role string

// The roles. Only a node of package cluster changes between them.
const (
	RoleWriter   Role = "writer"
	RoleReader   Role = "reader"
	RoleFollower Role = "follower" // a node that works through the writer
	RoleSeeking  Role = "seeking"  // a node that has no way to the writer, so its calls wait
)

// join opens a node for package cluster.
func (h *handle) join(ctx context.Context, terms node.Terms) (*DB, error) {
	if h.options.NoWAL || terms.LocalReads < 0 {
		return nil, fmt.Errorf("%w options: a node needs the WAL, and LocalReads may not be negative", ErrInvalid)
	}
	state, err := h.attach(ctx, pin.Reader)
	if err != nil {
		return nil, err
	}
	if err := h.follower.Adopt(ctx, state); err != nil {
		return nil, err
	}
	takeover, err := h.takeover(ctx, PromoteOptions{})
	if err == nil {
		err = takeover.Vet(state)
	}
	if err != nil {
		return nil, err
	}
	if terms.LocalReads > 0 {
		h.tree.Freshness.Bound = terms.LocalReads
	}
	d := h.newDB()
	d.node, err = node.Start(ctx, node.Config{
		Terms: terms, Conn: h.parts.Conn, Hooks: h.parts.Hooks, Tree: h.tree, Hub: h.hub, Pins: h.pins, Follower: h.follower,
		Vet: takeover.Vet,
		Lead: func(ctx context.Context, c *write.Candidate, first bool) (*node.Office, error) {
			return h.lead(ctx, *takeover, c, first)
		},
	})
	if err != nil {
		ctx, cancel := kv.Cleanup(ctx)
		defer cancel()
		_ = d.node.Close(ctx, false) // the first error is the one that matters
		return nil, err
	}
	d.head = d.node
	return d, nil
}

// lead starts a writer for a node. That is a DB of its own, which shares the node's handle.
func (h *handle) lead(ctx context.Context, t write.Takeover, c *write.Candidate, first bool) (*node.Office, error) {
	// RefuseLiveWriter protects a writer that is not a node. Nodes have their own ways.
	t.RefuseLive = t.RefuseLive && first && h.parts.Manifest.Latest().Writer.Node == manifest.NodeID{}
	t.Pin, t.Candidate = h.pins.ID(), c
	state, err := t.Run(ctx, h.parts.Conn)
	if err != nil {
		return nil, err
	}
	w, err := h.startWriter(ctx, state, c.ReadLease, first)
	if err != nil {
		return nil, err
	}
	w.startUpkeep(ctx, false)
	compact := func(ctx context.Context, c node.Compaction) error {
		return w.Compact(ctx, &CompactOptions{Full: c.Full, Keys: (*Range)(c.Keys)})
	}
	return &node.Office{Writer: w.writer, Compact: compact, Stop: w.stopWriter}, nil
}
