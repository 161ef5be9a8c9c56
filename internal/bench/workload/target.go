package workload

import (
	"context"
	"errors"
)

// A Target is a database under test.
type Target interface {
	// Session returns the calls of one client.
	Session() Session
}

// A Session is used by one goroutine, so it may reuse buffers. No method keeps its
// arguments.
type Session interface {
	// Get appends the value of key to dst, and reports whether there is one.
	Get(ctx context.Context, dst, key []byte) (value []byte, found bool, err error)
	// Put writes a row that later reads see. With wait, it returns once that is durable.
	Put(ctx context.Context, key, value []byte, wait bool) (Ticket, error)
	// Scan lends visit the rows from start on, in order, until it returns false.
	Scan(ctx context.Context, start []byte, visit func(key, value []byte) bool) error
}

// A Ticket numbers a write for [Lagging]. Other targets return zero.
type Ticket uint64

// Lagging is a Target whose writes become durable some time after they return.
type Lagging interface {
	// Durable returns the ticket up to which all writes are durable. It is polled,
	// and must not hasten any write.
	Durable() (Ticket, error)
}

// A Transactor is a Session that has serializable transactions. Between Begin and
// Commit, Get and Put belong to the transaction.
type Transactor interface {
	Session
	Begin(ctx context.Context) error
	// Commit does not wait for durability. It may fail with [ErrConflict].
	Commit(ctx context.Context) (Ticket, error)
}

// ErrConflict is the refusal of a commit, after which the session goes on.
var ErrConflict = errors.New("conflict")
