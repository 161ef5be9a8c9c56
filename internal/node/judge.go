package node

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
)

// judge returns errDead once this node should replace a writer that it cannot reach, or
// errReplaced. Meanwhile it follows the WAL in the store.
//
// If most nodes miss the writer, that settles it. Otherwise this may be the node that is cut
// off, so it challenges the writer to answer through the store. So does a node that has just
// been replaced itself, and it waits twice as long each time, so there is no duel.
func (n *Node) judge(ctx context.Context, writer manifest.Role) error {
	var answered time.Time
	for pause, first := beat, true; ; pause, first = min(2*pause, Silence), false {
		state := n.Conn.Manifest.Latest()
		if state.Writer.Epoch != writer.Epoch {
			return errReplaced
		}
		if n.mayLead(state) && n.suspects(state) {
			vote := n.canvass(ctx, state)
			if vote == Misses && n.deposed == 0 && n.suspects(state) {
				return errDead
			}
			// A peer that is unsure is about to miss the writer too, and then takes over.
			ripe := !first || len(n.peers(state)) == 0
			if vote != Hears && ripe && (answered.IsZero() || time.Since(answered) > patience) {
				if err := n.challenge(ctx, writer); err != nil {
					return err
				}
				answered = time.Now()
			}
		}
		if err := kv.Sleep(ctx, pause, n.Conn.Manifest.Changed()); err != nil {
			return err
		}
		if err := n.sync(ctx); err != nil {
			return err
		}
		if err := n.enlist(ctx); err != nil {
			return err
		}
		if n.guest() && writer.Node == (manifest.NodeID{}) && time.Since(n.unlinked) > patience {
			return ErrAlone
		}
	}
}

func (n *Node) suspects(state *manifest.State) bool {
	return state.Group.Node(state.Writer.Node) == nil || n.missing.Load() == uint64(state.Writer.Epoch)
}

// vote says whether this node hears from the writer of an epoch.
func (n *Node) vote(epoch layout.Epoch) Vote {
	switch {
	case n.hearing.Load() >= uint64(epoch) || n.standing.Load() || n.tenure.Load() != nil && n.tenure.Load().Writer.Epoch() >= epoch:
		return Hears
	case n.missing.Load() == uint64(epoch):
		return Misses
	}
	return Unsure
}

// canvass polls the peers. It returns Hears if any does, and Misses if a majority does.
func (n *Node) canvass(ctx context.Context, state *manifest.State) Vote {
	writer := state.Group.Node(state.Writer.Node)
	if writer == nil {
		return Unsure
	} else if writer.Address == n.self.Address {
		return Misses // this process has its port
	}
	brief, cancel := context.WithTimeout(ctx, Silence/2)
	defer cancel()
	var mu sync.Mutex
	var polls sync.WaitGroup
	votes := map[Vote]int{Misses: 1, Unsure: 1} // this node, and the writer
	for _, peer := range n.peers(state) {
		polls.Go(func() {
			vote, err := n.poll(brief, peer, state.Writer.Epoch)
			mu.Lock()
			defer mu.Unlock()
			// One that refuses the connection has gone, and is no part of the whole.
			if err == nil || brief.Err() != nil || errors.Is(err, os.ErrDeadlineExceeded) {
				votes[cmp.Or(vote, Unsure)]++
			}
		})
	}
	polls.Wait()
	switch {
	case votes[Hears] > 0:
		return Hears
	case votes[Misses] > votes[Unsure]:
		return Misses
	}
	return Unsure
}

func (n *Node) poll(ctx context.Context, peer manifest.Node, epoch layout.Epoch) (Vote, error) {
	link, err := n.Network.Dial(ctx, peer)
	if err != nil {
		return 0, err
	}
	defer link.Close()
	defer context.AfterFunc(ctx, link.Close)()
	if err := link.Send(ctx, &Message{Poll: &Poll{Epoch: epoch}}); err != nil {
		return 0, err
	}
	m, err := link.Receive()
	if err != nil {
		return 0, err
	}
	return m.Vote, nil
}

// challenge asks the writer, through the manifest, whether it is alive. It returns nil if so.
func (n *Node) challenge(ctx context.Context, writer manifest.Role) error {
	began := time.Now()
	state, err := n.edit(ctx, func(state *manifest.State) error {
		if role := &state.Writer; role.Epoch == writer.Epoch && role.Asked == role.Answered {
			role.Asked++
			return nil
		}
		return manifest.ErrUnchanged
	})
	if err != nil {
		return err
	}
	asked, deadline := state.Writer.Asked, time.Now().Add(n.allowance(writer, began))
	for late := false; ; {
		switch {
		case state.Writer.Epoch != writer.Epoch:
			return errReplaced
		case state.Writer.Answered >= asked:
			return nil
		case late:
			return errDead
		}
		if p, err := pin.Read(ctx, n.Conn.Store, state.ID, state.Writer.Pin); err != nil {
			return err
		} else if p == nil || p.Lapsed {
			return errDead
		}
		if err := kv.Sleep(ctx, min(beat, time.Until(deadline)), nil); err != nil {
			return err
		}
		late = !time.Now().Before(deadline)
		if state, err = n.Conn.Manifest.Read(ctx); err != nil {
			return err
		}
	}
}

// allowance returns how long a live writer may need to answer a challenge that has just been
// committed. A node that has lately lost a link is watching for one. Any other has to poll.
func (n *Node) allowance(writer manifest.Role, began time.Time) time.Duration {
	allowance := Silence + min(4*time.Since(began), patience) + 3*n.Conn.Store.Traits().RewriteGap
	if heard := n.heard.Load(); writer.Node == (manifest.NodeID{}) {
		allowance += 3 * writer.Poll
	} else if heard == nil || heard.epoch != writer.Epoch || began.Sub(heard.at) > patience/2 {
		allowance += writer.Poll
	}
	return allowance << min(n.deposed, 4)
}
