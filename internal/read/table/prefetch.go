package table

import (
	"context"
	"slices"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/sst"
)

const (
	// firstFetch is enough for a short scan.
	firstFetch     = 48 << 10
	firstBulkFetch = 1 << 20

	minChunk, maxChunk = 128 << 10, 2 << 20
	// fillWindow is the widest window that still fills the disk tier.
	fillWindow = 512 << 10
)

// A window is how far ahead of the scan requests reach, if memory allows.
var windows = [...]struct{ first, growth, widest int }{
	Adaptive: {128 << 10, 4, 8 << 20},
	Bulk:     {4 << 20, 2, 16 << 20},
	Whole:    {sst.MaxSize, 1, sst.MaxSize},
}

// A request is a chunk on its way from the store, in a buffer from offheap.
type request struct {
	chunk
	done chan struct{}
	err  error
}

func (r *request) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// A prefetcher brings a stream's bytes from the store: first enough for a short scan,
// and then a window of parallel requests that widens each time the scan has to wait
// for one. So a table that a scan of many runs drains slowly holds little memory.
//
// Blocks are copied out of the requests. Nothing else points into them, so the pool
// can take them back from a prefetcher that has been paused for long.
type prefetcher struct {
	s      *stream
	lease  *quota.Lease
	ctx    context.Context // of the requests
	cancel context.CancelFunc
	window int

	requested sst.Span   // what requests covers, unless they were revoked
	requests  []*request // each adjoins the one before; not to be used while paused
}

func newPrefetcher(s *stream) *prefetcher {
	p := &prefetcher{s: s, window: windows[s.opts.Pace].first}
	p.ctx, p.cancel = context.WithCancel(s.ctx)
	p.lease = s.pool().Lease(p.revoke)
	return p
}

func (p *prefetcher) pause() { p.lease.Unpin() }

// resume ends a pause, and reports whether the requests lead to span.
func (p *prefetcher) resume(span sst.Span) bool {
	p.lease.Pin()
	return len(p.requests) > 0 && p.expects(span)
}

// expects reports whether span starts within the bytes that have been requested.
func (p *prefetcher) expects(span sst.Span) bool {
	if p.s.opts.Reverse {
		return p.requested.Offset < span.End && span.End <= p.requested.End
	}
	return p.requested.Offset <= span.Offset && span.Offset < p.requested.End
}

// has reports whether next would return span at once.
func (p *prefetcher) has(span sst.Span) bool {
	return p.requests[0].Covers(span) && p.requests[0].finished()
}

// beyond returns the part of span that lies past edge, in the direction of travel.
func (p *prefetcher) beyond(span, edge sst.Span) sst.Span {
	if p.s.opts.Reverse {
		return sst.Span{Offset: span.Offset, End: max(span.Offset, min(span.End, edge.Offset))}
	}
	return sst.Span{Offset: min(span.End, max(span.Offset, edge.End)), End: span.End}
}

func (p *prefetcher) mode() cache.Mode { return dataMode(p.s.opts.NoFill || p.window > fillWindow) }

// enter waits for the stream's turn to fetch n bytes that it cannot do without.
func (p *prefetcher) enter(ctx context.Context, n int) (quota.Turn, error) {
	if p.s.opts.Background {
		return quota.Turn{}, nil // compactions are limited by number
	}
	return p.s.r.env.Limits.fetches.Enter(ctx, n)
}

// first reads span into the stream's buffer, and keeps some of the bytes after it.
func (p *prefetcher) first(ctx context.Context, span sst.Span) error {
	s, size := p.s, min(max(p.s.likely, firstFetch), mostAtFirst)
	turn, err := p.enter(ctx, span.Len())
	if err != nil {
		return err
	}
	defer turn.Leave()
	if s.opts.Pace != Adaptive {
		size = firstBulkFetch
	}
	req := p.reserve(span, size, 2*span.Len())
	if req == nil {
		p.requested = p.beyond(span, span)
	} else {
		p.requests, p.requested = append(p.requests, req), req.Span
	}
	if !s.short() {
		p.fill()
	}
	if req == nil {
		return s.r.object.Read(ctx, s.buffer(span.Len()), span.Offset, p.mode())
	}
	err = s.r.object.Read(ctx, req.buf, req.Offset, p.mode())
	close(req.done)
	if err == nil {
		copy(s.buffer(span.Len()), span.Cut(req.buf, req.Offset))
	}
	return err
}

