package cache

import (
	"context"
	"slices"

	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/caching/diskcache"
)

// A flight is one request to the store. The reader that started it makes the
// request, and copies the reply to the passengers, whose bytes lie within it. If
// that reader gives up, the passengers start again.
//
// Its fields are under the Object's lock, and fixed once it has landed.
type flight struct {
	span       diskcache.Span
	passengers []*passenger
	landed     chan struct{} // made for the first passenger
	err        error
	abandoned  bool
}

// A passenger's dst is nil once it has left.
type passenger struct {
	dst []byte
	off int64
}

// A pilot says whose request decided a fetch.
type pilot uint8

const (
	nobody pilot = iota // the read should start again
	itself
	another
)

// fetch fills dst from the store.
func (o *Object) fetch(ctx context.Context, dst []byte, off int64, mode Mode) (by pilot, err error) {
	want := spanOf(off, len(dst))
	o.mu.Lock()
	for _, f := range o.flights {
		if f.span.Start <= want.Start && want.End <= f.span.End {
			return o.rideAndUnlock(ctx, f, &passenger{dst, off})
		}
	}
	f, filling := &flight{span: want}, false
	if o.onDisk(off, len(dst)) {
		if o.file.Has(want) { // a flight has landed since the caller looked
			o.mu.Unlock()
			return nobody, nil
		}
		if mode != NoFill {
			if wide, ok := o.file.Plan(want, mode == Metadata); ok && o.cache.fetchMemory.TryAcquire(wide.Len()) {
				defer o.cache.fetchMemory.Release(wide.Len())
				f.span, filling = wide, true
			}
		}
	}
	o.flights = append(o.flights, f)
	o.mu.Unlock()

	if filling {
		err = o.fill(ctx, f.span, func(data []byte) {
			copy(dst, data[off-f.span.Start:])
			o.land(f, data, nil, false)
		})
	} else if err = o.store.ReadAt(ctx, o.name, dst, off); err == nil {
		o.land(f, dst, nil, false)
	}
	if err != nil {
		o.land(f, nil, err, ctx.Err() != nil)
	}
	return itself, err
}

// fill copies a span from the store to the disk tier, and then lends it to use.
func (o *Object) fill(ctx context.Context, s diskcache.Span, use func(data []byte)) error {
	data := offheap.Alloc(int(s.Len()))
	defer offheap.Free(data)
	if err := o.store.ReadAt(ctx, o.name, data, s.Start); err != nil {
		return err
	}
	o.file.Write(data, s.Start)
	use(data)
	return nil
}

func (o *Object) land(f *flight, data []byte, err error, abandoned bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.Index(o.flights, f)
	o.flights = slices.Delete(o.flights, i, i+1)
	f.err, f.abandoned = err, abandoned
	if err == nil {
		for _, p := range f.passengers {
			copy(p.dst, data[p.off-f.span.Start:])
		}
	}
	if f.landed != nil {
		close(f.landed)
	}
}

func (o *Object) rideAndUnlock(ctx context.Context, f *flight, p *passenger) (pilot, error) {
	if f.landed == nil {
		f.landed = make(chan struct{})
	}
	f.passengers = append(f.passengers, p)
	o.mu.Unlock()
	select {
	case <-f.landed:
		if f.abandoned {
			return nobody, nil
		}
		return another, f.err
	case <-ctx.Done():
		o.mu.Lock()
		defer o.mu.Unlock()
		p.dst = nil
		return another, ctx.Err()
	}
}
