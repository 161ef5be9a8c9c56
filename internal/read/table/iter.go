package table

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/sst"
)

// partitionBatch is how many evicted partitions a long scan reads at once.
const partitionBatch = 16

// batchMemory is about what that many partitions take.
const batchMemory = partitionBatch * 16 << 10

// fewBlocks is how many blocks of a scan, however large, may enter the RAM tier.
const fewBlocks = 12

// IterOptions say what an iterator yields, and how it reads.
type IterOptions struct {
	Range   kv.Range
	Reverse bool
	NoFill  bool // add no data to any cache tier
	Pace    Pace // any but Adaptive implies NoFill
	// Limit, if positive, is how many entries are likely to be taken after a Seek. Requests
	// reach that far and no further, until the iterator has passed them.
	Limit int64
	// Share is the part of the Limit that is worth fetching at once, since the rest is
	// likely to come from other runs.
	Share float64

	Background bool   // use the memory of compactions, not that of scans
	Start      *Start // shared by the iterators of one scan; may be nil
}

// A Pace says how far ahead of an iterator its requests reach.
type Pace uint8

// The paces.
const (
	Adaptive Pace = iota // nowhere at first, and further as the scan goes on
	Bulk                 // megabytes from the start, for reading all of the range
	Whole                // to the end of the range, as far as memory allows
)

// A seek is a Seek that has to wait for the store. It owns the iterator until done.
type seek struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

type iterator struct {
	stream
	step int // 1, or -1 in reverse

	target  []byte // of the last Seek
	seeking *seek
	live    bool // the position below is valid
	err     error

	part, child, row int
	blocks           int // opened since the last Seek
	partition        *sst.Partition
	block            block
	open             sst.Span // of block
	lastSize         int      // of the last block, as stored

	filtered bool // the range lies within the prefix that probe asks for
	probe    sst.Probe

	batch      []*sst.Partition // evicted partitions that only this iterator holds
	batched    bool             // batchMemory has been reserved for them
	batchFirst int
}

var iterators = sync.Pool{New: func() any { return new(iterator) }}

// Iter returns an iterator over the entries in o.Range, which it copies. Next
// yields nothing before the first Seek. Range deletes play no part.
func (r *Reader) Iter(ctx context.Context, o IterOptions) kv.Iterator {
	it := iterators.Get().(*iterator)
	own := it.opts.Range
	o.Range = kv.Range{Start: append(own.Start[:0], o.Range.Start...), End: append(own.End[:0], o.Range.End...)}
	o.NoFill = o.NoFill || o.Pace != Adaptive
	it.r, it.ctx, it.opts, it.step = r, ctx, o, 1
	if o.Reverse {
		it.step = -1
	}
	return it
}

func (it *iterator) Seek(key []byte) {
	it.abandonSeek()
	it.live, it.run, it.blocks = false, 0, 0
	rest := it.opts.Range.Intersect(kv.Range{Start: key})
	target := rest.Start
	if it.opts.Reverse {
		rest = it.opts.Range.Intersect(kv.Range{End: key})
		target = rest.End
	}
	if it.err != nil || it.r.info.Rows == 0 || !rest.Overlaps(it.r.info.Bounds) {
		return
	}
	it.target = append(it.target[:0], target...)
	if err := it.position(it.ctx, false); err == nil || !errors.Is(err, errCold) {
		it.err = err
		return
	}
	if err := it.opts.Start.wait(it.ctx, it.r.env.Limits); err != nil {
		it.err = it.r.explain(err)
		return
	}
	ctx, cancel := context.WithCancel(it.ctx)
	s := &seek{cancel: cancel, done: make(chan struct{})}
	it.seeking = s
	go func() {
		defer close(s.done)
		s.err = it.position(ctx, true)
	}()
}

func (it *iterator) abandonSeek() {
	if it.seeking != nil {
		it.seeking.cancel()
		_ = it.awaitSeek() // nobody wants its position any more
	}
}

func (it *iterator) awaitSeek() error {
	s := it.seeking
	<-s.done
	s.cancel()
	it.seeking = nil
	return s.err
}

