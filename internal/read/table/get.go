package table

import (
	"context"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/sst"
)

const (
	// largeBlock is the size above which a block waits its turn even if it is at hand.
	largeBlock = 2 * sst.MaxBlockSize
	// maxScratch is the largest buffer that a decoder keeps from one use to the next.
	maxScratch = 4 << 20
)

// A decoder is the memory for opening one block. Nobody holds one while waiting for
// the store, so there are about as many as there are processors.
type decoder struct {
	frame []byte // for a block that is at hand and not large
	block block
}

var decoders = sync.Pool{New: func() any { return new(decoder) }}

// A Lookup is one key on its way through any number of tables, with the memory
// that reading it needs. It is used by one goroutine at a time.
//
// Others may be waiting for that memory. So the caller copies what it needs of an entry
// and releases the lookup, before it waits for anything or runs a user's code.
type Lookup struct {
	Key    []byte // set by Reset
	NoFill bool   // add no data to any cache tier; Reset leaves it alone

	hashed  bool
	probe   sst.Probe
	decoder *decoder   // may be nil
	fetched []byte     // from offheap; may be nil
	turn    quota.Turn // covers fetched
}

// Reset starts on another key.
func (l *Lookup) Reset(key []byte) { l.Key, l.hashed = key, false }

// Release frees the memory of the last entry. The lookup may be used again.
func (l *Lookup) Release() {
	if l.decoder != nil {
		l.decoder.block.Release(maxScratch)
		decoders.Put(l.decoder)
		l.decoder = nil
	}
	if l.fetched != nil {
		offheap.Free(l.fetched)
		l.fetched = nil
		l.turn.Leave()
	}
}

func (l *Lookup) block() *block {
	if l.decoder == nil {
		l.decoder = decoders.Get().(*decoder)
	}
	return &l.decoder.block
}

// hash returns the key as filters take it.
func (l *Lookup) hash() *sst.Probe {
	if !l.hashed {
		l.probe.SetKey(l.Key)
		l.hashed = true
	}
	return &l.probe
}

// locate returns the only block of p that can hold the key, unless p has a filter
// that rules it out.
func (l *Lookup) locate(p *sst.Partition) (sst.Span, bool) {
	if !p.MayHold(l.hash()) {
		return sst.Span{}, false
	}
	return p.Data(p.Find(l.Key)), true
}

// Get returns the table's entry for the key, or nil. The entry is valid until
// l's next use. Range deletes play no part.
func (r *Reader) Get(ctx context.Context, l *Lookup) (*kv.Entry, error) {
	if l.fetched != nil {
		l.Release()
	}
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
	i := m.Find(l.Key)
	mayHold, filtered := m.consult(i, l)
	if !mayHold {
		return nil, nil
	}
	p := m.forGet(i, filtered)
	if p == nil {
		if p, err = r.fetchPartition(ctx, m, i, metaMode(l.NoFill)); err != nil {
			return nil, err
		}
		if !l.NoFill && !p.MayHold(l.hash()) {
			r.keepFilter(m, i, p)
		}
	}
	e, err := r.getFrom(ctx, m, p, l)
	if !filtered {
		m.noteUnfiltered(e != nil)
	}
	return e, err
}

// getFrom looks for the key in the block to which p leads.
func (r *Reader) getFrom(ctx context.Context, m *meta, p *sst.Partition, l *Lookup) (*kv.Entry, error) {
	span, ok := l.locate(p)
	if !ok {
		return nil, nil
	}
	warm, err := r.openWarm(ctx, m, l, span)
	if !warm {
		err = r.openCold(ctx, m, l, span)
	}
	if err != nil {
		return nil, err
	}
	e, err := l.block().Get(l.Key)
	// The row cache holds neither the largest values nor a row that changes with time, so
	// each get of one needs its block again.
	if e != nil && (e.Separated || e.Kind == kv.Chain) && r.object.Local() && !l.NoFill && l.block().Packed() {
		r.offer(l.block(), span.Offset, false)
	}
	return e, r.explain(err)
}

// MayHold reports false if the filters that are in memory rule the key out.
func (r *Reader) MayHold(l *Lookup) bool {
	m := r.meta.Load()
	if m == nil || r.info.Rows == 0 {
		return r.info.Rows > 0
	}
	mayHold, _ := m.consult(m.Find(l.Key), l)
	return mayHold
}

// openWarm opens the block at span if it is at hand, and needs little memory.
func (r *Reader) openWarm(ctx context.Context, m *meta, l *Lookup, span sst.Span) (bool, error) {
	if r.openKept(l.block(), span.Offset) {
		return true, nil
	}
	if span.Len() > largeBlock || !r.mayHave(m) {
		return false, nil
	}
	d := l.decoder
	if cap(d.frame) < span.Len() {
		d.frame = make([]byte, roomy(span.Len()))
	}
	frame := d.frame[:span.Len()]
	if !r.tryRead(m, frame, span.Offset) {
		return false, nil
	}
	return true, r.openFor(ctx, m, l, frame, span.Offset, false)
}

// openCold waits for the memory to read the block at span, and opens it.
func (r *Reader) openCold(ctx context.Context, m *meta, l *Lookup, span sst.Span) error {
	l.Release()
	turn, err := r.env.Limits.fetches.Enter(ctx, offheap.Size(span.Len()))
	if err != nil {
		return r.explain(err)
	}
	if turn.Waited {
		if r.openKept(l.block(), span.Offset) {
			turn.Leave()
			return nil
		}
		l.Release()
	}
	r.env.Limits.Misses.note(l.NoFill)
	l.turn, l.fetched = turn, offheap.Alloc(span.Len())
	if err := r.object.Read(ctx, l.fetched, span.Offset, dataMode(l.NoFill)); err != nil {
		return r.explain(err)
	}
	return r.openFor(ctx, m, l, l.fetched, span.Offset, true)
}

// openFor opens a block for a point read.
func (r *Reader) openFor(ctx context.Context, m *meta, l *Lookup, frame []byte, off int64, remote bool) error {
	block := l.block()
	err := r.openBlock(ctx, m, block, frame, off)
	if err == nil && !l.NoFill && !r.object.Local() && !cheap(block, remote) {
		r.offer(block, off, remote)
	}
	return err
}
