package workload

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

const (
	auditGetters  = 64
	auditScanners = 4
	stretchBytes  = 8 << 20
)

// Coverage says what an audit read.
type Coverage struct {
	Scanned, Rows     int64 // the rows that scans read, of all that there are
	Rechecked, Recent int64 // the lately written rows that gets read, of those remembered
}

func (c Coverage) String() string {
	text := fmt.Sprintf("scanned %s of %s rows", humanize.Comma(c.Scanned), humanize.Comma(c.Rows))
	if c.Recent > 0 {
		text += fmt.Sprintf("; read back %s of the %s last written", humanize.Comma(c.Rechecked), humanize.Comma(c.Recent))
	}
	return text
}

// Audit checks the job's database after it has been reopened as target. It gets the
// rows that the clients wrote last, and then scans stretches of rows in random order.
// Each part starts no more reads after half the budget, but always makes some.
func (j *Job) Audit(ctx context.Context, target Target, budget time.Duration) (Coverage, error) {
	a := auditor{job: j, target: target, writers: map[dataset.Row][]*client{}}
	for _, c := range j.clients {
		for _, w := range c.recent {
			if w.version != dataset.Loaded {
				a.writers[w.row] = append(a.writers[w.row], c)
			}
		}
	}
	coverage := Coverage{Rows: j.Rows(), Recent: int64(len(a.writers))}
	var err error
	if coverage.Rechecked, err = a.recheck(ctx, budget/2); err == nil {
		coverage.Scanned, err = a.scan(ctx, budget/2)
	}
	return coverage, err
}

type auditor struct {
	job     *Job
	target  Target
	writers map[dataset.Row][]*client // who remembers writing each row
}

func (a *auditor) check(row dataset.Row, v dataset.Version) error {
	for _, c := range a.writers[row] {
		if err := c.check(row, v); err != nil {
			return err
		}
	}
	if id := authorOf(v); int(id) >= len(a.job.clients) || v > id.version(a.job.clients[id].writes) {
		return harness.Wrong("row %d has version %#x, which this run never wrote", row, v)
	}
	return nil
}

func (a *auditor) recheck(ctx context.Context, budget time.Duration) (int64, error) {
	rows := slices.Collect(maps.Keys(a.writers))
	return a.share(ctx, len(rows), auditGetters, budget, func(ctx context.Context, s *scanner, i int) (int64, error) {
		version, err := fetch(ctx, s.session, s.codec, nil, rows[i])
		if err != nil {
			return 0, err
		}
		return 1, a.check(rows[i], version)
	})
}

func (a *auditor) scan(ctx context.Context, budget time.Duration) (int64, error) {
	rows, length := a.job.Rows(), max(1, stretchBytes/a.job.config.Shape.RowSize())
	// The last stretch goes first: it holds an ingest's latest rows, and proves that none follows.
	last := int(max(0, rows-1) / length)
	order := append([]int{last}, rand.Perm(last)...)
	return a.share(ctx, len(order), auditScanners, budget, func(ctx context.Context, s *scanner, i int) (int64, error) {
		first := int64(order[i]) * length
		end := min(first+length, rows)
		return end - first, s.scan(ctx, dataset.Row(first), dataset.Row(end), end == rows)
	})
}

// share hands n tasks to workers until the budget is spent, and sums the rows read.
func (a *auditor) share(ctx context.Context, n, workers int, budget time.Duration, task func(context.Context, *scanner, int) (int64, error)) (int64, error) {
	var next, total atomic.Int64
	deadline := time.Now().Add(budget)
	g, ctx := errgroup.WithContext(ctx)
	for range workers {
		var s scanner
		s.init(a.target.Session(), a.job.config.Shape.Codec(), a.check)
		g.Go(func() error {
			for {
				i := int(next.Add(1) - 1)
				if i >= n || i >= workers && time.Now().After(deadline) {
					return nil
				}
				rows, err := task(ctx, &s, i)
				if err != nil {
					return err
				}
				total.Add(rows)
			}
		})
	}
	err := g.Wait()
	return total.Load(), err
}
