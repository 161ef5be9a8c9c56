package table

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/sst"
)

// rereads is how often bytes that fail a check are read again from the store:
// once in case a cache was at fault, and once in case the network was.
const rereads = 2

// dataMode and metaMode give the cache modes of a read that may, or may not, fill.
func dataMode(noFill bool) cache.Mode {
	if noFill {
		return cache.NoFill
	}
	return cache.Demand
}

func metaMode(noFill bool) cache.Mode {
	if noFill {
		return cache.NoFill
	}
	return cache.Metadata
}

// mayHave reports whether tryRead is worth a buffer.
func (r *Reader) mayHave(m *meta) bool { return r.object.Near() || m.tiny.Get() != nil }

// tryRead fills dst if that needs no network.
func (r *Reader) tryRead(m *meta, dst []byte, off int64) bool {
	if data := m.tiny.Get(); data != nil && !m.suspect.Load() {
		copy(dst, (*data)[off:])
		return true
	}
	return r.object.TryRead(dst, off)
}

// check runs decode, which reads buf, the bytes at off. If it finds damage, check
// replaces the bytes with the store's and runs it again.
func (r *Reader) check(ctx context.Context, buf []byte, off int64, decode func() error) error {
	err := decode()
	for try := 0; try < rereads && err != nil && errors.Is(err, kv.ErrCorrupt); try++ {
		if m := r.meta.Load(); m != nil {
			m.suspect.Store(true)
		}
		r.object.Discard(off, len(buf))
		if err = r.object.Read(ctx, buf, off, cache.Bypass); err == nil {
			err = decode()
		}
	}
	return r.explain(err)
}

// readChecked reads span into a buffer that lasts only while decode runs.
func (r *Reader) readChecked(ctx context.Context, span sst.Span, mode cache.Mode, decode func([]byte) error) error {
	turn, err := r.env.Limits.fetches.Enter(ctx, offheap.Size(span.Len()))
	if err != nil {
		return r.explain(err)
	}
	defer turn.Leave()
	buf := offheap.Alloc(span.Len())
	defer offheap.Free(buf)
	if err := r.object.Read(ctx, buf, span.Offset, mode); err != nil {
		return r.explain(err)
	}
	return r.check(ctx, buf, span.Offset, func() error { return decode(buf) })
}

// openBlock points b at frame, the bytes at off, which it may repair.
func (r *Reader) openBlock(ctx context.Context, m *meta, b *block, frame []byte, off int64) error {
	return r.check(ctx, frame, off, func() error { return b.Open(m.Root, frame, off) })
}

// A block is an sst.Block with the memory for a copy from the RAM tier.
type block struct {
	sst.Block
	kept []byte
}

// openKept points b at the block at off, if the RAM tier has it.
func (r *Reader) openKept(b *block, off int64) bool {
	content, ok := r.object.AppendBlock(b.kept[:0], off)
	if !ok {
		return false
	}
	b.kept = content
	return b.Reopen(content, off) == nil
}

// cheap reports whether reading b again would take only the system's page cache.
func cheap(b *block, remote bool) bool { return !remote && !b.Packed() }

// offer lets the RAM tier keep b.
func (r *Reader) offer(b *block, off int64, remote bool) {
	if len(b.Content()) <= largeBlock {
		r.object.OfferBlock(off, b.Content(), cheap(b, remote))
	}
}

// roomy rounds a buffer's size up, so that slightly larger needs can reuse it.
func roomy(n int) int {
	if n >= offheap.Min {
		return n
	}
	return n + n/8
}
