package rowcache

import (
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/offheap"
)

// A tag is the part of a key's hash that a shard keeps.
type tag uint32

const (
	tagBits  = 28
	golden   = 0x9e3779b97f4a7c15
	minSlots = 8
)

// A slot packs a row's tag (28 bits), count (4), position (31) and a set bit, so
// only an empty slot is zero.
type slot uint64

func newSlot(t tag, n count, pos position) slot {
	return slot(t)<<36 | slot(n)<<32 | slot(pos<<1|1)
}

func (e slot) tag() tag           { return tag(e >> 36) }
func (e slot) count() count       { return count(e>>32) & maxCount }
func (e slot) position() position { return position(e) >> 1 }

// An index is a hash table with linear probing, at most three quarters full.
type index struct {
	slots words
	rows  int
}

func (x *index) get(i int) slot    { return slot(atomic.LoadUint64(&x.slots.at[i])) }
func (x *index) set(i int, e slot) { x.slots.at[i] = uint64(e) }
func (x *index) home(t tag) int    { return int(t) & (len(x.slots.at) - 1) }
func (x *index) next(i int) int    { return (i + 1) & (len(x.slots.at) - 1) }

// publish is like set while other cores may be reading the slot.
func (x *index) publish(i int, e slot) { atomic.StoreUint64(&x.slots.at[i], uint64(e)) }

// slotAt finds the slot of the live row at pos.
func (x *index) slotAt(t tag, pos position) int {
	i := x.home(t)
	for x.get(i) == 0 || x.get(i).position() != pos&positionMask {
		i = x.next(i)
	}
	return i
}

// growth returns the bytes by which the next insert would enlarge the index and
// the sketch that follows it.
func (x *index) growth() int64 {
	if 4*(x.rows+1) <= 3*len(x.slots.at) {
		return 0
	}
	return 12 * int64(max(len(x.slots.at), minSlots))
}

func (x *index) insert(e slot) {
	if x.growth() > 0 {
		x.resize(max(2*len(x.slots.at), minSlots))
	}
	x.place(e)
	x.rows++
}

// shrink halves an index that is mostly empty, and reports whether it did.
func (x *index) shrink() bool {
	if len(x.slots.at) <= minSlots || 4*x.rows > len(x.slots.at) {
		return false
	}
	x.resize(len(x.slots.at) / 2)
	return true
}

func (x *index) place(e slot) {
	i := x.home(e.tag())
	for x.get(i) != 0 {
		i = x.next(i)
	}
	x.set(i, e)
}

func (x *index) resize(n int) {
	old := x.slots
	x.slots = newWords(n)
	for _, e := range old.at {
		if e != 0 {
			x.place(slot(e))
		}
	}
	old.free()
}

// delete empties slot i and moves back the slots that probed past it.
func (x *index) delete(i int) {
	mask := len(x.slots.at) - 1
	for j := x.next(i); x.get(j) != 0; j = x.next(j) {
		if e := x.get(j); (j-x.home(e.tag()))&mask >= (j-i)&mask {
			x.set(i, e)
			i = j
		}
	}
	x.set(i, 0)
	x.rows--
}

func (x *index) halveCounts() {
	const field = uint64(maxCount) << 32
	for i, e := range x.slots.at {
		x.slots.at[i] = e&^field | (e&field)>>1&field
	}
}

// words is a zeroed array outside the Go heap.
type words struct {
	at  []uint64
	mem []byte
}

func newWords(n int) words {
	mem := offheap.Alloc(8 * n)
	clear(mem)
	return words{unsafe.Slice((*uint64)(unsafe.Pointer(unsafe.SliceData(mem))), n), mem}
}

func (w words) free() { offheap.Free(w.mem) }
