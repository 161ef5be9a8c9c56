// Package cluster runs one database in several processes, such as the replicas of a service.
//
// Each process calls [Open] in place of db.Open, and gets an ordinary *db.DB. One of these
// nodes is the writer, and the others send it their writes. If it closes, dies or freezes,
// another takes over within about two seconds. Calls wait that out, and each write is applied
// once. Reads on any node see every write that has been acknowledged on any other.
//
// Nodes find one another through the database's manifest, and talk over TLS with keys that
// they list there. So they need no configuration, and only a process that may write to the
// store can write through a node.
package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/node"
)

// ErrNoNode is the db.ErrUnavailable of [Connect] to a database on which no node can be reached.
var ErrNoNode = node.ErrAlone

// Options configure a node. Give all nodes of a database the same db.Options. NoWAL is refused.
type Options struct {
	db.Options
	// Advertise is the host, or the host and port, at which the other nodes reach this one. The
	// default is the address that it listens on. If that names no host, it is the machine's first
	// address other than loopback.
	Advertise string
	// LocalReads lets a read be this stale, which saves it a question to the writer and lets it
	// go on during a failover. A node still sees its own writes, and transactions are never
	// stale. By default every read is linearizable.
	LocalReads time.Duration

	// Listener, if set, is used in place of the address to listen on. The node closes it.
	Listener net.Listener
	// Dial, if set, makes the connections to other nodes.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

// Open makes this process a node of the database at url, creating that if there is none. It
// listens for the other nodes at a TCP address such as ":7070", where port 0 picks a free one.
// The context bounds only the opening.
//
// If another node is the writer, this one follows it. Any other writer is fenced, as by db.Open.
func Open(ctx context.Context, url, listen string, o *Options) (*db.DB, error) {
	o = cmp.Or(o, &Options{})
	listener := o.Listener
	if listener == nil {
		var err error
		if listen == "" {
			return nil, fmt.Errorf("open: %w: a node needs an address to listen on, such as \":7070\"", db.ErrInvalid)
		} else if listener, err = new(net.ListenConfig).Listen(ctx, "tcp", listen); err != nil {
			return nil, fmt.Errorf("open: %w address for the other nodes: %w", db.ErrInvalid, err)
		}
	}
	d, err := join(ctx, url, listener, o)
	if err != nil {
		_ = listener.Close() // the node may have done so
	}
	return d, err
}

// Connect returns a handle that works through the nodes of the database at url, but does not
// listen and never becomes the writer. It suits a job or a tool. It fails with [ErrNoNode] if
// no node is the writer, and the handle ends once it has been unable to reach one for 10 seconds.
func Connect(ctx context.Context, url string, o *Options) (*db.DB, error) {
	guest := *cmp.Or(o, &Options{})
	guest.MustExist = true
	return join(ctx, url, nil, &guest)
}

func join(ctx context.Context, url string, listener net.Listener, o *Options) (*db.DB, error) {
	n, err := newNetwork(listener, o)
	if err != nil {
		return nil, fmt.Errorf("open: %w", err)
	}
	return db.Open(node.Joining(ctx, node.Terms{Network: n, LocalReads: o.LocalReads}), url, &o.Options)
}
