package table

import (
	"bytes"
	"context"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/sst"
)

const (
	// A loader's window starts empty, and reaches this many bytes in a long scan.
	widestLoad = 64 << 20
	// maxLoads bounds the requests that one loader has in flight.
	maxLoads = 64
	// maxQueued bounds the copies of the entries that wait their turn.
	maxQueued = 128 << 10
	// queuedOverhead is about what each copy costs beyond its bytes.
	queuedOverhead = 192
)

// A Loader passes entries on with their separated values filled in.
//
// Until it meets such a value it only passes entries through. From then on it takes entries
// early, and fetches their values in parallel, up to a few times as many bytes as it has
// delivered. It joins the requests for neighbours in one object. Their memory comes from a
// pool, which may take it back while the caller is away. Without any, the loader reads
// each value when its turn comes.
type Loader struct {
	ctx     context.Context
	options IterOptions
	pool    *quota.Pool
	source  Source

	queue  []*queued
	copied int   // the bytes that the queue's copies take
	ended  bool  // the source has no entry after those in the queue
	err    error // why it ended

	lease     *quota.Lease // nil until the first value
	flight    context.Context
	cancel    context.CancelFunc
	loads     []*valueLoad // in the order of the queue
	requested int          // the bytes in those
	window    int
	reads     int // the values that were not cached; only the first few may take spare RAM
	current   kv.Entry
	origin    *kv.Entry
	buffer    []byte // from offheap; holds the value of current
}

// A Source gives a [Loader] its entries.
type Source interface {
	// Produce returns the next entry, or nil at the end. If load is set, the entry is
	// separated and its value is needed.
	Produce() (e *kv.Entry, load bool, err error)
}

// A queued entry is a copy that waits its turn.
type queued struct {
	kv.Entry
	value *Value     // nil if none is needed
	load  *valueLoad // nil unless the value has been requested; used only while the lease is pinned
}

func (q *queued) size() int { return len(q.Key) + len(q.Value) + queuedOverhead }

// A valueLoad is one request, for one value or for a few neighbours.
type valueLoad struct {
	request
	users []*queued // in the order of the queue
}

// Init readies an unused or closed loader.
func (l *Loader) Init(ctx context.Context, limits *Limits, o IterOptions, source Source) {
	o.Background = o.Pace == Bulk
	o.NoFill = o.NoFill || o.Background
	l.ctx, l.options, l.pool, l.source = ctx, o, limits.Ahead(&o), source
}

// Next returns the next entry, which is valid until the next call, or nil at the end.
func (l *Loader) Next() (*kv.Entry, error) {
	l.origin = nil
	if len(l.queue) == 0 {
		if l.ended {
			return nil, l.err
		}
		e, load, err := l.source.Produce()
		if !load {
			return e, err
		}
		if err := l.enqueue(e, true); err != nil {
			return nil, err
		}
	}
	head := l.queue[0]
	l.current = head.Entry
	var err error
	if head.value != nil {
		l.origin = &head.Entry
		err = l.deliver(head)
	}
	l.queue[0], l.queue, l.copied = nil, l.queue[1:], l.copied-head.size()
	if err != nil {
		return nil, err
	}
	return &l.current, nil
}

// Origin returns the separated entry for which Next has just loaded the value, or nil.
func (l *Loader) Origin() *kv.Entry { return l.origin }

func (l *Loader) enqueue(e *kv.Entry, load bool) error {
	q := &queued{Entry: *e}
	q.Key, q.Value = bytes.Clone(e.Key), bytes.Clone(e.Value)
	if load {
		value, err := Locate(e)
		if err != nil {
			return err
		}
		q.value = &value
	}
	l.queue, l.copied = append(l.queue, q), l.copied+q.size()
	return nil
}

// deliver gives current the value of the queue's first entry.
func (l *Loader) deliver(head *queued) error {
	if l.lease == nil {
		l.lease = l.pool.Lease(l.revoke)
		l.flight, l.cancel = context.WithCancel(l.ctx)
	}
	l.lease.Pin()
	defer l.lease.Unpin()
	if l.requested <= l.window/2 { // waiting until there is room for several lets them be joined
		l.lookAhead()
		l.request()
	}
	v := head.value
	growth := 3 * v.Stored().Len()
	if v.object.env.Store.Traits().Local {
		growth /= 24 // a disk has little latency to hide, and what a scan never reaches is wasted
	}
	l.window = min(l.window+growth, widestLoad)
	l.current.Separated = false
	if head.load == nil {
		if l.current.Value = v.kept(); l.current.Value != nil {
			return nil
		}
	}
	if err := l.read(head); err != nil {
		return err
	}
	l.reads++
	if l.reads <= fewBlocks && !l.options.NoFill && v.object.object.HasRoom(v.Size) {
		v.Keep(l.current.Value)
	}
	return nil
}

