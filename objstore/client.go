package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

// ClientOptions are the settings of a [Client]. All are optional.
type ClientOptions struct {
	// Limiter bounds the requests in flight. The default is 256 for this client.
	Limiter *Limiter
	// Meter counts the requests.
	Meter *Meter
	// Patience is how long a call keeps trying, besides the time that a large
	// body needs. The default is 10 seconds. A Get, Put or Delete of a name
	// that the store has locked tries nine times as long.
	Patience time.Duration
}

// A Client is a Store that adds retries, deadlines, hedging, limits and counting
// to another. Its errors name the operation and the object.
//
// Since a Put may be sent more than once, one that fails in any way may have been
// applied by an earlier attempt.
//
// Once a kind of request has worked, a refusal of it is retried like any fault.
// If it lasts, the error matches ErrUnavailable, and ErrDenied if that was the
// cause, but never ErrInvalid.
type Client struct {
	store    Store
	traits   Traits
	meter    *Meter
	patience time.Duration
	lanes    [opCount]lane
	up, down *window
	worked   opSet

	// These count the signs that the store is working, and the attempts that failed.
	progress, failures atomic.Uint64
	created            time.Time
	congestedUntil     atomic.Int64 // as a time since created

	gets, reads, puts hedger
	stragglers        *stragglers
}

// NewClient returns a Client of s. Closing it closes s.
func NewClient(s Store, o ClientOptions) *Client {
	c := &Client{
		store:      s,
		traits:     s.Traits(),
		meter:      cmp.Or(o.Meter, new(Meter)),
		patience:   cmp.Or(max(o.Patience, 0), 10*time.Second),
		lanes:      o.Limiter.lanes(),
		up:         newWindow(true),
		down:       newWindow(false),
		created:    time.Now(),
		stragglers: new(stragglers),
	}
	c.traits.Appends = CanAppend(s)
	c.stragglers.closing, c.stragglers.stop = context.WithCancel(context.Background())
	return c
}

type op int

const (
	opGet op = iota
	opRead
	opPut
	opDelete
	opList
	opCount
)

func (o op) String() string { return [...]string{"get", "read", "put", "delete", "list"}[o] }

// window returns the one that the bodies of o pass through, or nil if they are not objects.
func (c *Client) window(o op) *window {
	return [opCount]*window{opGet: c.down, opRead: c.down, opPut: c.up}[o]
}

// A request is one call of a Client, to be sent as often as it takes.
type request[T any] struct {
	op   op
	name string
	size int // the bytes to move, or as many as would take equally long
	// object is set if another process may be writing it. Ranges are read only from finished objects.
	object string
	urgent bool // it does not queue behind other bodies
	// send makes one attempt. If apart is set, it leaves the caller's buffer alone.
	send   func(ctx context.Context, apart bool) (T, error)
	hedger *hedger     // nil if the request never gets a hedge
	allow  func() bool // if set, it may forbid a hedge
}

// Get implements [Store].
func (c *Client) Get(ctx context.Context, name string, unless Version) (Object, error) {
	return call(ctx, c, request[Object]{op: opGet, name: name, object: name, hedger: &c.gets,
		send: func(ctx context.Context, _ bool) (Object, error) {
			defer c.meter.get.timer.Start().Stop()
			o, err := c.store.Get(ctx, name, unless)
			c.meter.get.add(len(o.Data))
			return o, err
		}})
}

// ReadAt implements [Store].
func (c *Client) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	if c.traits.Local {
		err := c.readOnce(ctx, name, dst, off)
		if err == nil {
			c.worked.add(opRead)
			return nil
		}
		if !retryable(err) && !refused(err) {
			return c.named(opRead, name, err)
		}
		c.meter.retries.Add(1)
	}
	return c.read(ctx, name, dst, off)
}

func (c *Client) readOnce(ctx context.Context, name string, dst []byte, off int64) error {
	defer c.meter.get.timer.Start().Stop()
	err := c.store.ReadAt(ctx, name, dst, off)
	if err != nil {
		dst = nil
	}
	c.meter.get.add(len(dst))
	return err
}

func (c *Client) read(ctx context.Context, name string, dst []byte, off int64) error {
	r := request[[]byte]{op: opRead, name: name, size: len(dst),
		send: func(ctx context.Context, apart bool) ([]byte, error) {
			if !apart {
				return nil, c.readOnce(ctx, name, dst, off)
			}
			own := make([]byte, len(dst))
			return own, c.readOnce(ctx, name, own, off)
		}}
	if len(dst) <= maxHedgedRead {
		r.hedger = &c.reads
	}
	own, err := call(ctx, c, r)
	copy(dst, own)
	return err
}

// Put implements [Store].
func (c *Client) Put(ctx context.Context, name string, data []byte, cond Condition) (Version, error) {
	return call(ctx, c, c.put(name, data, cond))
}

