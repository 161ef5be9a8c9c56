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
type lagWatch chan watched

type watched struct {
	ticket   Ticket
	returned time.Duration
}

// watch never blocks. It drops the write if millions of others are not yet durable.
func (w lagWatch) watch(ticket Ticket, returned time.Duration) {
	select {
	case w <- watched{ticket, returned}:
	default:
	}
}

// run watches until ctx ends, and leaves out the writes that are not durable by then.
// It sleeps on a ticker, not on the channel, so that a client never pays to wake it.
func (w lagWatch) run(ctx context.Context, p *harness.Phase, target Lagging) error {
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
		for range len(w) {
			waiting = append(waiting, <-w)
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
