package table

import (
	"context"
	"errors"
	"sync"

	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/sst"
)

const (
	// shortScan is the run of bytes up to which a scan is taken to be short: it
	// reads nothing ahead, and its blocks may enter the RAM tier.
	shortScan = 24 << 10
	// smallRead is the most that a stream reads from a local file without a wide buffer.
	smallRead = 9 << 10
	// maxLocalRead stays within a processor's own cache.
	maxLocalRead = 128 << 10
)

// errCold stops a seek that may not wait, when it finds that it has to.
var errCold = errors.New("not at hand")

var wideBuffers = sync.Pool{New: func() any { return new([maxLocalRead]byte) }}

// A chunk is some of a table's bytes.
type chunk struct {
	sst.Span
	buf []byte
}

// A stream gives an iterator the bytes of its blocks, in its direction.
//
// Bytes that are at hand are read when needed, in pieces that grow with the run.
// The rest come from the store, through a prefetcher. All memory but one block, or
// two small ones, is reserved first, and the stream reads less at once without it.
type stream struct {
	r     *Reader
	m     *meta
	ctx   context.Context // the iterator's; bounds the requests
	opts  IterOptions     // with its own copy of the range
	limit sst.Span        // no byte outside it is wanted

	planned sst.Span // the part of limit beyond which nothing is read ahead
	likely  int      // how much of that a scan with a Limit is likely to need; otherwise zero

	current chunk // lies in own or in wide
	remote  bool  // current came from the store
	run     int   // bytes given out since the last jump

	own   []byte              // from offheap
	wide  *[maxLocalRead]byte // reserved from the pool's Buffers; may be nil
	ahead *prefetcher         // nil unless the last read went to the store
}

func (s *stream) pool() *quota.Pool { return s.r.env.Limits.Ahead(&s.opts) }

// read returns the bytes of span, valid until the next call. If they are not at
// hand and it may not wait, it returns errCold.
func (s *stream) read(ctx context.Context, span sst.Span, wait bool) ([]byte, error) {
	if !s.current.Covers(span) {
		if err := s.load(ctx, span, wait); err != nil {
			return nil, err
		}
	}
	s.run += span.Len()
	return span.Cut(s.current.buf, s.current.Offset), nil
}

// expects reports whether span has been read or requested already.
func (s *stream) expects(span sst.Span) bool {
	return s.current.Covers(span) || s.ahead != nil && s.ahead.expects(span)
}

func (s *stream) short() bool { return s.shortAfter(0) }

func (s *stream) shortAfter(n int) bool { return s.opts.Pace == Adaptive && s.run+n <= shortScan }

// load makes current hold span.
func (s *stream) load(ctx context.Context, span sst.Span, wait bool) error {
	if !s.planned.Covers(span) {
		s.planned, s.likely = s.limit, 0
	}
	if s.ahead != nil && !s.ahead.resume(span) {
		s.stop()
	}
	var err error
	switch {
	case s.ahead == nil && s.readLocal(span):
		return nil
	case s.ahead == nil && !wait:
		return errCold
	case s.ahead == nil:
		s.ahead = newPrefetcher(s)
		err = s.ahead.first(ctx, span)
	case !wait && !s.ahead.has(span):
		s.ahead.pause()
		return errCold
	default:
		err = s.ahead.next(ctx, span)
	}
	if err != nil {
		s.stop()
		return s.r.explain(err)
	}
	s.current.Span, s.remote = span, true
	if !s.shortAfter(span.Len()) {
		s.ahead.fill()
	}
	s.ahead.pause()
	return nil
}

// reach returns the n bytes that start where span does, in the direction of
// travel. It may return fewer, but always all of span.
func (s *stream) reach(span sst.Span, n int) sst.Span {
	if s.opts.Reverse {
		return sst.Span{Offset: min(span.Offset, max(span.End-int64(n), s.planned.Offset)), End: span.End}
	}
	return sst.Span{Offset: span.Offset, End: max(span.End, min(span.Offset+int64(n), s.planned.End))}
}

// readLocal makes current hold span, and perhaps more, if that needs no network.
func (s *stream) readLocal(span sst.Span) bool {
	if !s.r.mayHave(s.m) {
		return false
	}
	more := s.reach(span, s.localSize(span))
	if more != span && !s.afford(more.Len()) {
		more = span
	}
	if s.tryRead(more) || more != span && s.tryRead(span) {
		return true
	}
	s.releaseBuffers(smallRead) // the wait for the store may be long
	return false
}

// localSize returns how much to read at once from a local file. The call costs
// several times as much as one block's bytes, so the first takes two blocks if a
// short scan is likely to need both.
func (s *stream) localSize(span sst.Span) int {
	const fewRows = 16
	if s.opts.Pace != Adaptive {
		return maxLocalRead
	}
	n := s.run
	if in := &s.r.info; span.Len() < 2*sst.DefaultBlockSize && in.Rows*int64(span.Len()) < fewRows*in.MetaOffset {
		n += 2*span.Len() + span.Len()/8
	}
	return min(n, maxLocalRead)
}

func (s *stream) tryRead(span sst.Span) bool {
	if !s.r.tryRead(s.m, s.buffer(span.Len()), span.Offset) {
		return false
	}
	s.current.Span, s.remote = span, false
	return true
}

// afford reports whether there is memory to read n bytes at once, and reserves it.
func (s *stream) afford(n int) bool {
	if s.wide == nil && n <= smallRead {
		return n <= cap(s.own) || s.pool().Buffers.Has(maxLocalRead)
	}
	if s.wide == nil && s.pool().Buffers.Take(maxLocalRead) {
		s.wide = wideBuffers.Get().(*[maxLocalRead]byte)
	}
	return s.wide != nil
}

// buffer prepares current for n bytes, and leaves it holding none.
func (s *stream) buffer(n int) []byte {
	if s.wide != nil && n <= maxLocalRead {
		s.current = chunk{buf: s.wide[:n]}
		return s.current.buf
	}
	if cap(s.own) < n || cap(s.own) >= max(offheap.Min, 4*n) {
		offheap.Free(s.own)
		s.own = offheap.Alloc(roomy(n))
	}
	s.current = chunk{buf: s.own[:n]}
	return s.current.buf
}

// releaseBuffers keeps only an own buffer of about limit bytes or less.
func (s *stream) releaseBuffers(limit int) {
	s.current = chunk{}
	if s.wide != nil {
		wideBuffers.Put(s.wide)
		s.wide = nil
		s.pool().Buffers.Return(maxLocalRead)
	}
	if cap(s.own) > roomy(limit) {
		offheap.Free(s.own)
		s.own = nil
	}
}

// stop abandons any read-ahead.
func (s *stream) stop() {
	if s.ahead != nil {
		s.ahead.close()
		s.ahead = nil
	}
}

// close leaves nothing in s but a small buffer for its next use.
func (s *stream) close() {
	s.stop()
	s.releaseBuffers(maxLocalRead)
	s.r, s.m, s.ctx, s.remote, s.opts.Start = nil, nil, nil, false, nil
}
