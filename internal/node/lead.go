package node

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
)

// An Office is a running writer, with its upkeep.
type Office struct {
	Writer  *write.Writer
	Compact func(context.Context, Compaction) error
	// Stop makes every write durable if it can, and gives up the role.
	Stop func(ctx context.Context, flush bool) error
}

// A tenure is one spell as the writer.
type tenure struct {
	*Office
	node    *Node
	desk    *desk // for the node's own calls
	leaving atomic.Bool
	stuck   atomic.Bool // it cannot use the store, so another node may do better
	workers sync.WaitGroup

	proved  atomic.Int64 // the node's age when the last request that proved the role began
	proving flight.Group
	renew   chan struct{}

	roster roster
}

// lead takes over from the writer of an epoch, and serves until it is replaced in turn. If
// ctx ends first, the node is left in office for Close.
func (n *Node) lead(ctx context.Context, replaces layout.Epoch) error {
	t, err := n.stand(ctx, replaces)
	_, outranked := errors.AsType[*write.GenerationError](err)
	refused := outranked && n.opening()
	if errors.Is(err, write.ErrOutrun) || errors.Is(err, kv.ErrFenced) && !refused {
		return nil
	} else if err != nil {
		return err
	}
	w := t.Writer
	n.Conn.Monitor.Logger.Info("this node is now the writer", "epoch", w.Epoch())
	t.workers.Go(t.agree)
	t.workers.Go(t.renewAhead)
	t.workers.Go(t.supervise)
	t.workers.Go(t.diagnose)
	if err = n.open(ctx, &route{path: t.desk, tenure: t}, w.Last()); err == nil {
		err = n.wait(ctx, w.Life.Done())
	}
	if ctx.Err() != nil {
		return nil
	}
	n.deposed++
	_ = n.resign(ctx, t, false) // the outbox and the callers see to what was not durable
	return err
}

func (n *Node) stand(ctx context.Context, replaces layout.Epoch) (*tenure, error) {
	if err := n.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer n.turn.Release(1)
	defer n.changed.Notify()
	n.standing.Store(true)
	defer n.standing.Store(false)
	office, err := n.Lead(ctx, &write.Candidate{Node: n.self, Replaces: replaces, ReadLease: readLease}, n.opening())
	n.stale = !errors.Is(err, write.ErrOutrun)
	if err != nil {
		n.Pins.Become(pin.Reader)
		return nil, err
	}
	t := &tenure{Office: office, node: n, renew: make(chan struct{}, 1)}
	t.desk, t.roster.members = newDesk(t, manifest.NodeID{}), map[manifest.NodeID]*member{}
	t.proved.Store(int64(n.age() - 2*readLease))
	n.tenure.Store(t)
	return t, nil
}

// resign ends a tenure. The followers' links last until the role is free.
func (n *Node) resign(ctx context.Context, t *tenure, flush bool) error {
	t.leaving.Store(true)
	n.setRoute(nil)
	t.desk.close()
	err := t.Stop(ctx, flush)
	t.workers.Wait()
	n.agreed.Raise(n.Tree.Durable.Load())
	n.Pins.Become(pin.Reader)
	n.tenure.Store(nil)
	n.changed.Notify()
	return err
}

func (t *tenure) serving() bool { return !t.leaving.Load() && t.Writer.Err() == nil }

// agree keeps the node's mark up with the writer's.
func (t *tenure) agree() {
	for n := t.node; ; {
		raised := n.Tree.Durable.Next()
		n.agreed.Raise(n.Tree.Durable.Load())
		n.agreed.Notify()
		n.confirm()
		select {
		case <-raised:
		case <-t.Writer.Life.Done():
			return
		}
	}
}

// hold returns nil if no successor can have done anything by the time of the call.
func (t *tenure) hold(ctx context.Context) error {
	arrived := t.node.age()
	since := arrived - time.Duration(t.proved.Load())
	if since >= readLease {
		return t.prove(ctx, arrived-readLease)
	}
	if since > readLease/2 {
		kv.Poke(t.renew)
	}
	return nil
}

// prove returns once a request that began after the given age has shown the role to be held.
func (t *tenure) prove(ctx context.Context, after time.Duration) error {
	proved := func() bool { return time.Duration(t.proved.Load()) > after }
	return t.proving.Do(ctx, flight.Waiter{}, proved, func(ctx context.Context) error {
		began := t.node.age()
		err := t.Writer.Confirm(ctx)
		if err == nil {
			t.proved.Store(int64(began))
		}
		return err
	})
}

// renewAhead keeps the lease from running out while reads keep coming.
func (t *tenure) renewAhead() {
	for life := t.Writer.Life; ; {
		select {
		case <-t.renew:
			_ = t.prove(life, t.node.age()-readLease/2) // a read that needs the lease reports any failure
		case <-life.Done():
			return
		}
	}
}

// snapshot returns a linearizable one, for a caller that has checked the tree's freshness.
func (t *tenure) snapshot(ctx context.Context, want need) (snap read.Snapshot, err error) {
	err = t.hold(ctx)
	if err == nil && want.level == shown && !want.latest {
		err = t.awaitDurable(ctx, t.hurry(t.node.Tree.Shown(), want.key))
	}
	if err == nil && want.latest {
		snap, err = t.Writer.Snapshot(ctx)
	} else if err == nil {
		snap, err = t.node.Tree.Snapshot(true)
	}
	if t.serving() {
		return snap, err
	} else if err == nil {
		snap.Release()
	}
	return read.Snapshot{}, errNotServed
}

// awaitDurable waits for as long as a read may.
func (t *tenure) awaitDurable(ctx context.Context, seq kv.Seq) error {
	if seq <= t.node.Tree.Durable.Load() {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := t.Writer.AwaitDurable(brief, seq)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf("%w: a NoWait write that the read must show has not become durable in %v", kv.ErrUnavailable, patience)
	}
	return err
}

// hurry returns the batch that must be durable for a read of key, or of any keys if that is nil,
// to see all up to seq. It sends that batch on its way.
func (t *tenure) hurry(seq kv.Seq, key []byte) kv.Seq {
	tree := t.node.Tree
	if durable := tree.Durable.Load(); seq <= durable || key != nil && !tree.Wrote(key, durable) {
		return min(seq, durable)
	}
	t.Writer.Hurry(seq)
	return seq
}

// answer says how far the writer is.
func (t *tenure) answer(ctx context.Context) (Reply, error) {
	n := t.node
	if n.Conn.Clock.Doubtful(time.Now()) { // the machine may have slept through its lease
		if err := t.Writer.Confirm(ctx); err != nil {
			return Reply{}, err
		}
	}
	err := t.hold(ctx)
	reply := Reply{Durable: n.Tree.Durable.Load(), Shown: n.Tree.Shown(), Last: t.Writer.Last(), Now: n.Conn.Clock.Now()}
	if !t.serving() {
		return Reply{}, errNotServed
	}
	return reply, err
}