// PutHedged is a Put that is sent a second time if the first is slow for its
// size and allow, unless nil, agrees. It succeeds if either does. ErrCondition may
// mean that one of the two was applied and its reply is late.
//
// allow is never called after PutHedged has returned.
func (c *Client) PutHedged(ctx context.Context, name string, data []byte, cond Condition, allow func() bool) (Version, error) {
	r := c.put(name, data, cond)
	r.hedger, r.allow = &c.puts, allow
	return call(ctx, c, r)
}

func (c *Client) put(name string, data []byte, cond Condition) request[Version] {
	// A swap is how processes coordinate, so it must not wait behind bulk data.
	return request[Version]{op: opPut, name: name, object: name, urgent: cond.Match != "", size: len(data),
		send: func(ctx context.Context, _ bool) (Version, error) {
			timing := c.meter.put.timer.Start()
			version, err := c.store.Put(ctx, name, data, cond)
			if !errors.Is(err, transfer.ErrUnsent) {
				timing.Stop()
				c.meter.put.add(len(data))
			}
			return version, err
		}}
}

// Append implements [Appender]. It counts as a Put.
func (c *Client) Append(ctx context.Context, name string, data []byte, off int64) error {
	_, err := call(ctx, c, request[struct{}]{op: opPut, name: name, object: name, size: len(data),
		send: func(ctx context.Context, _ bool) (struct{}, error) {
			defer c.meter.put.timer.Start().Stop()
			c.meter.put.add(len(data))
			return struct{}{}, Append(ctx, c.store, name, data, off)
		}})
	return err
}

// Tail implements [Appender]. It counts as a Get.
func (c *Client) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	return call(ctx, c, request[[]byte]{op: opGet, name: name, object: name,
		send: func(ctx context.Context, _ bool) ([]byte, error) {
			defer c.meter.get.timer.Start().Stop()
			data, err := Tail(ctx, c.store, name, off)
			c.meter.get.add(len(data))
			return data, err
		}})
}

// singleDeletes is how many run at once, which leaves most places to other writes.
const singleDeletes = 16

// Delete removes any number of objects, a batch at a time. On a store without
// batches, each name is a request that is retried and counted by itself.
func (c *Client) Delete(ctx context.Context, names []string) error {
	size, atOnce := MaxDelete, 1
	if c.traits.DeletesSingly {
		size, atOnce = 1, singleDeletes
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for batch := range slices.Chunk(names, size) {
		group.Go(func() error { return c.deleteBatch(ctx, batch) })
	}
	return group.Wait()
}

func (c *Client) deleteBatch(ctx context.Context, batch []string) error {
	what := batch[0]
	if len(batch) > 1 {
		what = fmt.Sprintf("%s and %d more", what, len(batch)-1)
	}
	_, err := call(ctx, c, request[struct{}]{op: opDelete, name: what, object: batch[0], size: len(batch) << 11,
		send: func(ctx context.Context, _ bool) (struct{}, error) {
			defer c.meter.delete.timer.Start().Stop()
			c.meter.delete.add(0)
			return struct{}{}, c.store.Delete(ctx, batch)
		}})
	return err
}

// List implements [Store].
func (c *Client) List(ctx context.Context, prefix string, token PageToken) (Page, error) {
	return call(ctx, c, request[Page]{op: opList, name: cmp.Or(prefix, "objects"), size: 256 << 10,
		send: func(ctx context.Context, _ bool) (Page, error) {
			defer c.meter.list.timer.Start().Stop()
			c.meter.list.add(0)
			return c.store.List(ctx, prefix, token)
		}})
}

// ListAll yields the objects of every page, and ends at the first error.
func (c *Client) ListAll(ctx context.Context, prefix string) iter.Seq2[Attrs, error] {
	return func(yield func(Attrs, error) bool) {
		for token := PageToken(""); ; {
			page, err := c.List(ctx, prefix, token)
			if err != nil {
				yield(Attrs{}, err)
				return
			}
			for _, a := range page.Objects {
				if !yield(a, nil) {
					return
				}
			}
			if token = page.Next; token == "" {
				return
			}
		}
	}
}

// Occupy implements [Occupier].
func (c *Client) Occupy(name string) (release func(), err error) { return Occupy(c.store, name) }

// Vacant implements [Occupier].
func (c *Client) Vacant(name string) bool { return Vacant(c.store, name) }

// Room implements [Bounded].
func (c *Client) Room() (free int64, known bool) { return Room(c.store) }

// Traits implements [Store].
func (c *Client) Traits() Traits { return c.traits }

// Close ends the hedged reads that have outlived their calls, and closes the store.
func (c *Client) Close() error {
	c.stragglers.close()
	return c.store.Close()
}

func (c *Client) named(op op, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%v %s in %s: %w", op, name, c.traits.URL, err)
}
