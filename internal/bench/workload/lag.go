package workload

import (
	"context"
	"time"

	"github.com/slatekv/slatekv/internal/bench/harness"
)

// LagOp names the time from a write's return until it is durable. It is no call, and
// only one write in lagSampling is watched.
const LagOp = "durable"

const (
	lagSampling = 64
	lagPoll     = 2 * time.Millisecond
)

// A lagWatch times writes until they are durable. It polls, because waiting for a
// write would send it to the store sooner, and so change both the lag and the bill.
// A nil lagWatch watches nothing.
type lagWatch struct {
	writes chan watched
	cancel context.CancelFunc
	done   chan error
}

type watched struct {
	ticket   Ticket
	returned time.Duration
}

func watchLag(ctx context.Context, p *harness.Phase, target Target) *lagWatch {
	lagging, ok := target.(Lagging)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	w := &lagWatch{writes: make(chan watched, 1<<17), cancel: cancel, done: make(chan error, 1)}
	go func() { w.done <- w.run(ctx, p, lagging) }()
	return w
}

// watch never blocks. It drops the write if millions of others are not yet durable.
func (w *lagWatch) watch(ticket Ticket, returned time.Duration) {
	if w == nil {
		return
	}
	select {
	case w.writes <- watched{ticket, returned}:
	default:
	}
}

// run sleeps on a ticker, not on the channel, so that a client never pays to wake it.
func (w *lagWatch) run(ctx context.Context, p *harness.Phase, target Lagging) error {
	tally := p.Op(LagOp).Tally()
	defer tally.Flush()
	ticker := time.NewTicker(lagPoll)
	defer ticker.Stop()
	var waiting []watched
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		for range len(w.writes) {
			waiting = append(waiting, <-w.writes)
		}
		if len(waiting) == 0 {
			continue
		}
		durable, err := target.Durable()
		if err != nil {
			return err
		}
		for now := p.Now(); len(waiting) > 0 && waiting[0].ticket <= durable; waiting = waiting[1:] {
			tally.Add(now, now-waiting[0].returned, 0)
		}
	}
}

// stop ends the watch. Writes that are not yet durable are left out.
func (w *lagWatch) stop() error {
	if w == nil {
		return nil
	}
	w.cancel()
	return <-w.done
}
