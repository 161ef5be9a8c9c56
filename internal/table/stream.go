package table

import (
	"context"
	"errors"
	"slices"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/offheap"
	"github.com/slatekv/slatekv/sst"
)

const (
	// shortScan is the run of bytes up to which a scan is taken to be short: it
	// reads nothing ahead, and its blocks may enter the RAM tier.
	shortScan = 24 << 10
	// firstFetch is enough for a short scan.
	firstFetch = 48 << 10
	// maxLocalRead stays within a processor's own cache.
	maxLocalRead = 128 << 10

	firstBulkFetch     = 1 << 20
	minChunk, maxChunk = 128 << 10, 2 << 20
	// fillWindow is the widest window that still fills the disk tier.
	fillWindow = 512 << 10
)

// A window is how far ahead of the scan requests reach.
var windows = [...]struct{ first, growth, widest int }{
	Adaptive: {128 << 10, 4, 8 << 20},
	Bulk:     {4 << 20, 2, 16 << 20},
	Whole:    {sst.MaxSize, 1, sst.MaxSize},
}

// errCold stops a seek that may not wait, when it finds that it has to.
var errCold = errors.New("not at hand")

// A chunk is some of a table's bytes.
type chunk struct {
	sst.Span
	buf []byte // from offheap
}

// resize prepares c for n bytes, and leaves it holding none.
func (c *chunk) resize(n int) []byte {
	if c.Span = (sst.Span{}); cap(c.buf) < n {
		offheap.Free(c.buf)
		c.buf = offheap.Alloc(roomy(n))
	}
	c.buf = c.buf[:n]
	return c.buf
}

// release keeps the buffer only if it is the collector's to free.
func (c *chunk) release() {
	if c.Span = (sst.Span{}); cap(c.buf) >= offheap.Min {
		offheap.Free(c.buf)
		c.buf = nil
	}
}

// A request is a chunk on its way from the store.
type request struct {
	chunk
	done chan struct{}
	err  error
}

// A stream gives an iterator the bytes of its blocks, in its direction.
//
// Bytes that are at hand are read when needed, in pieces that grow with the run.
// The rest come from the store: first enough for a short scan, and then a window
// of parallel requests that widens each time the scan has to wait for one. So a
// table that a merge drains slowly holds little memory.
type stream struct {
	r     *Reader
	m     *meta
	ctx   context.Context // the iterator's; bounds the requests
	opts  IterOptions     // with its own copy of the range
	limit sst.Span        // no byte outside it is wanted

	current chunk
	remote  bool  // current came from the store
	joined  chunk // a block that straddled two chunks
	run     int   // bytes given out since the last jump

	window int
	ahead  []*request // each adjoins the one before, and the first adjoins current
	flight context.Context
	cancel context.CancelFunc
}

// read returns the bytes of span, valid until the next call. If they are not at
// hand and it may not wait, it returns errCold.
func (s *stream) read(ctx context.Context, span sst.Span, wait bool) ([]byte, error) {
	from := &s.current
	if !from.Covers(span) {
		var err error
		switch {
		case !s.expects(span):
			err = s.readNow(ctx, span, wait)
		case wait:
			from, err = s.await(ctx, span)
		default:
			err = errCold
		}
		if err != nil {
			return nil, err
		}
	}
	if s.run += span.Len(); s.remote && !s.short() {
		s.readAhead()
	}
	return span.Cut(from.buf, from.Offset), nil
}

func (s *stream) short() bool { return s.opts.Pace == Adaptive && s.run <= shortScan }

// reach returns the n bytes that start where span does, in the direction of
// travel. It may return fewer, but always all of span.
func (s *stream) reach(span sst.Span, n int) sst.Span {
	if s.opts.Reverse {
		return sst.Span{Offset: min(span.Offset, max(span.End-int64(n), s.limit.Offset)), End: span.End}
	}
	return sst.Span{Offset: span.Offset, End: max(span.End, min(span.Offset+int64(n), s.limit.End))}
}

// frontier returns the empty span at the far end of what has been requested.
func (s *stream) frontier() sst.Span {
	last := s.current.Span
	if n := len(s.ahead); n > 0 {
		last = s.ahead[n-1].Span
	}
	if s.opts.Reverse {
		return sst.Span{Offset: last.Offset, End: last.Offset}
	}
	return sst.Span{Offset: last.End, End: last.End}
}

// expects reports whether span starts within the bytes that have been requested.
func (s *stream) expects(span sst.Span) bool {
	if len(s.ahead) == 0 {
		return false
	}
	if s.opts.Reverse {
		return s.frontier().Offset < span.End && span.End <= s.current.End
	}
	return s.current.Offset <= span.Offset && span.Offset < s.frontier().End
}

