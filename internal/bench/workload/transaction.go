package workload

import (
	"context"
	"errors"
	"math/bits"
	"slices"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

const (
	hotRows          = 10_000
	txnGets, txnPuts = 5, 5
)

// transact runs one transaction. A conflict is counted, and not rerun.
func (c *client) transact(ctx context.Context) error {
	began := c.since
	if err := c.transactor.Begin(ctx); err != nil {
		return err
	}
	pending := make([]write, 0, txnPuts)
	for left := uint64(txnGets + txnPuts); left > 0; left-- {
		row := dataset.Uniform(&c.random, min(hotRows, c.job.config.Shape.Records))
		// Choosing in proportion to what is left makes every order equally likely.
		if draw, _ := bits.Mul64(c.random.Uint64(), left); draw < uint64(txnPuts-len(pending)) {
			version, _, err := c.write(ctx, row, false)
			if err != nil {
				return err
			}
			pending = append(pending, write{row, version})
		} else if err := c.getPending(ctx, row, pending); err != nil {
			return err
		}
	}

	switch ticket, err := c.transactor.Commit(ctx); {
	case errors.Is(err, ErrConflict):
		c.done(opConflict, 0)
	case err != nil:
		return err
	default:
		c.done(opCommit, txnPuts*int(c.job.config.Shape.RowSize()))
		for _, w := range pending {
			c.recent.note(w.row, w.version)
		}
		if c.writes%lagSampling < txnPuts {
			c.lag.watch(ticket, c.since)
		}
	}
	c.tallies[opTransaction].Add(c.since, c.since-began, 0)
	return nil
}

// getPending is a get in a transaction, which must see its own writes.
func (c *client) getPending(ctx context.Context, row dataset.Row, pending []write) error {
	version, err := c.read(ctx, row)
	if err != nil {
		return err
	}
	for _, w := range slices.Backward(pending) {
		if w.row != row {
			continue
		} else if w.version != version {
			return harness.Wrong("a transaction does not see its own write to row %d", row)
		}
		return nil
	}
	return c.check(row, version)
}