// find returns the child of x in which iteration from the target begins.
func (it *iterator) find(x *sst.Index) int {
	if it.opts.Reverse {
		return x.FindBelow(it.target)
	}
	return x.Find(it.target)
}

// position moves to the target. If it may not wait it may return errCold, and
// can then be called again.
func (it *iterator) position(ctx context.Context, wait bool) error {
	if err := it.prepare(ctx, wait); err != nil {
		return err
	}
	it.part = it.find(&it.m.Index)
	if ok, err := it.enterPartition(ctx, wait); !ok {
		return err
	}
	it.child = it.find(&it.partition.Index)
	it.plan()
	if ok, err := it.enterBlock(ctx, wait); !ok {
		return err
	}
	if len(it.target) > 0 {
		row, _, err := it.block.Search(it.target)
		if err != nil {
			return it.r.explain(err)
		}
		it.row = row
		if it.opts.Reverse {
			it.row--
		}
	}
	it.live = true
	return nil
}

// prepare learns from the metadata, once, which blocks the range touches.
func (it *iterator) prepare(ctx context.Context, wait bool) error {
	if it.m != nil {
		return nil
	}
	if !wait && it.r.meta.Load() == nil {
		return errCold
	}
	m, err := it.r.load(ctx)
	if err != nil {
		return err
	}
	it.m, it.limit = m, sst.Span{End: m.Info.MetaOffset}
	keys := it.opts.Range
	if it.opts.Reverse && len(keys.Start) > 0 {
		it.limit.Offset = m.narrowest(func(x *sst.Index) int { return x.Find(keys.Start) }).Offset
	} else if !it.opts.Reverse && len(keys.End) > 0 {
		it.limit.End = m.narrowest(func(x *sst.Index) int { return x.FindBelow(keys.End) }).End
	}
	if m.hasPrefixes {
		prefix := sst.PrefixOf(it.r.env.Prefixes, keys.Start)
		it.filtered = len(prefix) > 0 && endsWithin(keys.End, prefix)
		if it.filtered {
			it.probe.SetPrefix(prefix)
		}
	}
	return nil
}

// narrowest follows find down as far as the resident metadata goes.
func (m *meta) narrowest(find func(*sst.Index) int) sst.Span {
	i := find(&m.Index)
	if p := m.partitions[i].Get(); p != nil {
		return p.Data(find(&p.Index))
	}
	return m.Data(i)
}

// endsWithin reports whether every key from prefix up to end starts with prefix.
// Unlike kv.Prefix, it does not allocate.
func endsWithin(end, prefix []byte) bool {
	last := len(prefix) - 1
	for last >= 0 && prefix[last] == 0xff {
		last--
	}
	return last < 0 || bytes.HasPrefix(end, prefix) ||
		len(end) == last+1 && end[last] == prefix[last]+1 && bytes.HasPrefix(end, prefix[:last])
}

// wanted reports whether child i of x exists and lies within reach of the range.
func (it *iterator) wanted(x *sst.Index, i int) bool {
	return 0 <= i && i < x.Len() && x.Data(i).Offset < it.limit.End && x.Data(i).End > it.limit.Offset
}

// edge returns where iteration enters n things.
func (it *iterator) edge(n int) int {
	if it.opts.Reverse {
		return n - 1
	}
	return 0
}

// enterPartition enters it.part, or the next that the prefix filter lets through.
// It reports false at the end.
func (it *iterator) enterPartition(ctx context.Context, wait bool) (bool, error) {
	for ; it.wanted(&it.m.Index, it.part); it.part += it.step {
		p, err := it.loadPartition(ctx, wait)
		if err != nil {
			return false, err
		}
		if !it.filtered || it.mayHoldPrefix(p) {
			it.partition, it.child = p, it.edge(p.Len())
			return true, nil
		}
	}
	return false, nil
}

// mayHoldPrefix asks the filter of p, the current partition, wherever that is.
func (it *iterator) mayHoldPrefix(p *sst.Partition) bool {
	if filter := it.m.filters[it.part].Get(); filter != nil {
		return filter.MayHold(&it.probe)
	}
	return p.MayHold(&it.probe)
}

