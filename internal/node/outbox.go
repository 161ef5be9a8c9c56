package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/replica"
)

// maxResent is how many numbers of writes that were sent again are remembered.
const maxResent = 1 << 20

// A sent is a write on its way.
type sent struct {
	request *Request
	seq     kv.Seq // its number, once that is known
	told    kv.Seq // the number that its caller was given, if that did not wait

	// These are for a write whose reply never came.
	after   kv.Seq // if it landed, then after this batch
	unpin   func() // lets GC have the WAL that would show it
	err     error  // why that could not be found out
	decided chan struct{}
}

// An outbox holds the writes for which a failover leaves something to do.
//
// A write whose link broke is a doubt. It carried its origin into the WAL, so the log says
// whether it landed. A write whose caller did not wait is kept until it is durable. If it is
// lost it is sent again, in order and before any later one.
type outbox struct {
	lastShown kv.Watermark

	mu      sync.Mutex
	calls   int // that may write
	sending int // those of them that are using a route
	doubts  map[Job]*sent
	shown   []*sent // oldest first
	resent  []kv.Seq
	horizon kv.Seq // the highest number that resent has forgotten
	failure error  // of a write that could not be sent again
}

func (o *outbox) count(counter *int, delta int, changed *kv.Signal) {
	o.mu.Lock()
	defer o.mu.Unlock()
	*counter += delta
	if *counter == 0 {
		changed.Notify()
	}
}

func (o *outbox) idle(counter *int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return *counter == 0
}

func (o *outbox) takeFailure() (err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	err, o.failure = o.failure, nil
	return err
}

// resends reports whether a lost write was this node's to send again, if it knows.
func (o *outbox) resends(seq kv.Seq) (resent, known bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	resent = slices.Contains(o.resent, seq) || slices.ContainsFunc(o.shown, func(s *sent) bool { return s.told == seq })
	return resent, seq > o.horizon
}

// send makes a write's request, if r is still open, and files whatever is left to do.
func (n *Node) send(ctx context.Context, r *route, s *sent) (Reply, error) {
	o := &n.outbox
	o.mu.Lock()
	if n.route.Load() != r {
		o.mu.Unlock()
		return Reply{}, errNotServed
	}
	o.sending++
	o.mu.Unlock()

	reply, err := n.call(ctx, r, s)

	o.mu.Lock()
	defer o.mu.Unlock()
	if reply.Seq != 0 && s.request.Show {
		s.told = reply.Seq
		o.shown = append(o.shown, s)
		n.trim()
	}
	o.sending--
	if n.route.Load() != r {
		n.changed.Notify()
	}
	return reply, err
}

// call makes a write's request. After errBroken the write is a doubt.
func (n *Node) call(ctx context.Context, r *route, s *sent) (Reply, error) {
	s.unpin = func() {}
	if r.tenure == nil {
		s.after = n.Tree.Durable.Load()
		s.unpin = n.Pins.HoldWAL(s.after)
	}
	reply, err := r.call(ctx, s.request)
	s.seq = reply.Seq
	if s.request.Show {
		n.outbox.lastShown.Raise(s.seq)
	}
	if !errors.Is(err, errBroken) {
		s.unpin()
		return reply, err
	}
	n.outbox.mu.Lock()
	defer n.outbox.mu.Unlock()
	s.decided = make(chan struct{})
	n.outbox.doubts[s.request.Job] = s
	return reply, err
}

// trim forgets the writes that are durable. Without a route, some that seem so may be lost.
// The caller holds the outbox's lock.
func (n *Node) trim() {
	o, agreed := &n.outbox, n.agreed.Load()
	for n.route.Load() != nil && len(o.shown) > 0 && o.shown[0].seq <= agreed {
		o.shown[0], o.shown = nil, o.shown[1:]
	}
}

// unsettled reports whether a write that nobody waited for may not be durable.
func (n *Node) unsettled() bool {
	n.outbox.mu.Lock()
	defer n.outbox.mu.Unlock()
	n.trim()
	return len(n.outbox.shown) > 0
}

// verdict waits to learn whether a doubt is durable. If it is not, the error is errNotServed.
func (n *Node) verdict(ctx context.Context, s *sent) (kv.Seq, error) {
	err := n.wait(ctx, s.decided)
	if !n.dismiss(s, 0, err) {
		err = s.err
	}
	if err != nil {
		return 0, fmt.Errorf("%w: %w", errAbandoned, err)
	} else if s.seq == 0 {
		return 0, errNotServed
	}
	return s.seq, nil
}

