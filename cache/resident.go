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

// Peek is like Get, but does not count as a use.
func (r *Resident[T]) Peek() *T { return r.value.Load() }

// Keep stores value if r is empty, and charges size bytes until the piece is
// evicted or o is closed. The next Get may already return nil.
func (r *Resident[T]) Keep(o *Object, value *T, size int64) {
	r.store(value, &charge{piece: r, owner: o, size: size})
}

// KeepOnTrial is like Keep for a piece that may be of no use. Until its first Get it has
// only a small share of the RAM, and whatever nothing else wants.
func (r *Resident[T]) KeepOnTrial(o *Object, value *T, size int64) {
	r.store(value, &charge{piece: r, owner: o, size: size, onTrial: true})
}

func (r *Resident[T]) store(value *T, c *charge) {
	o := c.owner
	if o.cache == nil {
		r.value.CompareAndSwap(nil, value)
		return
	}
	t := &o.cache.meta
	t.mu.Lock()
	if c.size <= t.limit && !o.closed.Load() && r.value.CompareAndSwap(nil, value) {
		t.makeRoom(c.size)
		t.add(c)
	}
	t.mu.Unlock()
	o.cache.offered(c.size)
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

// MetadataLimit returns the most RAM that all pieces take together. It is for the engine.
func (c *Cache) MetadataLimit() int64 {
	if c == nil {
		return DefaultRAM / 2
	}
	return c.meta.limit
}

// A piece is a Resident of any type.
type piece interface {
	wasUsed() bool // since the last call
	evict()
}

type charge struct {
	piece   piece
	owner   *Object
	size    int64
	onTrial bool
}

// A metaTier bounds the pieces of all tables, and evicts them by CLOCK. A piece on trial
// waits in a queue, at whose end it joins the clock if it has been used.
type metaTier struct {
	limit      int64
	trialShare int64 // what pieces on trial may keep however short the RAM is
	bytes      atomic.Int64

	mu           sync.Mutex // also guards each Object's pieces and charged
	clock, trial list.List  // of *charge; the next to go is at the front
	trialBytes   int64
}

func (t *metaTier) makeRoom(size int64) {
	for spared := t.clock.Len(); t.clock.Len()+t.trial.Len() > 0 && t.bytes.Load()+size > t.limit; {
		switch e := t.clock.Front(); {
		case e == nil || t.trialBytes > t.trialShare:
			t.endTrial()
		case spared > 0 && e.Value.(*charge).piece.wasUsed():
			t.clock.MoveToBack(e)
			spared--
		default:
			t.remove(e).piece.evict()
		}
	}
}

// endTrial keeps or evicts the oldest piece on trial.
func (t *metaTier) endTrial() {
	c := t.remove(t.trial.Front())
	if !c.piece.wasUsed() {
		c.piece.evict()
		return
	}
	c.onTrial = false
	t.add(c)
}

// giveWay ends trials until the tier fits in room, if that is possible, and they take no more
// than half of its limit. It returns the bytes that it would not give up to rows and blocks.
func (t *metaTier) giveWay(room int64) int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.trialBytes > t.trialShare && (t.bytes.Load() > room || t.trialBytes > t.limit/2) {
		t.endTrial()
	}
	return t.bytes.Load() - max(t.trialBytes-t.trialShare, 0)
}

func (t *metaTier) add(c *charge) {
	queue := &t.clock
	if c.onTrial {
		queue = &t.trial
		t.trialBytes += c.size
	}
	if c.owner.pieces == nil {
		c.owner.pieces = map[*list.Element]struct{}{}
	}
	c.owner.pieces[queue.PushBack(c)] = struct{}{}
	t.bytes.Add(c.size)
}

func (t *metaTier) remove(e *list.Element) *charge {
	c, queue := e.Value.(*charge), &t.clock
	if c.onTrial {
		queue = &t.trial
		t.trialBytes -= c.size
	}
	queue.Remove(e)
	delete(c.owner.pieces, e)
	t.bytes.Add(-c.size)
	return c
}

func (t *metaTier) release(o *Object) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for e := range o.pieces {
		t.remove(e).piece.evict()
	}
	t.bytes.Add(-o.charged)
}
