package node

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
)

// A Network connects this process to other nodes.
type Network interface {
	// Self returns the process's own ID and address.
	Self() manifest.Node
	// Dial returns a link to a process that has proved to be that node.
	Dial(ctx context.Context, to manifest.Node) (Link, error)
	// Serve passes each link that arrives to accept, with the ID that its other end has proved,
	// and then closes it. It returns when ctx has ended and every accept has returned.
	Serve(ctx context.Context, accept func(context.Context, Link, manifest.NodeID))
}

// A Link carries messages in order, in both directions.
type Link interface {
	// Send queues m, which must not change afterwards. After an error it has not been sent.
	Send(ctx context.Context, m *Message) error
	// Receive is for one goroutine. It fails with os.ErrDeadlineExceeded after [Silence].
	Receive() (*Message, error)
	// Close ends both, and may be called more than once.
	Close()
}

// A Message has one of its parts. Nodes of different releases match the fields by name.
type Message struct {
	// From the node that dialled. The first is a Hello or a Poll.
	Hello   *Hello
	Poll    *Poll
	Pulse   *Pulse
	Request *Request

	// From the other.
	Welcome *Welcome
	Vote    Vote
	Beat    *Beat
	Reply   *Reply

	// Data is the operations of a Request, or the slot of a Beat.
	Data []byte
}

// A Hello asks the writer of an epoch to be followed, from a slot on.
type Hello struct {
	Epoch layout.Epoch
	From  layout.Position
}

// A Welcome says that nothing which the node sent over earlier links can commit after Last.
type Welcome struct{ Last kv.Seq }

// A Poll asks whether a node hears from the writer of an epoch.
type Poll struct{ Epoch layout.Epoch }

// A Vote answers a Poll.
type Vote uint8

// The votes.
const (
	Unsure Vote = iota + 1
	Hears
	Misses
)

// A Beat is the writer's news, and shows that it is alive.
type Beat struct {
	Durable kv.Seq
	Version layout.Version // of the manifest
	Slot    string         // the name of the next slot, if that comes along
	Skipped bool           // some slots are only in the store by now
	Stuck   bool           // the writer cannot use the store
}

// A Pulse is a follower's news, and shows that it is alive.
type Pulse struct {
	Lag       time.Duration
	Cancelled []Call
	Ended     []Job
}

type (
	// A Call numbers the requests of one link.
	Call uint64
	// A Job numbers the writes of one node. One may take many requests, and lands at most once.
	Job uint64
)

func originOf(id manifest.NodeID, job Job) (o batch.Origin) {
	copy(o[:8], id[:])
	binary.LittleEndian.PutUint64(o[8:], uint64(job))
	return o
}

// A Kind says what a request is for. The numbers are sent.
type Kind uint8

// The kinds of request.
const (
	Ask     Kind = iota + 1 // how far the writer is
	Hurry                   // make Seq durable soon, unless no batch that is not durable writes to Key
	Commit                  // a batch, or the Proposal of a transaction
	Rows                    // the next puts of an ingest
	Publish                 // that ingest
	Flush
	Compact
	Restore
)

// A Request is a call for the writer to carry out.
type Request struct {
	Call Call
	Kind Kind
	Job  Job
	Seq  kv.Seq
	Key  []byte

	ops          batch.Ops // which travel as the message's Data
	Conditions   batch.Ops
	Merges, Show bool
	Proposal     *write.Proposal
	Again        bool // a conflict will be followed by another try; or, of Rows, these are not the first

	Compaction  *Compaction
	Restoration *Restoration
}

// A Compaction says what to compact, as db.CompactOptions do.
type Compaction struct {
	Full bool
	Keys *kv.Range
}

// A Restoration says which keys to take back to which moment.
type Restoration struct {
	At   replica.Moment
	Keys kv.Range
}

// A Reply is the outcome of a request.
type Reply struct {
	Call Call
	// Seq is the batch that it wrote. If there is none, the outcome holds once Read is durable.
	Seq, Read kv.Seq
	Fault     *Fault

	// These answer an Ask.
	Durable, Shown, Last kv.Seq
	Now                  kv.Time
}
