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
	requests chan request
	stop     context.CancelFunc
	stopped  chan struct{}
}

// shareFailure is how long a call must have waited for a failing round to take its error. One
// that came later gets a round of its own, since the store may have just come back.
const shareFailure = 5 * time.Second

// A request is one call of Sync.
type request struct {
	reply   chan<- error
	arrived time.Time
}

// Poll has f catch up at every interval until Stop. A failure that waiting will
// not mend ends the tree's life.
func Poll(f *Follower, interval time.Duration) *Poller {
	p := &Poller{follower: f, interval: interval, requests: make(chan request), stopped: make(chan struct{})}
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
	for waiting := []request(nil); ; {
		if len(waiting) == 0 {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			case r := <-p.requests:
				waiting = append(waiting, r)
			}
		}
		served := p.gather(waiting)
		err := p.follower.Sync(ctx)
		if ctx.Err() != nil {
			return
		}
		waiting = nil
		if err != nil {
			p.follower.conn.Monitor.Report("follow the writer", err)
			if !errors.Is(err, kv.ErrUnavailable) {
				tree.Fail(err)
			}
			waiting = p.gather(nil)
		}
		for len(waiting) > 0 && time.Since(waiting[0].arrived) >= shareFailure {
			served, waiting = append(served, waiting[0]), waiting[1:]
		}
		for _, r := range served {
			r.reply <- err
		}
	}
}

func (p *Poller) gather(waiting []request) []request {
	for {
		select {
		case r := <-p.requests:
			waiting = append(waiting, r)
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
		case requests <- request{reply, time.Now()}:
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