func (it *iterator) loadPartition(ctx context.Context, wait bool) (*sst.Partition, error) {
	if i := it.part - it.batchFirst; 0 <= i && i < len(it.batch) {
		return it.batch[i], nil
	}
	if p := it.m.partitions[it.part].Get(); p != nil && (!it.filtered || it.m.filters[it.part].Peek() != nil) {
		return p, nil
	}
	if !wait {
		return nil, errCold
	}
	if !it.short() && !it.batched {
		it.batched = it.pool().Buffers.Take(batchMemory)
	}
	if it.short() || !it.batched {
		return it.r.fetchPartition(ctx, it.m, it.part, metaMode(it.opts.NoFill))
	}
	far := it.part
	for n := 1; n < partitionBatch && it.wanted(&it.m.Index, far+it.step); n++ {
		far += it.step
	}
	first := min(it.part, far)
	batch, err := it.r.readPartitions(ctx, it.m, first, max(it.part, far)+1, cache.NoFill)
	if err != nil {
		return nil, err
	}
	it.batch, it.batchFirst = batch, first
	return batch[it.part-first], nil
}

// enterBlock enters it.child. It reports false at the end.
func (it *iterator) enterBlock(ctx context.Context, wait bool) (bool, error) {
	if !it.wanted(&it.partition.Index, it.child) {
		return false, nil
	}
	if span := it.partition.Data(it.child); span != it.open {
		it.open = sst.Span{}
		if err := it.openBlock(ctx, span, wait); err != nil {
			return false, err
		}
		it.open = span
	}
	it.row = it.edge(it.block.Len())
	return true, nil
}

func (it *iterator) openBlock(ctx context.Context, span sst.Span, wait bool) error {
	short := it.short()
	it.blocks++
	if len(it.block.Content()) > maxLocalRead && span.Len() < it.lastSize/4 {
		it.block.Release(maxLocalRead) // one huge row must not burden the rest of the scan
	}
	it.lastSize = span.Len()
	if it.opts.Pace == Adaptive && !it.expects(span) && it.r.openKept(&it.block, span.Offset) {
		it.run += span.Len()
		return nil
	}
	frame, err := it.read(ctx, span, wait)
	if err != nil {
		return err
	}
	if wait {
		err = it.r.openBlock(ctx, it.m, &it.block, frame, span.Offset)
	} else if it.block.Open(it.m.Root, frame, span.Offset) != nil {
		err = errCold // mending it takes the store
	}
	if err == nil && !it.opts.NoFill && (short || it.blocks <= fewBlocks) {
		it.r.offer(&it.block, span.Offset, it.remote)
	}
	return err
}

func (it *iterator) Next() *kv.Entry {
	if it.seeking != nil {
		it.err = it.awaitSeek()
	}
	for it.live && uint(it.row) >= uint(it.block.Len()) {
		it.live, it.err = it.nextBlock()
	}
	if !it.live {
		return nil
	}
	e, err := it.block.Entry(it.row)
	it.row += it.step
	switch {
	case err != nil:
		it.err = it.r.explain(err)
	case it.opts.Reverse && (len(it.opts.Range.Start) == 0 || bytes.Compare(e.Key, it.opts.Range.Start) >= 0),
		!it.opts.Reverse && kv.Below(e.Key, it.opts.Range.End):
		return e
	}
	it.live = false
	return nil
}

func (it *iterator) nextBlock() (bool, error) {
	if err := it.ctx.Err(); err != nil {
		return false, it.r.explain(err)
	}
	it.child += it.step
	if uint(it.child) >= uint(it.partition.Len()) {
		it.part += it.step
		if ok, err := it.enterPartition(it.ctx, true); !ok {
			return false, err
		}
	}
	return it.enterBlock(it.ctx, true)
}

func (it *iterator) Err() error { return it.err }

func (it *iterator) Close() {
	it.abandonSeek()
	if it.batched {
		it.pool().Buffers.Return(batchMemory)
		it.batched = false
	}
	it.close()
	it.block.Release(maxLocalRead)
	it.live, it.filtered, it.err, it.open, it.partition, it.batch = false, false, nil, sst.Span{}, nil, nil
	iterators.Put(it)
}