// read decodes the value of the queue's first entry into the buffer. It takes that as
// late as it can, so a scan that waits its turn holds none.
func (l *Loader) read(head *queued) (err error) {
	v, load := head.value, head.load
	buffer := func() []byte {
		if cap(l.buffer) < v.Size || cap(l.buffer) > max(4*v.Size, maxScratch) {
			offheap.Free(l.buffer)
			l.buffer = offheap.Alloc(v.Size)
		}
		return l.buffer[:0]
	}
	if load == nil {
		l.current.Value, err = v.fetch(l.ctx, buffer, l.options.NoFill)
		return err
	}
	defer l.leave(head)
	<-load.done
	if load.err != nil {
		return v.object.explain(load.err)
	}
	l.current.Value, err = v.decode(l.ctx, buffer(), v.Stored().Cut(load.buf, load.Offset))
	return err
}

// lookAhead queues entries until their values fill the window.
func (l *Loader) lookAhead() {
	wanted := 0
	for _, q := range l.queue {
		if q.value != nil {
			wanted += q.value.Stored().Len()
		}
	}
	for !l.ended && wanted < l.window && l.copied < maxQueued {
		e, load, err := l.source.Produce()
		if e != nil && err == nil {
			err = l.enqueue(e, load)
		}
		l.ended, l.err = e == nil || err != nil, err
		if load && !l.ended {
			wanted += l.queue[len(l.queue)-1].value.Stored().Len()
		}
	}
}

// request starts to fetch the queued values, as far as memory allows.
func (l *Loader) request() {
	if len(l.queue) == 1 {
		return // its turn has come, so it is read as a get would read it
	}
	var missing []*queued
	for _, q := range l.queue {
		if q.value != nil && q.load == nil && q.value.kept() == nil {
			missing = append(missing, q)
		}
	}
	for len(missing) > 0 && len(l.loads) < maxLoads {
		span, n := neighbours(missing)
		if !l.lease.Take(span.Len()) {
			return
		}
		load := &valueLoad{request{chunk: chunk{span, offheap.Alloc(span.Len())}, done: make(chan struct{})}, missing[:n]}
		for _, q := range load.users {
			q.load = load
		}
		l.loads, l.requested = append(l.loads, load), l.requested+span.Len()
		from, mode := missing[0].value.object.object, dataMode(l.options.NoFill || l.window > maxChunk*4)
		go func(ctx context.Context) {
			defer close(load.done)
			load.err = from.Read(ctx, load.buf, load.Offset, mode)
		}(l.flight)
		missing = missing[n:]
	}
}

// neighbours returns how many of the first values adjoin in one object, and their bytes.
func neighbours(queue []*queued) (span sst.Span, n int) {
	first := queue[0].value
	span = first.Extent()
	for n = 1; n < len(queue) && queue[n].value.object == first.object; n++ {
		next := queue[n].value.Extent()
		if next.Offset != span.End && next.End != span.Offset || span.Len()+next.Len() > maxChunk {
			break
		}
		span = sst.Span{Offset: min(span.Offset, next.Offset), End: max(span.End, next.End)}
	}
	return span, n
}

// leave ends the use of a request by the first of its entries, and frees that once nobody needs it.
func (l *Loader) leave(q *queued) {
	load := q.load
	q.load = nil
	load.users = load.users[1:]
	if len(load.users) > 0 {
		return
	}
	<-load.done
	offheap.Free(load.buf)
	l.lease.Return(load.Len())
	l.requested -= load.Len()
	l.loads = slices.DeleteFunc(l.loads, func(each *valueLoad) bool { return each == load })
}

// revoke is the pool's call, while the caller is away, for its memory.
func (l *Loader) revoke() {
	if !slices.ContainsFunc(l.loads, func(load *valueLoad) bool { return !load.finished() }) {
		l.discard()
	}
}

// discard waits for the requests and frees them.
func (l *Loader) discard() {
	for len(l.loads) > 0 {
		l.leave(l.loads[0].users[0])
	}
}

// Reset forgets the entries that were taken early. The caller has moved the source.
func (l *Loader) Reset() {
	if l.lease != nil {
		l.lease.Pin()
		l.cancel()
		l.discard()
		l.lease.Close()
	}
	l.queue, l.copied, l.ended, l.err, l.lease, l.window = nil, 0, false, nil, nil, 0
}

// Close stops any fetch, and frees the loader's memory.
func (l *Loader) Close() {
	l.Reset()
	if l.buffer != nil {
		offheap.Free(l.buffer)
	}
	*l = Loader{}
}
