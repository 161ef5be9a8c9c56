package node

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

// A trust paces the reads of the manifest that unknown callers cause.
type trust struct {
	looking flight.Group
	looks   atomic.Uint64
	last    time.Time // when the latest began; guarded by looking
}

// trusts reports whether the manifest lists a node.
func (n *Node) trusts(ctx context.Context, id manifest.NodeID) bool {
	listed := func() bool { return n.Conn.Manifest.Latest().Group.Node(id) != nil }
	t := &n.trust
	before := t.looks.Load()
	// The look that is under way may have begun before the node was listed.
	done := func() bool { return listed() || t.looks.Load() > before+1 }
	_ = t.looking.Do(ctx, flight.Waiter{}, done, func(ctx context.Context) error { // if it fails, the caller dials again
		defer t.looks.Add(1)
		if err := kv.Sleep(ctx, beat-time.Since(t.last), nil); err != nil {
			return err
		}
		t.last = time.Now()
		_, err := n.Conn.Manifest.Read(ctx)
		return err
	})
	return listed()
}

// accept serves a link that another node has dialled.
func (n *Node) accept(ctx context.Context, link Link, from manifest.NodeID) {
	if !n.trusts(ctx, from) {
		return
	}
	first, err := link.Receive()
	switch {
	case err != nil:
	case first.Poll != nil:
		if link.Send(ctx, &Message{Vote: n.vote(first.Poll.Epoch)}) == nil {
			_, _ = link.Receive() // which ends when the other has the vote, and hangs up
		}
	case first.Hello != nil:
		if t := n.awaitTenure(ctx, link); t != nil && t.Writer.Epoch() == first.Hello.Epoch {
			s := &session{tenure: t, link: link, from: from, calls: map[Call]context.CancelFunc{}, done: make(chan struct{})}
			s.run(ctx, first.Hello.From)
		}
	}
}

// awaitTenure keeps a follower company while this node is taking over.
func (n *Node) awaitTenure(ctx context.Context, link Link) *tenure {
	for changed := n.changed.Next(); n.standing.Load(); changed = n.changed.Next() {
		if link.Send(ctx, &Message{}) != nil || kv.Sleep(ctx, beat, changed) != nil {
			return nil
		}
	}
	return n.tenure.Load()
}

// A session is the writer's end of a follower's link.
type session struct {
	tenure *tenure
	link   Link
	from   manifest.NodeID
	desk   *desk
	end    context.CancelFunc
	done   chan struct{} // closed when none of its requests can commit any more

	working sync.WaitGroup
	mu      sync.Mutex
	calls   map[Call]context.CancelFunc
}

func (s *session) run(ctx context.Context, from layout.Position) {
	t := s.tenure
	ctx, s.end = t.Writer.Bind(ctx)
	defer s.end()
	defer context.AfterFunc(ctx, s.link.Close)()
	defer close(s.done)
	var earlier *session
	t.roster.with(s.from, func(m *member) { earlier, m.session, m.heard = m.session, s, time.Now() })
	defer t.roster.with(s.from, func(m *member) {
		if m.session == s {
			m.session = nil
		}
	})
	if earlier != nil {
		earlier.end()
		<-earlier.done
	}
	last := t.Writer.Last()
	t.Writer.Hurry(last)
	if s.link.Send(ctx, &Message{Welcome: &Welcome{Last: last}}) != nil {
		return
	}
	s.desk = newDesk(t, s.from)
	s.working.Go(func() {
		defer s.end()
		s.stream(ctx, from)
	})
	s.receive(ctx)
	s.end()
	s.working.Wait()
	s.desk.close()
}

// stream sends each slot as it becomes durable, and a beat whenever there is none.
func (s *session) stream(ctx context.Context, at layout.Position) {
	t, n := s.tenure, s.tenure.node
	if start := (layout.Position{Epoch: t.Writer.Epoch()}); at.Before(start) {
		at = start // the follower finds the rest of earlier streams in the store
	}
	timer := time.NewTimer(beat)
	defer timer.Stop()
	for sent := kv.Seq(0); ; {
		raised, edited := n.Tree.Durable.Next(), n.Conn.Manifest.Changed()
		m := &Message{Beat: &Beat{Durable: n.Tree.Durable.Load(), Version: n.Conn.Manifest.Latest().Version, Stuck: t.stuck.Load()}}
		slot, end := n.Hub.Find(at, sent)
		if slot != nil && slot.Last() <= m.Beat.Durable {
			m.Beat.Slot, m.Data = slot.Stored()
			at, sent = slot.Next().Position, slot.Last()
		} else if slot == nil && end.Beyond(at, sent) {
			m.Beat.Skipped, at, sent = true, end.At, end.Last
		}
		if t.Writer.Err() != nil || s.link.Send(ctx, m) != nil {
			return
		}
		if m.Data != nil && end.Beyond(at, sent) {
			continue
		}
		timer.Reset(beat)
		select {
		case <-raised:
		case <-edited:
		case <-timer.C:
		case <-ctx.Done():
			return
		}
	}
}

func (s *session) receive(ctx context.Context) {
	for {
		m, err := s.link.Receive()
		switch {
		case err != nil:
			return
		case m.Pulse != nil:
			s.heed(m.Pulse)
		case m.Request != nil:
			m.Request.ops = m.Data
			s.start(ctx, m.Request)
		}
	}
}

func (s *session) heed(p *Pulse) {
	s.tenure.roster.with(s.from, func(m *member) { m.heard, m.lag = time.Now(), p.Lag })
	for _, call := range p.Cancelled {
		s.cancel(call)
	}
	for _, job := range p.Ended {
		s.working.Go(func() { s.desk.end(job) })
	}
}

func (s *session) cancel(call Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.calls[call]; cancel != nil {
		cancel()
		delete(s.calls, call)
	}
}

// start carries out a request on a goroutine of its own, since any may have to wait.
func (s *session) start(ctx context.Context, r *Request) {
	ctx, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	s.calls[r.Call] = cancel
	s.mu.Unlock()
	s.working.Go(func() {
		defer s.cancel(r.Call)
		var reply Reply
		err := vet(r)
		if err == nil {
			reply, err = s.desk.call(ctx, r)
		}
		reply.Call, reply.Fault = r.Call, faultOf(err)
		if ctx.Err() == nil {
			_ = s.link.Send(ctx, &Message{Reply: &reply}) // if it is not sent, the link has broken or nobody waits
		}
	})
}

// vet keeps a faulty node from putting into the WAL what nobody could read back.
func vet(r *Request) error {
	incomplete := r.Kind == Compact && r.Compaction == nil || r.Kind == Restore && r.Restoration == nil
	if separated, err := r.ops.Verify(); separated || err != nil || incomplete {
		return fmt.Errorf("%w: the request is malformed", kv.ErrInvalid)
	}
	return nil
}
