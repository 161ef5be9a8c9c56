package memtable

import (
	"encoding/binary"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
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
	_       [64]byte // readers load only what is above
	buffers [][]byte
	sides   [][]byte // the buffers that hold no records
	free    []byte   // the rest of the last buffer
	next    ref
	size    int64

	spare     atomic.Pointer[[]byte] // a full chunk whose pages are resident
	wantSpare bool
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
	buffer := a.buffer(size)
	a.size += int64(len(a.free))
	a.buffers, a.free, a.next = append(a.buffers, buffer), buffer[:cap(buffer)], ref(len(chunks))<<offsetBits
	for at := 0; at < len(a.free); at += fullChunk {
		chunks = append(chunks, a.free[at:])
	}
	a.chunks.Store(&chunks)
}

// buffer returns the spare if that will do, and in a large arena asks for the next.
func (a *arena) buffer(size int) []byte {
	if size == fullChunk {
		a.wantSpare = a.size >= 4*fullChunk
		if spare := a.spare.Swap(nil); spare != nil {
			return *spare
		}
	}
	return offheap.Alloc(size)
}

// side returns n zero bytes that last as long as the arena, and that no ref can locate.
func (a *arena) side(n int) []byte {
	buffer := offheap.Alloc(n)
	clear(buffer)
	a.sides, a.size = append(a.sides, buffer), a.size+int64(n)
	return buffer
}

func (a *arena) at(r ref) []byte {
	return (*a.chunks.Load())[r>>offsetBits][int(r&(1<<offsetBits-1))*align:]
}

func (a *arena) release() {
	a.chunks.Store(nil)
	if spare := a.spare.Swap(nil); spare != nil {
		offheap.Free(*spare)
	}
	for _, buffer := range slices.Concat(a.buffers, a.sides) {
		offheap.Free(buffer)
	}
}

// A node stands for one key, whose bytes follow it.
type node struct {
	newest atomic.Uint32 // the ref of a version
	size   uint32
	// bytes is the size of the key's last value and of the operands since. Only the
	// writer uses it.
	bytes int32
	// versions counts the key's versions, also only for the writer.
	versions uint32
}

// A stamp is what the versions of one batch share.
type stamp struct {
	seq     kv.Seq
	written kv.Time
}

// A version is one write to a key. Its expiry follows it, if it has one, and then
// its value.
type version struct {
	older, stamp ref
	size         uint32
	kind         kv.Kind
	expiring     bool
	exempt       bool // the write conflicts with no transaction
	folded       bool // it sums up all older versions
}

// final reports whether a read that sees v needs no older version.
func (v *version) final() bool { return v.kind != kv.Operand || v.folded || v.older == 0 }

const (
	nodeSize    = int(unsafe.Sizeof(node{}))
	stampSize   = int(unsafe.Sizeof(stamp{}))
	versionSize = int(unsafe.Sizeof(version{}))
	expirySize  = 8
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

func (a *arena) stamp(r ref) *stamp { return (*stamp)(unsafe.Pointer(&a.at(r)[0])) }

func (a *arena) version(r ref) *version { return (*version)(unsafe.Pointer(&a.at(r)[0])) }

// content returns what follows the version at r.
func (a *arena) content(r ref, v *version) (value []byte, expires kv.Time) {
	b := a.at(r)[versionSize:]
	if v.expiring {
		b, expires = b[expirySize:], kv.Time(binary.NativeEndian.Uint64(b))
	}
	return b[:v.size:v.size], expires
}

func (a *arena) addStamp(s stamp) ref {
	r, _ := a.alloc(stampSize)
	*a.stamp(r) = s
	return r
}

// addNode adds a key that has no version yet, and that no reader can see.
func (a *arena) addNode(key []byte) (ref, *node) {
	r, b := a.alloc(nodeSize + len(key))
	n := (*node)(unsafe.Pointer(&b[0]))
	*n = node{size: uint32(len(key))}
	copy(b[nodeSize:], key)
	return r, n
}

// addVersion makes v the newest version of n.
func (a *arena) addVersion(n *node, v version, value []byte, expires kv.Time) {
	v.older, v.size, v.expiring = ref(n.newest.Load()), uint32(len(value)), expires != 0
	head := versionSize
	if v.expiring {
		head += expirySize
	}
	r, b := a.alloc(head + len(value))
	*(*version)(unsafe.Pointer(&b[0])) = v
	if v.expiring {
		binary.NativeEndian.PutUint64(b[versionSize:], uint64(expires))
	}
	copy(b[head:], value)
	n.newest.Store(uint32(r))
}

// word returns the first word of a record. Loading it, for nothing, is the only
// way that Go offers to start fetching memory early.
func (a *arena) word(r ref) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&a.at(r)[0])) }

// fetch starts to bring records into the processor's cache.
func (a *arena) fetch(records []ref) {
	for _, r := range records {
		a.word(r).Load()
	}
}

// warm fetches up to lookahead nodes into the processor's cache, and then, a layer
// at a time, the versions that reading them takes.
func (a *arena) warm(nodes []ref) {
	var room [lookahead]ref
	layer := room[:len(nodes)]
	for i, r := range nodes {
		layer[i] = ref(a.word(r).Load())
	}
	for depth := 0; len(layer) > 0 && depth <= foldAfter; depth++ {
		a.fetch(layer)
		next := layer[:0]
		for _, r := range layer {
			v := a.version(r)
			a.word(v.stamp).Load()
			if !v.final() {
				next = append(next, v.older)
			}
		}
		layer = next
	}
}
