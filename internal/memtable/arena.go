package memtable

import (
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/offheap"
)

const (
	firstChunk = 1 << 10
	fullChunk  = 2 << 20
	align      = 8
	offsetBits = 18 // fullChunk / align
)

// A ref locates a record: a chunk number, then an offset in units of align.
// Later records have higher refs, and zero is no record.
type ref uint32

// An arena only grows. One goroutine allocates, and any may read a record whose
// ref it has loaded atomically.
type arena struct {
	chunks  atomic.Pointer[[][]byte]
	buffers [][]byte
	free    []byte // the rest of the last buffer
	next    ref
	size    int64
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

// grow starts a buffer. Buffers begin small, because a process may hold thousands
// of nearly empty memtables, and hold several records however large those are. A
// long buffer takes several chunk numbers.
func (a *arena) grow(n int) {
	chunks := [][]byte{nil} // chunk zero is unused, so that no ref is zero
	if old := a.chunks.Load(); old != nil {
		chunks = *old
	}
	size := max(min(firstChunk<<min(len(a.buffers), 11), fullChunk), n, min(8*n, int(a.size), 8*fullChunk))
	buffer := offheap.Alloc(size)
	a.size += int64(len(a.free))
	a.buffers, a.free, a.next = append(a.buffers, buffer), buffer[:cap(buffer)], ref(len(chunks))<<offsetBits
	for at := 0; at < len(a.free); at += fullChunk {
		chunks = append(chunks, a.free[at:])
	}
	a.chunks.Store(&chunks)
}

func (a *arena) at(r ref) []byte {
	return (*a.chunks.Load())[r>>offsetBits][int(r&(1<<offsetBits-1))*align:]
}

func (a *arena) release() {
	a.chunks.Store(nil)
	for _, buffer := range a.buffers {
		offheap.Free(buffer)
	}
}

// A node stands for one key, whose bytes follow it.
type node struct {
	newest atomic.Uint32 // the ref of a version
	size   uint32
	// credit is how many more bytes of operands may pile up before they are
	// folded. Only the writer uses it.
	credit int32
}

// A version is one write to a key. Its value follows it.
type version struct {
	seq              kv.Seq
	written, expires kv.Time
	older            ref
	size             uint32
	kind             kv.Kind
	exempt           bool // the write conflicts with no transaction
	folded           bool // it sums up all older versions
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

// addNode adds a key with its first version. No reader can see it yet.
func (a *arena) addNode(key []byte, v *version, value []byte) (ref, *node) {
	r, b := a.alloc(nodeSize + len(key))
	n := (*node)(unsafe.Pointer(&b[0]))
	n.size = uint32(len(key))
	copy(b[nodeSize:], key)
	*(*ref)(unsafe.Pointer(&n.newest)) = a.addVersion(v, value)
	return r, n
}

// word returns the first word of a record. Loading it, for nothing, is the only
// way that Go offers to start fetching memory early.
func (a *arena) word(r ref) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&a.at(r)[0])) }

// warm fetches nodes, and then their newest versions, into the processor's cache.
func (a *arena) warm(nodes []ref) {
	for _, r := range nodes {
		a.word(r).Load()
	}
	for _, r := range nodes {
		a.word(ref(a.word(r).Load())).Load()
	}
}

func (a *arena) addVersion(v *version, value []byte) ref {
	r, b := a.alloc(versionSize + len(value))
	v.size = uint32(len(value))
	*(*version)(unsafe.Pointer(&b[0])) = *v
	copy(b[versionSize:], value)
	return r
}
