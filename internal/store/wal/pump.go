package wal

import (
	"context"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Pump starts the uploads of a queue as they fall due.
type Pump struct{ wake chan struct{} }

// An Upload stores one object. It fails only for good.
type Upload func(context.Context) error

// NewPump returns a pump that is not running.
func NewPump() Pump { return Pump{make(chan struct{}, 1)} }

// Poke says that an upload may have fallen due.
func (p Pump) Poke() { kv.Poke(p.wake) }

// Run goes on until ctx ends or an upload fails, and then waits for the others. Take returns
// the next upload if it is due, or else how long to wait.
func (p Pump) Run(ctx context.Context, take func() (Upload, time.Duration)) error {
	ctx, stop := context.WithCancelCause(ctx)
	var uploads sync.WaitGroup
	defer uploads.Wait()
	defer stop(nil)
	for ctx.Err() == nil {
		if upload, wait := take(); upload == nil {
			_ = kv.Sleep(ctx, wait, p.wake)
		} else {
			uploads.Go(func() {
				if err := upload(ctx); err != nil {
					stop(err)
				}
			})
		}
	}
	return context.Cause(ctx)
}
