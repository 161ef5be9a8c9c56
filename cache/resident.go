package cache

import (
	"container/list"
	"sync"
	"sync/atomic"
)

// A Resident holds one piece of a table's metadata, such as a partition of its
// filter, within the cache's budget. It is for the engine. The zero Resident is
// empty, and must not be copied.
type Resident[T any] struct {
	value atomic.Pointer[T]
	used  atomic.Bool
}

// Get returns the piece, or nil if it is not in memory. It takes no lock.
func (r *Resident[T]) Get() *T {
	value := r.value.Load()
	if value != nil && !r.used.Load() {
		r.used.Store(true)
	}
	return value
}

// Keep stores value if r is empty, and charges size bytes until the piece is
// evicted or o is closed. The next Get may already return nil.
func (r *Resident[T]) Keep(o *Object, value *T, size int64) {
	if o.cache == nil {
		r.value.CompareAndSwap(nil, value)
		return
	}
	t := &o.cache.meta
	t.mu.Lock()
	if size <= t.limit && !o.closed.Load() && r.value.CompareAndSwap(nil, value) {
		t.add(charge{r, o, size})
	}
	t.mu.Unlock()
	o.cache.offered(size)
}

// Charge counts n bytes of metadata that cannot be evicted, until o is closed.
func (o *Object) Charge(n int64) {
	if o.cache == nil {
		return
	}
	t := &o.cache.meta
	t.mu.Lock()
	if !o.closed.Load() {
		t.makeRoom(n)
		o.charged += n
		t.bytes.Add(n)
	}
	t.mu.Unlock()
	o.cache.offered(n)
}

func (r *Resident[T]) wasUsed() bool { return r.used.Swap(false) }
func (r *Resident[T]) evict()        { r.value.Store(nil) }

// A piece is a Resident of any type.
type piece interface {
	wasUsed() bool // since the last call
	evict()
}

type charge struct {
	piece piece
	owner *Object
	size  int64
}

// A metaTier bounds the pieces of all tables, and evicts them by CLOCK.
type metaTier struct {
	limit int64
	bytes atomic.Int64

	mu    sync.Mutex // also guards each Object's pieces and charged
	clock list.List  // of charge; the hand is at the front
}

func (t *metaTier) makeRoom(size int64) {
	for spared := t.clock.Len(); t.clock.Len() > 0 && t.bytes.Load()+size > t.limit; spared-- {
		if e := t.clock.Front(); spared > 0 && e.Value.(charge).piece.wasUsed() {
			t.clock.MoveToBack(e)
		} else {
			t.remove(e)
		}
	}
}

func (t *metaTier) add(c charge) {
	t.makeRoom(c.size)
	if c.owner.pieces == nil {
		c.owner.pieces = map[*list.Element]struct{}{}
	}
	c.owner.pieces[t.clock.PushBack(c)] = struct{}{}
	t.bytes.Add(c.size)
}

func (t *metaTier) remove(e *list.Element) {
	c := t.clock.Remove(e).(charge)
	c.piece.evict()
	delete(c.owner.pieces, e)
	t.bytes.Add(-c.size)
}

func (t *metaTier) release(o *Object) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for e := range o.pieces {
		t.remove(e)
	}
	t.bytes.Add(-o.charged)
}
