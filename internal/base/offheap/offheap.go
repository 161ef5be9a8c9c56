// Package offheap lends large buffers that Go's collector does not count.
//
// The collector lets the heap grow to twice what is live, which would double
// the cost of every memtable and cache. These buffers are mapped directly
// instead. They are never unmapped, only emptied, so a stray reference to a
// freed one cannot crash the process.
package offheap

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	// Min is the size below which buffers come from the Go heap.
	Min = 256 << 10
	// minWarm and maxWarm bound the freed bytes that stay resident for quick reuse.
	minWarm, maxWarm = 4 << 20, 96 << 20
)

// A class holds the free buffers of one power-of-two size.
type class struct{ warm, cold [][]byte }

var (
	mu      sync.Mutex
	classes [bits.UintSize]class
	warm    int
	allowed int64 // the sum of what AllowSpare has granted
	lent    atomic.Int64
)

// Alloc returns n bytes of arbitrary content. The capacity is rounded up to a
// power of two; what lies well past the last byte written costs no memory.
func Alloc(n int) []byte {
	if n < Min {
		if poisoning() {
			return allocSmall(n)
		}
		return make([]byte, n)
	}
	shift := bits.Len(uint(n - 1))
	lent.Add(1 << shift)
	if b := reuse(&classes[shift]); b != nil {
		if poisoning() {
			markLent(b[:n])
		}
		return b[:n]
	}
	return reserve(1 << shift)[:n]
}

// Size returns the capacity of the buffer that Alloc(n) returns.
func Size(n int) int {
	if n < Min {
		return n
	}
	return 1 << bits.Len(uint(n-1))
}

// AllowSpare lets n more freed bytes stay resident for reuse, until withdraw is called.
// Each budget grants a part of itself, so what is kept follows the budgets in use.
func AllowSpare(n int64) (withdraw func()) {
	n = min(n, maxWarm)
	mu.Lock()
	defer mu.Unlock()
	allowed += n
	return sync.OnceFunc(func() {
		mu.Lock()
		allowed -= n
		excess := warm > warmLimit()
		mu.Unlock()
		if excess {
			Trim()
		}
	})
}

// warmLimit is called with mu held.
func warmLimit() int { return int(min(max(allowed, minWarm), maxWarm)) }

func reuse(c *class) (b []byte) {
	mu.Lock()
	defer mu.Unlock()
	if n := len(c.warm); n > 0 {
		b, c.warm = c.warm[n-1], c.warm[:n-1]
		warm -= cap(b)
	} else if n := len(c.cold); n > 0 {
		b, c.cold = c.cold[n-1], c.cold[:n-1]
	}
	return b
}

// Grow returns b, or a copy that replaces it, with room for n more bytes.
// b must be nil or come from this package.
func Grow(b []byte, n int) []byte {
	if len(b)+n <= cap(b) {
		return b
	}
	bigger := Alloc(max(len(b)+n, 2*cap(b)))[:len(b)]
	copy(bigger, b)
	Free(b)
	return bigger
}

// Free takes back a buffer from Alloc or Grow. It may have been resliced, as
// long as it keeps its start and capacity.
func Free(b []byte) {
	if poisoning() && cap(b) > 0 {
		markFree(b)
	}
	if cap(b) < Min {
		return
	}
	lent.Add(-int64(cap(b)))
	mu.Lock()
	keep := warm+cap(b) <= warmLimit()
	if keep {
		c := &classes[bits.Len(uint(cap(b)-1))]
		c.warm = append(c.warm, b)
		warm += cap(b)
	}
	mu.Unlock()
	if !keep {
		decommit(b)
	}
}

// Trim gives the memory of every free buffer back to the system.
func Trim() {
	var all [][]byte
	mu.Lock()
	for i := range classes {
		all = append(all, classes[i].warm...)
		classes[i].warm = nil
	}
	warm = 0
	mu.Unlock()
	for _, b := range all {
		decommit(b)
	}
}

// Lent returns the capacity of all buffers that have not been freed.
func Lent() int64 { return lent.Load() }

func decommit(b []byte) {
	if !empty(b[:cap(b)]) {
		return
	}
	mu.Lock()
	defer mu.Unlock()
	c := &classes[bits.Len(uint(cap(b)-1))]
	c.cold = append(c.cold, b)
}
