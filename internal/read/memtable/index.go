package memtable

import (
	"bytes"
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// maxLeap bounds the growth of an index in one step, in case fewer keys come than expected.
const maxLeap = 16

// An index is an open-addressed hash table of nodes. Each cell holds the top
// half of a key's hash and the ref of its node, or zero. It is replaced, never
// resized, so readers need no lock.
type index struct {
	cells []atomic.Uint64
	// nodes lists the keys in order of arrival. Its length is the most that the
	// cells may hold, and Table.keys says how much of it is filled.
	nodes []ref
}

// newIndex takes the cells from the arena, whose huge pages make a lookup much cheaper. So an
// index that has been replaced, which readers may still be using, stays until the table goes.
func newIndex(a *arena, cells int) *index {
	memory := a.side(8 * cells)
	return &index{unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&memory[0])), cells), make([]ref, cells/2+cells/8)}
}

func (x *index) size() int64 { return int64(4 * len(x.nodes)) }

// home scales a hash to a cell, keeping order, so that growing walks both
// tables from start to end.
func (x *index) home(tag uint64) int { return int(tag * uint64(len(x.cells)) >> 32) }

// find returns key's node and its cell or, failing that, the empty cell where it belongs.
func (x *index) find(a *arena, key []byte, h kv.Hash) (*node, *atomic.Uint64) {
	tag, mask := uint64(h)>>32, len(x.cells)-1
	for i := x.home(tag); ; i = (i + 1) & mask {
		cell := x.cells[i].Load()
		if cell == 0 {
			return nil, &x.cells[i]
		}
		if cell>>32 == tag {
			if n, stored := a.node(ref(cell)); bytes.Equal(stored, key) {
				return n, &x.cells[i]
			}
		}
	}
}

// warm fetches the cells of ops, and then their nodes, into the processor's cache. A miss
// takes as long as the rest of a write, but the processor can wait for many together.
func (x *index) warm(a *arena, ops []hashedOp) {
	for i := range ops {
		x.cells[x.home(uint64(ops[i].hash)>>32)].Load()
	}
	for i := range ops {
		tag := uint64(ops[i].hash) >> 32
		for at := x.home(tag); ; at = (at + 1) & (len(x.cells) - 1) {
			if cell := x.cells[at].Load(); cell == 0 {
				break
			} else if cell>>32 == tag {
				a.word(ref(cell)).Load()
				break
			}
		}
	}
}

func cellOf(h kv.Hash, r ref) uint64 { return uint64(h)>>32<<32 | uint64(r) }

// grown returns an index of twice the size or, once there is a good part of the expected
// number of keys, one that holds them all.
func (x *index) grown(a *arena, expected int) *index {
	cells := 2 * len(x.cells)
	for room := 2 * len(x.nodes); room < expected && expected <= maxLeap*len(x.nodes); room *= 2 {
		cells *= 2
	}
	y := newIndex(a, cells)
	copy(y.nodes, x.nodes)
	for i := range x.cells {
		if cell := x.cells[i].Load(); cell != 0 {
			at := y.home(cell >> 32)
			for y.cells[at].Load() != 0 {
				at = (at + 1) & (len(y.cells) - 1)
			}
			y.cells[at].Store(cell)
		}
	}
	return y
}
