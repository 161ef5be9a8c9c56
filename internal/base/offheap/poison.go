package offheap

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	poisonByte = 0xdb
	// smallKept is how many free buffers of each size below Min are kept for reuse.
	smallKept = 8
)

// poison is the state of the mode that Poison turns on.
var poison struct {
	users atomic.Int32

	mu    sync.Mutex
	free  map[*byte]struct{} // the first byte of each buffer that awaits reuse
	small [bits.UintSize][][]byte
}

// Poison is for tests. Until stop is called, buffers of every size are reused, and
// Free overwrites them, so that a use after Free shows as wrong data. Freeing a
// buffer twice panics.
func Poison() (stop func()) {
	poison.mu.Lock()
	defer poison.mu.Unlock()
	if poison.users.Add(1) == 1 {
		poison.free, poison.small = map[*byte]struct{}{}, [bits.UintSize][][]byte{}
	}
	return func() { poison.users.Add(-1) }
}

func poisoning() bool { return poison.users.Load() > 0 }

// allocSmall returns a buffer of a size below Min, and prefers one that was freed.
// Its capacity is n, as it is outside tests.
func allocSmall(n int) []byte {
	poison.mu.Lock()
	defer poison.mu.Unlock()
	kept := &poison.small[bits.Len(uint(n))]
	for i, b := range *kept {
		if cap(b) >= n && n > 0 {
			*kept = append((*kept)[:i], (*kept)[i+1:]...)
			delete(poison.free, &b[0])
			return b[:n:n]
		}
	}
	return make([]byte, n)
}

// markLent notes that a large buffer is in use again.
func markLent(b []byte) {
	poison.mu.Lock()
	defer poison.mu.Unlock()
	delete(poison.free, &b[0])
}

// markFree overwrites b, and keeps it for allocSmall if it is small.
func markFree(b []byte) {
	b = b[:cap(b)]
	b[0] = poisonByte
	for done := 1; done < len(b); done *= 2 {
		copy(b[done:], b[:done])
	}
	poison.mu.Lock()
	defer poison.mu.Unlock()
	if _, twice := poison.free[&b[0]]; twice {
		panic("offheap: a buffer was freed twice")
	}
	poison.free[&b[0]] = struct{}{}
	if len(b) >= Min {
		return
	}
	kept := &poison.small[bits.Len(uint(len(b)))]
	if len(*kept) == smallKept {
		delete(poison.free, &(*kept)[0][0])
		*kept = append((*kept)[:0], (*kept)[1:]...)
	}
	*kept = append(*kept, b)
}