// readNow abandons any read-ahead and makes current hold span.
func (s *stream) readNow(ctx context.Context, span sst.Span, wait bool) error {
	s.stop()
	local, remote := s.localSize(span), firstFetch
	if s.window = windows[s.opts.Pace].first; s.opts.Pace != Adaptive {
		local, remote = maxLocalRead, firstBulkFetch
	}
	if wide := s.reach(span, local); s.readLocal(wide) || wide != span && s.readLocal(span) {
		return nil
	}
	if !wait {
		return errCold
	}
	span = s.reach(span, remote)
	s.current.resize(span.Len())
	if s.current.Span, s.remote = span, true; !s.short() {
		s.readAhead()
	}
	err := s.r.object.Read(ctx, s.current.buf, span.Offset, s.mode())
	if err != nil {
		s.stop()
		s.current.Span = sst.Span{}
	}
	return s.r.explain(err)
}

// localSize returns how much to read at once from a local file. The call costs
// several times as much as one block's bytes, so the first takes two blocks if a
// short scan is likely to need both.
func (s *stream) localSize(span sst.Span) int {
	const fewRows = 16
	n := s.run
	if in := &s.r.info; span.Len() < 2*sst.DefaultBlockSize && in.Rows*int64(span.Len()) < fewRows*in.MetaOffset {
		n += 2*span.Len() + span.Len()/8
	}
	return min(n, maxLocalRead)
}

func (s *stream) readLocal(span sst.Span) bool {
	if !s.r.tryRead(s.m, s.current.resize(span.Len()), span.Offset) {
		return false
	}
	s.current.Span, s.remote = span, false
	return true
}

func (s *stream) mode() cache.Mode { return dataMode(s.opts.NoFill || s.window > fillWindow) }

// readAhead starts requests until the window is full.
func (s *stream) readAhead() {
	for size := min(max(s.window/4, minChunk), maxChunk); len(s.ahead) < s.window/size; {
		span := s.reach(s.frontier(), size)
		if span.Len() == 0 {
			return
		}
		if s.flight == nil {
			s.flight, s.cancel = context.WithCancel(s.ctx)
		}
		req := &request{chunk: chunk{span, offheap.Alloc(span.Len())}, done: make(chan struct{})}
		s.ahead = append(s.ahead, req)
		go func(ctx context.Context, from *cache.Object, mode cache.Mode) {
			defer close(req.done)
			req.err = from.Read(ctx, req.buf, span.Offset, mode)
		}(s.flight, s.r.object, s.mode())
	}
}

// await moves along the requests until it has all of span, and returns the chunk
// that holds it.
func (s *stream) await(ctx context.Context, span sst.Span) (*chunk, error) {
	s.joined.resize(span.Len())
	for missing := span.Len(); !s.current.Covers(span); {
		part := sst.Span{Offset: max(span.Offset, s.current.Offset), End: min(span.End, s.current.End)}
		if part.Len() > 0 {
			missing -= copy(part.Cut(s.joined.buf, span.Offset), part.Cut(s.current.buf, s.current.Offset))
		}
		if missing == 0 {
			s.joined.Span = span
			return &s.joined, nil
		}
		if err := s.advance(ctx); err != nil {
			s.stop()
			return nil, s.r.explain(err)
		}
	}
	return &s.current, nil
}

// advance makes the first request current.
func (s *stream) advance(ctx context.Context) error {
	s.readAhead()
	req := s.ahead[0]
	select {
	case <-req.done:
	default:
		s.widen()
		select {
		case <-req.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if req.err != nil {
		return req.err
	}
	offheap.Free(s.current.buf)
	s.current, s.ahead = req.chunk, slices.Delete(s.ahead, 0, 1)
	return nil
}

func (s *stream) widen() {
	w := windows[s.opts.Pace]
	s.window = min(w.growth*s.window, w.widest)
	s.readAhead()
}

// stop cancels the requests and waits for them.
func (s *stream) stop() {
	if s.flight == nil {
		return
	}
	s.cancel()
	for _, req := range s.ahead {
		<-req.done
		offheap.Free(req.buf)
	}
	s.ahead, s.flight, s.cancel = nil, nil, nil
}

// close leaves nothing in s but small buffers for its next use.
func (s *stream) close() {
	s.stop()
	s.current.release()
	s.joined.release()
	s.r, s.m, s.ctx, s.remote = nil, nil, nil, false
}
