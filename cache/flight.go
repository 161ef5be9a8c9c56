package cache

import (
	"context"
	"slices"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/caching/diskcache"
)

// A request is one read from the store, shared by the readers whose bytes lie within it.
// The reader that made it copies the reply to each of the others.
type request struct {
	*flight.Attempt
	span    diskcache.Span
	sharers []*sharer // under the Object's lock
}

// A sharer is where one waiting reader wants its bytes. dst is nil once it has given up.
type sharer struct {
	dst []byte
	off int64
}

// fetch fills dst from the store, or reports that the read should start again.
func (o *Object) fetch(ctx context.Context, w *flight.Waiter, dst []byte, off int64, mode Mode) (again bool, err error) {
	want := spanOf(off, len(dst))
	o.mu.Lock()
	for _, r := range o.requests {
		if r.span.Start <= want.Start && want.End <= r.span.End {
			s := &sharer{dst, off}
			r.sharers = append(r.sharers, s)
			o.mu.Unlock()
			defer o.withdraw(s)
			return w.Wait(ctx, r.Attempt)
		}
	}
	r, filling := &request{Attempt: flight.Start(), span: want}, false
	if o.onDisk(off, len(dst)) {
		if o.file.Has(want) { // a request has finished since the caller looked
			o.mu.Unlock()
			return true, nil
		}
		if mode != NoFill {
			if wide, ok := o.file.Plan(want, mode == Metadata); ok && o.cache.fetchMemory.TryAcquire(wide.Len()) {
				defer o.cache.fetchMemory.Release(wide.Len())
				r.span, filling = wide, true
			}
		}
	}
	o.requests = append(o.requests, r)
	o.mu.Unlock()

	if filling {
		err = o.fill(ctx, r.span, func(data []byte) {
			copy(dst, data[off-r.span.Start:])
			o.finish(ctx, r, data, nil)
		})
	} else if err = o.store.ReadAt(ctx, o.name, dst, off); err == nil {
		o.finish(ctx, r, dst, nil)
	}
	if err != nil {
		o.finish(ctx, r, nil, err)
	}
	return false, err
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

// finish ends r, and gives its outcome to the readers that share it.
func (o *Object) finish(ctx context.Context, r *request, data []byte, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.Index(o.requests, r)
	o.requests = slices.Delete(o.requests, i, i+1)
	if err == nil {
		for _, s := range r.sharers {
			copy(s.dst, data[s.off-r.span.Start:])
		}
	}
	r.Finish(ctx, err)
}

// withdraw makes sure that nothing more is copied to s.
func (o *Object) withdraw(s *sharer) {
	o.mu.Lock()
	defer o.mu.Unlock()
	s.dst = nil
}
