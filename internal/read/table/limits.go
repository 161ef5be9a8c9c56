package table

import (
	"context"

	"github.com/slatekv/slatekv/internal/base/quota"
)

// Limits is one database's way to the memory that reading its tables takes.
type Limits struct {
	Misses Misses

	fetches, starts    *quota.Lane
	scans, compactions *quota.Pool
}

// NewLimits returns the limits of one more database.
func NewLimits(reads *quota.Reads, upkeep *quota.Upkeep) *Limits {
	return &Limits{fetches: reads.Fetches.Lane(), starts: reads.Starts.Lane(), scans: reads.Ahead, compactions: upkeep.Ahead}
}

// Ahead returns the pool from which an iterator with these options reads ahead.
func (l *Limits) Ahead(o *IterOptions) *quota.Pool {
	if o.Background {
		return l.compactions
	}
	return l.scans
}

// StartBatch waits until a search for this many keys may begin.
func (l *Limits) StartBatch(ctx context.Context, keys int) (quota.Turn, error) {
	const perKey = 16 << 10
	return l.starts.Enter(ctx, keys*perKey)
}

// A Start is one Seek of all the iterators of a scan. The first of them that needs
// the store waits for the scan's turn, so a scan of cached blocks never waits.
type Start struct {
	runs int // zero when there is no turn to wait for
	turn quota.Turn
}

// Begin precedes the seeks of iterators over this many runs.
func (s *Start) Begin(runs int) { s.runs = runs }

// End follows the first Next of each.
func (s *Start) End() {
	s.runs = 0
	s.turn.Leave()
}

func (s *Start) wait(ctx context.Context, l *Limits) (err error) {
	if s == nil || s.runs == 0 {
		return nil
	}
	s.turn, err = l.starts.Enter(ctx, s.runs*minChunk)
	s.runs = 0
	return err
}
