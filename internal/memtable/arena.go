package memtable

import (
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/offheap"
)

const (
	firstChunk = 1 << 10
	fullChunk  = 1 << 20
	align      = 8
	offsetBits = 17 // fullChunk / align
)

// A ref locates a record: a chunk number, then an offset in units of align.
// Later records have higher refs, and zero is no record.
type ref uint32

// An arena only grows. One goroutine allocates, and any may read a record whose
// ref it has loaded atomically.
type arena struct {
	chunks atomic.Pointer[[][]byte]
	free   []byte // the rest of the last chunk
	next   ref
	size   int64
}

func (a *arena) alloc(n int) (ref, []byte) {
	n = (n + align - 1) &^ (align - 1)
	if n > len(a.free) {
		a.grow(n)
	}
	at, b := a.next, a.free[:n]
	a.free, a.next, a.size = a.free[n:], a.next+ref(n/align), a.size+int64(n)
	return at, b
}

// grow starts a chunk. Chunks begin small, because a process may hold thousands
// of nearly empty memtables. A record larger than a full chunk gets its own.
func (a *arena) grow(n int) {
	chunks := [][]byte{nil} // chunk zero is unused, so that no ref is zero
	if old := a.chunks.Load(); old != nil {
		chunks = *old
	}
	size := min(firstChunk<<min(len(chunks)-1, 10), fullChunk)
	a.size += int64(len(a.free))
	a.free, a.next = offheap.Alloc(max(size, n)), ref(len(chunks))<<offsetBits
	chunks = append(chunks, a.free)
	a.chunks.Store(&chunks)
}

func (a *arena) at(r ref) []byte {
	return (*a.chunks.Load())[r>>offsetBits][int(r&(1<<offsetBits-1))*align:]
}

func (a *arena) release() {
	if chunks := a.chunks.Swap(nil); chunks != nil {
		for _, chunk := range *chunks {
			offheap.Free(chunk)
		}
	}
}

// A node stands for one key, whose bytes follow it.
type node struct {
	newest atomic.Uint32 // the ref of a version
	size   uint32
}

// A version is one write to a key. Its value follows it.
type version struct {
	seq              kv.Seq
	written, expires kv.Time
	older            ref
	size             uint32
	// credit is how many more bytes of operands may pile up on this version
	// before they are folded.
	credit int32
	kind   kv.Kind
	exempt bool // the write conflicts with no transaction
	folded bool // it sums up all older versions
}

const (
	nodeSize    = int(unsafe.Sizeof(node{}))
	versionSize = int(unsafe.Sizeof(version{}))
)

func (a *arena) node(r ref) (n *node, key []byte) {
	b := a.at(r)
	n = (*node)(unsafe.Pointer(&b[0]))
	end := nodeSize + int(n.size)
	return n, b[nodeSize:end:end]
}

func (a *arena) key(r ref) []byte {
	_, key := a.node(r)
	return key
}

func (a *arena) version(r ref) (v *version, value []byte) {
	b := a.at(r)
	v = (*version)(unsafe.Pointer(&b[0]))
	end := versionSize + int(v.size)
	return v, b[versionSize:end:end]
}

func (a *arena) addNode(key []byte) (ref, *node) {
	r, b := a.alloc(nodeSize + len(key))
	n := (*node)(unsafe.Pointer(&b[0]))
	*n = node{size: uint32(len(key))}
	copy(b[nodeSize:], key)
	return r, n
}

func (a *arena) addVersion(v *version, value []byte) ref {
	r, b := a.alloc(versionSize + len(value))
	v.size = uint32(len(value))
	*(*version)(unsafe.Pointer(&b[0])) = *v
	copy(b[versionSize:], value)
	return r
}