// reserve returns a request for span and what follows it, size bytes in all, or for as
// few as least if memory is short. It returns nil if it can add nothing to span.
func (p *prefetcher) reserve(span sst.Span, size, least int) *request {
	for {
		wide := p.s.reach(span, size)
		if wide == span {
			return nil
		}
		if p.lease.Take(offheap.Size(wide.Len())) {
			return &request{chunk: chunk{wide, offheap.Alloc(wide.Len())}, done: make(chan struct{})}
		}
		size /= 2
		if size < least {
			return nil
		}
	}
}

// fill starts requests until the window is full or memory runs short.
func (p *prefetcher) fill() {
	size := min(max(p.window/4, minChunk), maxChunk)
	count := p.window / size
	if len(p.requests) > 0 && p.requests[0].finished() {
		count++ // the scan is within the first
	}
	for len(p.requests) < count {
		// Only a scan that is about to run dry settles for a small request.
		least := size
		if len(p.requests) < 2 {
			least = firstFetch / 2
		}
		req := p.reserve(p.beyond(p.requested, p.requested), size, least)
		if req == nil {
			return
		}
		p.requests = append(p.requests, req)
		p.requested = sst.Span{Offset: min(p.requested.Offset, req.Offset), End: max(p.requested.End, req.End)}
		go func(from *cache.Object, mode cache.Mode) {
			defer close(req.done)
			req.err = from.Read(p.ctx, req.buf, req.Offset, mode)
		}(p.s.r.object, p.mode())
	}
}

// next moves along the requests until it has copied span to the stream's buffer.
func (p *prefetcher) next(ctx context.Context, span sst.Span) error {
	dst, missing := p.s.buffer(span.Len()), span
	for len(p.requests) > 0 {
		req := p.requests[0]
		if err := p.await(ctx, req); err != nil {
			return err
		}
		if part := (sst.Span{Offset: max(missing.Offset, req.Offset), End: min(missing.End, req.End)}); part.Len() > 0 {
			copy(part.Cut(dst, span.Offset), part.Cut(req.buf, req.Offset))
		}
		missing = p.beyond(missing, req.Span)
		if missing.Len() == 0 {
			return nil
		}
		p.free(req)
		p.requests, p.requested = slices.Delete(p.requests, 0, 1), p.beyond(p.requested, req.Span)
		p.fill()
	}
	// There is no memory for another request, so the rest is read in place.
	turn, err := p.enter(ctx, missing.Len())
	if err != nil {
		return err
	}
	defer turn.Leave()
	p.requested = p.beyond(span, span)
	return p.s.r.object.Read(ctx, missing.Cut(dst, span.Offset), missing.Offset, p.mode())
}

// await returns the outcome of req, and widens the window if that takes a wait.
func (p *prefetcher) await(ctx context.Context, req *request) error {
	if req.finished() {
		return req.err
	}
	w := windows[p.s.opts.Pace]
	p.window = min(max(w.growth*p.window, p.s.likely), w.widest)
	p.fill()
	select {
	case <-req.done:
		return req.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *prefetcher) free(req *request) {
	offheap.Free(req.buf)
	p.lease.Return(offheap.Size(req.Len()))
}

// discard waits for the requests and frees them.
func (p *prefetcher) discard() {
	for _, req := range p.requests {
		<-req.done
		p.free(req)
	}
	p.requests = nil
}

// revoke is the pool's call, during a pause, for its memory.
func (p *prefetcher) revoke() {
	if !slices.ContainsFunc(p.requests, func(r *request) bool { return !r.finished() }) {
		p.discard()
	}
}

// close cancels the requests and waits for them.
func (p *prefetcher) close() {
	p.lease.Pin()
	p.cancel()
	p.discard()
	p.lease.Close()
}
