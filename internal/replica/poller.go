package replica

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Poller runs a follower in the background. Calls of Sync that arrive together
// share one round of requests.
type Poller struct {
	follower *Follower
	interval time.Duration
	requests chan chan<- error
	stop     context.CancelFunc
	stopped  chan struct{}
}

// Poll has f catch up at every interval until Stop. A failure that waiting will
// not mend ends the tree's life.
func Poll(f *Follower, interval time.Duration) *Poller {
	p := &Poller{follower: f, interval: interval, requests: make(chan chan<- error), stopped: make(chan struct{})}
	ctx, stop := context.WithCancel(f.tree.Life)
	p.stop = stop
	go p.run(ctx)
	return p
}

func (p *Poller) run(ctx context.Context) {
	defer close(p.stopped)
	tree := p.follower.tree
	ticker := time.NewTicker(p.interval)
	defer ticker.Stop()
	for {
		var waiting []chan<- error
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		case reply := <-p.requests:
			waiting = append(waiting, reply)
		}
		waiting = p.gather(waiting)
		err := p.follower.Sync(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			p.follower.conn.Monitor.Report("follow the writer", err)
			if !errors.Is(err, kv.ErrUnavailable) {
				tree.Fail(err)
			}
			waiting = p.gather(waiting) // those who came meanwhile need not fail all over again
		}
		for _, reply := range waiting {
			reply <- err
		}
	}
}

func (p *Poller) gather(waiting []chan<- error) []chan<- error {
	for {
		select {
		case reply := <-p.requests:
			waiting = append(waiting, reply)
		default:
			return waiting
		}
	}
}

// Sync returns once the tree shows every write that was durable before the call.
func (p *Poller) Sync(ctx context.Context) error {
	reply := make(chan error, 1)
	for requests := p.requests; ; {
		select {
		case requests <- reply:
			requests = nil
		case err := <-reply:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-p.stopped:
			if err := p.follower.tree.Err(); err != nil {
				return err
			}
			return kv.ErrClosed
		}
	}
}

// Wait returns once the tree shows the batch numbered seq, or that it is lost.
// It polls sooner than the interval, since the batch is probably on its way.
func (p *Poller) Wait(ctx context.Context, seq kv.Seq) error {
	tree := p.follower.tree
	for pause := time.Duration(0); tree.Durable.Load() < seq && seq != kv.Unnumbered; pause = min(2*pause+20*time.Millisecond, p.interval) {
		if err := kv.Sleep(ctx, pause, tree.Durable.Next()); err != nil {
			return err
		}
		if err := p.Sync(ctx); err != nil {
			return err
		}
		if err := tree.State().Fate(seq); err != nil {
			return err
		}
	}
	return tree.State().Fate(seq)
}

// Stop ends the polling, after which the follower may be used directly.
func (p *Poller) Stop() {
	p.stop()
	<-p.stopped
}
