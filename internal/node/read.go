package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
)

// A level says which batches a read must see.
type level uint8

const (
	durable level = iota // those that are durable
	shown                // also those whose callers did not wait
	applied              // all that have a number
)

// A need is what a read must see.
type need struct {
	level
	key []byte // if not nil, only the writes to this key matter
	// latest, for a transaction, asks for the last batch, durable or not, if the writer is here.
	latest bool
}

func (l level) of(a *Reply) kv.Seq { return [...]kv.Seq{a.Durable, a.Shown, a.Last}[l] }

// Snapshot returns a hold on the present, for a read of key, or of any keys if that is nil. The
// caller releases it.
//
// It shows only what is durable, since a failover could undo anything else. So it waits for
// the writes that nobody else has waited for, unless they leave the key alone.
func (n *Node) Snapshot(ctx context.Context, key []byte, durableOnly bool) (read.Snapshot, error) {
	if err := n.Tree.Freshness.Await(ctx); err != nil {
		return read.Snapshot{}, err
	}
	// A follower's own writes are not in its tree until they are durable.
	if n.LocalReads > 0 && (durableOnly || kv.Seq(n.outbox.unconfirmed.Load()) <= n.Tree.Shown()) {
		return n.Tree.Snapshot(durableOnly)
	}
	if durableOnly {
		return n.snapshot(ctx, need{level: durable})
	}
	return n.snapshot(ctx, need{level: shown, key: key})
}

// snapshot returns a linearizable one.
func (n *Node) snapshot(ctx context.Context, want need) (snap read.Snapshot, err error) {
	if r := n.route.Load(); r != nil && r.tenure != nil {
		if snap, err = r.tenure.snapshot(ctx, want); !rerouted(err) {
			return snap, err
		}
	}
	brief, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err = n.repeat(brief, false, func(r *route) (err error) {
		if r.tenure != nil {
			snap, err = r.tenure.snapshot(brief, want)
		} else {
			snap, err = n.remoteSnapshot(brief, r, want)
		}
		return err
	})
	if err != nil && brief.Err() != nil && ctx.Err() == nil {
		err = errNoWriter
	}
	return snap, err
}

func (n *Node) remoteSnapshot(ctx context.Context, r *route, want need) (read.Snapshot, error) {
	if err := n.catchUp(ctx, r, want); err != nil {
		return read.Snapshot{}, err
	}
	snap, err := n.Tree.Snapshot(true)
	if err != nil || snap.Seq <= n.agreed.Load() {
		return snap, err
	}
	if err := n.await(ctx, snap.Seq); err != nil {
		snap.Release()
		return read.Snapshot{}, err
	}
	return snap, nil
}

// catchUp returns once the node shows all that the writer had, at some time during the call.
func (n *Node) catchUp(ctx context.Context, r *route, want need) error {
	a, err := n.ask(ctx, r)
	switch {
	case err != nil:
		return err
	case want.of(a) > a.Durable:
		return n.reach(ctx, r, want.of(a), want.key)
	case want.of(a) > n.agreed.Load():
		return n.await(ctx, want.of(a))
	}
	return nil
}

// refresh is the check of a tree that may be stale, or may not know the time.
func (n *Node) refresh(ctx context.Context) error {
	for {
		began, r, t := time.Now(), n.route.Load(), n.tenure.Load()
		if t != nil {
			if err := t.Writer.Confirm(ctx); t.Writer.Err() == nil {
				return err
			}
			if err := n.until(ctx, func() bool { return n.tenure.Load() != t }); err != nil {
				return err
			}
			continue
		}
		if r != nil && r.tenure == nil && !n.Conn.Clock.Doubtful(began) {
			brief, cancel := context.WithTimeout(ctx, 2*Silence)
			err := n.catchUp(brief, r, need{level: durable})
			cancel()
			if err == nil {
				n.Tree.Freshness.Confirm(began)
				return nil
			}
		}
		if err := n.sync(ctx); !errors.Is(err, errNotServed) {
			return err
		}
	}
}

// Confirm reads the manifest, and so moves on from a view whose tables have gone.
func (n *Node) Confirm(ctx context.Context) error {
	if t := n.tenure.Load(); t != nil {
		return t.Writer.Confirm(ctx)
	}
	return n.sync(ctx)
}

// Sync returns once every earlier write, through any node, is durable and shown here.
func (n *Node) Sync(ctx context.Context) error { return n.syncAll(ctx, false) }

func (n *Node) syncAll(ctx context.Context, closer bool) error {
	losses := n.outbox.losses.Load()
	return n.repeat(ctx, closer, func(r *route) error {
		if err := n.outbox.forgone(losses); err != nil {
			return err
		}
		return n.catchUp(ctx, r, need{level: applied})
	})
}

// Last returns the writer's last batch.
func (n *Node) Last(ctx context.Context) (last kv.Seq, err error) {
	err = n.repeat(ctx, false, func(r *route) error {
		a, err := n.ask(ctx, r)
		if err == nil {
			last = a.Last
		}
		return err
	})
	return last, err
}

// WaitDurable returns nil once the write numbered seq is durable and shown here.
func (n *Node) WaitDurable(ctx context.Context, seq kv.Seq) error {
	if seq > n.agreed.Load() && seq != kv.Unnumbered {
		err := n.repeat(ctx, false, func(r *route) error {
			a, err := n.ask(ctx, r)
			if err != nil || n.Tree.State().Fate(seq) != nil {
				return err
			} else if seq > a.Last {
				return fmt.Errorf("%w: no write has the number %d", kv.ErrInvalid, seq)
			}
			return n.reach(ctx, r, seq, nil)
		})
		if err != nil {
			return err
		}
	}
	return n.Tree.State().Fate(seq)
}
