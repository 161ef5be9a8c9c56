package wal

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// fruitlessYields is how often in a row a group gives way to other goroutines without gaining
// a waiter, before it goes out. With nothing else to run that takes some microseconds.
const fruitlessYields = 100

// longestGather ends the yielding on busy cores, where each yield may take a time slice.
const longestGather = time.Millisecond

// Send is like [Log.Hurry], but if the batch's record can be appended at once the caller
// does that itself, which saves waking one goroutine and being woken by it. Any trouble
// is left to [Log.Run].
//
// Nothing interrupts a sync, so a caller with a deadline never does.
func (l *Log) Send(ctx context.Context, seq kv.Seq) {
	_, timed := ctx.Deadline()
	p := l.want(seq, !timed)
	if p == nil {
		return
	}
	defer l.senders.Done()
	ctx, cancel := kv.Bind(ctx, l.life)
	defer cancel()
	err := l.close(p)
	if err == nil {
		err = p.awaitValues(ctx)
	}
	if err == nil {
		err = l.extend(ctx, p)
	}
	if err == nil {
		l.land(p)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !errors.Is(err, kv.ErrUnavailable) && !errors.Is(err, context.Canceled) && !errors.Is(err, context.DeadlineExceeded) {
		p.failure = err
	}
	l.sent--
	l.pump.Poke()
}

// gather ends the open record p. First it lets those who waited for the last one come back with
// their next batches. Otherwise the quickest would have a sync to itself, and the writers would
// stay split in two groups that wait for each other.
func (l *Log) gather(p *pending) {
	l.mu.Lock()
	defer l.mu.Unlock()
	expectsMore := func() bool { return p == l.open && p.waiters > 0 && p.waiters < l.crowd }
	for yields, began := 0, time.Now(); expectsMore() && yields < fruitlessYields && time.Since(began) < longestGather; yields++ {
		before := p.waiters
		l.mu.Unlock()
		runtime.Gosched()
		l.mu.Lock()
		if p.waiters > before {
			yields = 0
		}
	}
	l.shut(p)
	if p.continues {
		p.offset = l.stored
	}
}

// extend appends a record to its slot.
func (l *Log) extend(ctx context.Context, p *pending) error {
	err := l.Store.Append(ctx, l.Database.Slot(p.Position()), p.data, p.offset)
	if errors.Is(err, objstore.ErrCondition) || errors.Is(err, objstore.ErrNotExist) {
		return errReplaced
	} else if err != nil {
		return err
	}
	return l.checkUnsealed(ctx, p)
}

// checkUnsealed makes sure that no successor has read the slot before p was in it. The fence
// alone is not proof: a successor's store may be unable to append, or GC may have taken the
// slot before a repeated Put. But the seal comes before that reading, and is never deleted.
func (l *Log) checkUnsealed(ctx context.Context, p *pending) error {
	seal, err := l.Get(ctx, layout.Position{Epoch: p.Epoch, Slot: p.Slot + 1})
	if seal != nil {
		return errReplaced
	}
	return err
}
