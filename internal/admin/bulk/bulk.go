// Package bulk runs tasks that each hold a whole table in memory.
package bulk

import (
	"context"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/manifest"
)

const parallel = 32

// Options bound the work, and say who hears of it.
type Options struct {
	Memory   int64                   // for the tables in hand; a larger one is handled alone
	Progress func(done, total int64) // in bytes, from one goroutine at a time; may be nil
}

// Each calls task for every table, many at once, and stops at the first error.
func (o Options) Each(ctx context.Context, tables []*manifest.TableMeta, task func(context.Context, *manifest.TableMeta) error) error {
	turn := semaphore.NewWeighted(1) // not a mutex, since Progress may block
	var done, total int64
	advance := func(bytes int64) {
		_ = turn.Acquire(context.WithoutCancel(ctx), 1)
		defer turn.Release(1)
		done += bytes
		if o.Progress != nil {
			o.Progress(done, total)
		}
	}
	for _, t := range tables {
		total += t.Size
	}
	advance(0)

	room := semaphore.NewWeighted(o.Memory)
	group, working := errgroup.WithContext(ctx)
	for _, t := range tables {
		weight := min(max(t.Size, o.Memory/parallel, 1), o.Memory)
		if room.Acquire(working, weight) != nil {
			break
		}
		group.Go(func() error {
			defer room.Release(weight)
			err := task(working, t)
			if err == nil {
				advance(t.Size)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(ctx)
}
