package table

import (
	"context"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/sst"
)

// lookupBuffer is the largest buffer that a Lookup keeps from one key to the next.
const lookupBuffer = 4 << 20

// A Lookup is one key on its way through any number of tables, with the memory
// that reading it needs. It is used by one goroutine at a time.
type Lookup struct {
	Key    []byte // set by Reset
	NoFill bool   // add no data to any cache tier; Reset leaves it alone

	hashed bool
	probe  sst.Probe
	frame  []byte
	block  sst.Block
}

// Reset starts on another key.
func (l *Lookup) Reset(key []byte) {
	l.Key, l.hashed = key, false
	if max(cap(l.frame), len(l.block.Content())) > lookupBuffer {
		l.frame = nil
		l.block.Release(lookupBuffer)
	}
}

// locate returns the only block of p that can hold the key, unless the filter
// rules it out.
func (l *Lookup) locate(p *sst.Partition) (sst.Span, bool) {
	if !l.hashed {
		l.probe.SetKey(l.Key)
		l.hashed = true
	}
	if !p.MayHold(&l.probe) {
		return sst.Span{}, false
	}
	return p.Data(p.Find(l.Key)), true
}

// Get returns the table's entry for the key, or nil. The entry is valid until
// l's next use. Range deletes play no part.
func (r *Reader) Get(ctx context.Context, l *Lookup) (*kv.Entry, error) {
	m := r.meta.Load()
	if r.info.Rows == 0 || m == nil && !r.info.Bounds.Contains(l.Key) {
		return nil, nil
	}
	var err error
	if m == nil {
		if m, err = r.load(ctx); err != nil {
			return nil, err
		}
	}
	p, err := r.partition(ctx, m, m.Find(l.Key), metaMode(l.NoFill))
	if err != nil {
		return nil, err
	}
	span, ok := l.locate(p)
	if !ok {
		return nil, nil
	}
	warm, err := r.openWarm(ctx, m, l, span)
	if !warm {
		if err = r.explain(r.object.Read(ctx, l.frame, span.Offset, dataMode(l.NoFill))); err == nil {
			err = r.openFor(ctx, m, l, l.frame, span.Offset, true)
		}
	}
	if err != nil {
		return nil, err
	}
	e, err := l.block.Get(l.Key)
	return e, r.explain(err)
}

// openWarm opens the block at span if it is at hand. If not, it leaves l.frame
// the block's size.
func (r *Reader) openWarm(ctx context.Context, m *meta, l *Lookup, span sst.Span) (bool, error) {
	if r.openKept(&l.block, span.Offset) {
		return true, nil
	}
	if cap(l.frame) < span.Len() {
		l.frame = make([]byte, roomy(span.Len()))
	}
	if l.frame = l.frame[:span.Len()]; !r.tryRead(m, l.frame, span.Offset) {
		return false, nil
	}
	return true, r.openFor(ctx, m, l, l.frame, span.Offset, false)
}

// openFor opens a block for a point read.
func (r *Reader) openFor(ctx context.Context, m *meta, l *Lookup, frame []byte, off int64, remote bool) error {
	err := r.openBlock(ctx, m, &l.block, frame, off)
	if err == nil && !l.NoFill && costly(&l.block, remote) && r.object.WantsBlock(off) {
		r.keep(&l.block, off)
	}
	return err
}
