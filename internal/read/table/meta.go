package table

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/sst"
)

// tinyData is the most data that is fetched and kept along with the metadata.
const tinyData = 64 << 10

// A meta is what a reader keeps in memory. The root stays until Close; the cache
// may evict the rest.
//
// Filters are kept apart from indexes, and count as used only when they rule a key out. So
// where reads find their keys, as they do in the oldest run, the filters leave memory.
type meta struct {
	*sst.Root
	partitions  []cache.Resident[sst.Partition] // without their filters
	filters     []cache.Resident[sst.Filter]
	finding     atomic.Bool            // the last key that no filter in memory could judge was found
	tiny        cache.Resident[[]byte] // all the data blocks of a tiny table, unchecked
	suspect     atomic.Bool            // some bytes failed a check, so tiny is not to be used
	hasPrefixes bool                   // the filters know this database's prefixes
}

// load returns the metadata. Callers that find it missing share one fetch.
func (r *Reader) load(ctx context.Context) (*meta, error) {
	if m := r.meta.Load(); m != nil {
		return m, nil
	}
	err := r.loading.Do(ctx, flight.Waiter{Retries: 1}, func() bool { return r.meta.Load() != nil }, r.fetchMeta)
	if err != nil && ctx.Err() != nil {
		return nil, r.explain(ctx.Err())
	}
	return r.meta.Load(), err
}

func (r *Reader) fetchMeta(ctx context.Context) error {
	span, err := r.metaSpan()
	if err != nil {
		return err
	}
	return r.readChecked(ctx, span, cache.Metadata, func(tail []byte) error { return r.install(tail, span.Offset) })
}

// metaSpan returns the bytes that loading reads.
func (r *Reader) metaSpan() (sst.Span, error) {
	in := &r.info
	if in.MetaOffset < 0 || in.MetaOffset > in.RootOffset || in.RootOffset >= in.Size || in.Size > sst.MaxSize {
		return sst.Span{}, kv.Corrupt(r.name, errors.New("the manifest gives it impossible offsets"))
	}
	if in.MetaOffset <= tinyData {
		return sst.Span{End: in.Size}, nil
	}
	return sst.Span{Offset: in.MetaOffset, End: in.Size}, nil
}

// install decodes and keeps the bytes of metaSpan, which starts at off.
func (r *Reader) install(tail []byte, off int64) error {
	root, err := sst.ReadRoot(tail[r.info.RootOffset-off:], &r.info, r.env.Keyring)
	if err != nil {
		return err
	}
	partitions, err := decodePartitions(root, 0, root.Len(), tail[r.info.MetaOffset-off:])
	if err != nil {
		return err
	}
	m := &meta{Root: root, partitions: make([]cache.Resident[sst.Partition], root.Len()), hasPrefixes: root.Filters(r.env.Prefixes)}
	m.filters = make([]cache.Resident[sst.Filter], root.Len())
	for i, p := range partitions {
		r.keepPartition(m, i, p)
	}
	if off < r.info.MetaOffset {
		data := bytes.Clone(tail[:r.info.MetaOffset])
		m.tiny.Keep(r.object, &data, int64(cap(data)))
	}
	if r.meta.CompareAndSwap(nil, m) {
		r.object.Charge(int64(root.Footprint()))
	}
	return nil
}

// decodePartitions decodes partitions first to end-1 from bytes that start with them.
func decodePartitions(root *sst.Root, first, end int, frames []byte) (partitions []*sst.Partition, err error) {
	partitions = make([]*sst.Partition, end-first)
	for i := first; i < end && err == nil; i++ {
		partitions[i-first], err = root.ReadPartition(i, root.Frame(i).Cut(frames, root.Frame(first).Offset))
	}
	return partitions, err
}

// readPartitions fetches partitions first to end-1 at once, and keeps none.
func (r *Reader) readPartitions(ctx context.Context, m *meta, first, end int, mode cache.Mode) ([]*sst.Partition, error) {
	var partitions []*sst.Partition
	span := sst.Span{Offset: m.Frame(first).Offset, End: m.Frame(end - 1).End}
	err := r.readChecked(ctx, span, mode, func(frames []byte) (err error) {
		partitions, err = decodePartitions(m.Root, first, end, frames)
		return err
	})
	return partitions, err
}

// partition returns partition i, reading it again if its index has been evicted.
func (r *Reader) partition(ctx context.Context, m *meta, i int, mode cache.Mode) (*sst.Partition, error) {
	if p := m.partitions[i].Get(); p != nil {
		return p, nil
	}
	return r.fetchPartition(ctx, m, i, mode)
}

// fetchPartition reads partition i, and returns it with its filter.
func (r *Reader) fetchPartition(ctx context.Context, m *meta, i int, mode cache.Mode) (*sst.Partition, error) {
	read, err := r.readPartitions(ctx, m, i, i+1, mode)
	if err != nil {
		return nil, err
	}
	if mode != cache.NoFill {
		r.keepPartition(m, i, read[0])
	}
	return read[0], nil
}

func (r *Reader) keepPartition(m *meta, i int, p *sst.Partition) {
	index, filter := p.Split()
	m.partitions[i].Keep(r.object, index, int64(index.Footprint()))
	m.filters[i].KeepOnTrial(r.object, filter, int64(filter.Footprint()))
}

// keepFilter keeps the filter of p, which has ruled a key out.
func (r *Reader) keepFilter(m *meta, i int, p *sst.Partition) {
	if m.filters[i].Get() == nil {
		_, filter := p.Split()
		m.filters[i].Keep(r.object, filter, int64(filter.Footprint()))
	}
}

// consult asks the filter of partition i about a key, and reports whether it is in memory.
func (m *meta) consult(i int, l *Lookup) (mayHold, filtered bool) {
	filter := m.filters[i].Peek()
	if filter == nil || filter.MayHold(l.hash()) {
		return true, filter != nil
	}
	m.filters[i].Get() // it has saved a read
	return false, true
}

// forGet returns partition i, or nil if a get should fetch it. Fetching a filter costs as
// much as fetching the block, so it is worth it only where keys tend to be absent.
func (m *meta) forGet(i int, filtered bool) *sst.Partition {
	if filtered || m.finding.Load() {
		return m.partitions[i].Get()
	}
	return nil
}

// noteUnfiltered records whether a key that no filter in memory could judge was found.
func (m *meta) noteUnfiltered(found bool) {
	if m.finding.Load() != found {
		m.finding.Store(found)
	}
}
