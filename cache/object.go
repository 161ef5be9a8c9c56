package cache

import (
	"container/list"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/flight"
	"github.com/slatekv/slatekv/internal/caching/diskcache"
	"github.com/slatekv/slatekv/internal/caching/rowcache"
	"github.com/slatekv/slatekv/objstore"
)

// A Mode says how a read uses the disk tier.
type Mode uint8

// The modes of [Object.Read].
const (
	Demand   Mode = iota // for a get or a scan: fills the disk tier when that pays
	Metadata             // for a filter or an index: kept on disk ahead of other bytes
	NoFill               // uses the disk tier, but adds nothing to it
	Bypass               // reads the store, past every cache
)

const (
	preloadChunk   = 2 << 20
	preloadFetches = 4
)

// An Object is one immutable table, read through the cache. It is for the engine,
// and is safe for concurrent use.
//
// The disk tier returns bytes unchecked. The caller verifies them, and calls
// Discard if they are wrong.
type Object struct {
	cache  *Cache          // nil if nothing is cached
	file   *diskcache.File // nil without a disk tier
	id     diskcache.ID
	store  objstore.Store
	name   string
	local  bool
	closed atomic.Bool
	kept   atomic.Int64                   // the charge of all values ever kept
	blocks atomic.Pointer[rowcache.Space] // nil until one has been offered

	// Under cache.meta.mu:
	pieces  map[*list.Element]struct{}
	charged int64

	mu       sync.Mutex
	requests []*request // that are in flight
}

// Object opens a table of the given size, without I/O. The key must be unique to
// the table's content, across all databases and for all time.
func (c *Cache) Object(key [16]byte, size int64, store objstore.Store, name string) *Object {
	o := &Object{cache: c, id: diskcache.ID{Key: key, Size: size}, store: store, name: name, local: store.Traits().Local}
	if c != nil && c.disk != nil && !o.local {
		o.file = c.disk.File(o.id)
	}
	return o
}

func spanOf(off int64, n int) diskcache.Span { return diskcache.Span{Start: off, End: off + int64(n)} }

// onDisk reports whether the disk tier can hold these bytes.
func (o *Object) onDisk(off int64, n int) bool {
	return o.file != nil && off >= 0 && off <= o.id.Size-int64(n) && !o.closed.Load()
}

// Near reports whether TryRead can ever succeed.
func (o *Object) Near() bool { return o.local || o.file != nil }

// TryRead fills dst from the disk tier or from a local store, and reports whether
// it could. It never uses the network.
func (o *Object) TryRead(dst []byte, off int64) bool {
	if o.local {
		return o.store.ReadAt(context.Background(), o.name, dst, off) == nil
	}
	return o.readDisk(dst, off) == len(dst)
}

// readDisk fills as much of the start of dst as it can, and returns how much.
func (o *Object) readDisk(dst []byte, off int64) int {
	if !o.onDisk(off, len(dst)) {
		return 0
	}
	n := o.file.Read(dst, off)
	if n == len(dst) {
		o.cache.diskHits.Add(1)
	}
	return n
}

// Read fills dst from the disk tier or else from the store. Concurrent misses
// share one fetch. Its errors are the store's and the context's.
func (o *Object) Read(ctx context.Context, dst []byte, off int64, mode Mode) error {
	if o.local || mode == Bypass {
		return o.store.ReadAt(ctx, o.name, dst, off)
	}
	if mode == Metadata && o.onDisk(off, len(dst)) {
		o.file.MarkMetadata(spanOf(off, len(dst)))
	}
	waiter := flight.Waiter{Retries: 1}
	for {
		if err := ctx.Err(); err != nil {
			return err
		}
		n := o.readDisk(dst, off)
		if n == len(dst) {
			return nil
		}
		dst, off = dst[n:], off+int64(n)
		if again, err := o.fetch(ctx, &waiter, dst, off, mode); !again {
			if o.file != nil {
				o.cache.diskMisses.Add(1)
			}
			return err
		}
	}
}

// Discard drops bytes that failed the caller's checksum, so that the next read of
// them goes to the store.
func (o *Object) Discard(off int64, n int) {
	if o.onDisk(off, n) && o.file.Discard(spanOf(off, n)) {
		o.cache.diskFault(fmt.Errorf("the cached copy of %s failed its checksum at offset %d", o.name, off))
	}
}

// Fill puts a whole table that was just written into the disk tier, as far as
// there is room. It keeps no reference to data.
func (o *Object) Fill(data []byte) {
	if int64(len(data)) == o.id.Size && o.onDisk(0, len(data)) {
		o.file.Write(data, 0)
	}
}

// Preload fetches the table into the disk tier, as far as there is room. Without
// a disk tier it does nothing.
func (o *Object) Preload(ctx context.Context) error {
	fetches, running := errgroup.WithContext(ctx)
	fetches.SetLimit(preloadFetches)
	for off := int64(0); o.onDisk(off, 1) && running.Err() == nil; {
		gap, ok := o.file.NextGap(off, preloadChunk)
		if !ok {
			break
		}
		off = gap.End
		fetches.Go(func() error {
			memory := min(gap.Len(), minFetchMemory)
			if err := o.cache.fetchMemory.Acquire(running, memory); err != nil {
				return err
			}
			defer o.cache.fetchMemory.Release(memory)
			return o.fill(running, gap, func([]byte) {})
		})
	}
	if err := fetches.Wait(); err != nil {
		return err
	}
	return ctx.Err()
}

// Close releases the object's [Resident] pieces and blocks. If it is obsolete its
// values go too, and so do its bytes on disk unless another Object has them open.
// Reads in progress, and later ones, go to the store.
func (o *Object) Close(obsolete bool) {
	if o.closed.Swap(true) || o.cache == nil {
		return
	}
	o.cache.meta.release(o)
	o.blocks.Load().Close()
	if obsolete {
		o.cache.blocks.values.forget(o.id.Key, o.kept.Load())
	}
	if o.file != nil {
		o.file.Close(obsolete)
	}
}