// dismiss ends a doubt, and reports whether it still was one.
func (n *Node) dismiss(s *sent, seq kv.Seq, err error) bool {
	o := &n.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.doubts[s.request.Job] != s {
		return false
	}
	delete(o.doubts, s.request.Job)
	s.seq, s.err = seq, err
	s.unpin()
	close(s.decided)
	return true
}

// settle ends every doubt, and sends the lost writes again over r, which is not open yet.
func (n *Node) settle(ctx context.Context, r *route, last kv.Seq) error {
	o := &n.outbox
	if err := n.until(ctx, func() bool { return o.idle(&o.sending) }); err != nil {
		return err
	}
	o.mu.Lock()
	doubts, shown := slices.Collect(maps.Values(o.doubts)), slices.Clone(o.shown)
	o.mu.Unlock()
	if len(doubts)+len(shown) == 0 {
		return nil
	}
	if err := n.await(ctx, last); err != nil {
		return err
	}
	if err := n.decide(ctx, doubts, last); err != nil {
		return err
	}
	for _, s := range shown {
		if err := n.resend(ctx, r, s); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) decide(ctx context.Context, doubts []*sent, last kv.Seq) error {
	after, wanted := last, map[batch.Origin]*sent{}
	for _, s := range doubts {
		after, wanted[originOf(n.self.ID, s.request.Job)] = min(after, s.after), s
	}
	found := func(origin batch.Origin, seq kv.Seq) {
		if s := wanted[origin]; s != nil {
			n.dismiss(s, seq, nil)
		}
	}
	var err error
	for after < last && err == nil {
		after, err = n.search(ctx, after, last, found)
	}
	if err != nil && !errors.Is(err, kv.ErrExpired) {
		return err
	}
	for _, s := range doubts {
		n.dismiss(s, 0, err)
	}
	return nil
}

// search tells found of the batches after one, and returns how far it came. It stops at last,
// or just after writes that bypassed the WAL.
func (n *Node) search(ctx context.Context, after, last kv.Seq, found func(batch.Origin, kv.Seq)) (kv.Seq, error) {
	feed, err := replica.OpenFeed(ctx, n.Conn, n.Tree, n.Hub, n.Pins, after)
	if err != nil {
		return after, err
	}
	defer feed.Close()
	for after < last {
		b, err := feed.Next(ctx)
		if bypass, ok := errors.AsType[*replica.BypassError](err); ok {
			if skip := n.Conn.Manifest.Latest().Skip(bypass.Last); skip != nil {
				found(skip.Origin, skip.Last)
				return bypass.Last, nil
			}
		}
		if err != nil {
			return after, err
		}
		found(b.Origin, b.Seq)
		after = b.Seq
	}
	return after, nil
}

// resend sends a write that nobody waited for again, if it did not land.
func (n *Node) resend(ctx context.Context, r *route, s *sent) error {
	err := s.err
	if err == nil && s.seq != 0 {
		err = n.Tree.State().Fate(s.seq)
	}
	if errors.Is(err, kv.ErrLost) || err == nil && s.seq == 0 {
		n.outbox.noteResent(s)
		_, err = n.call(ctx, r, s)
		if rerouted(err) || err != nil && ctx.Err() != nil {
			return err
		}
	}
	if err != nil {
		err = fmt.Errorf("write %d may be %w, since it could not be sent to the new writer: %w", s.told, kv.ErrLost, err)
		n.outbox.giveUp(s, err)
		n.Conn.Monitor.Report("keep a write that was not waited for", err)
	}
	return nil
}

func (o *outbox) noteResent(s *sent) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if s.seq == s.told {
		o.resent = append(o.resent, s.told)
	}
	if len(o.resent) > maxResent {
		o.horizon, o.resent = max(o.horizon, o.resent[0]), o.resent[1:]
	}
}

func (o *outbox) giveUp(s *sent, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failure = err
	o.shown = slices.DeleteFunc(o.shown, func(each *sent) bool { return each == s })
	o.resent = slices.DeleteFunc(o.resent, func(seq kv.Seq) bool { return seq == s.told })
}
