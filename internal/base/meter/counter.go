package meter

import (
	"math/bits"
	"runtime"
	"sync/atomic"
	_ "unsafe" // for go:linkname
)

// A Counter is a sum with a stripe for each core. It takes that memory when it is first used.
type Counter struct {
	stripes atomic.Pointer[[]stripe] // their number is a power of two
}

// A stripe has a cache line to itself.
type stripe struct {
	sum atomic.Int64
	_   [56]byte
}

// Add adds n.
func (c *Counter) Add(n int64) { c.add(n) }

// add returns the new sum of the stripe that it chose.
func (c *Counter) add(n int64) int64 {
	if c.stripes.Load() == nil {
		c.stripes.CompareAndSwap(nil, new(make([]stripe, 1<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)))))
	}
	stripes := *c.stripes.Load()
	processor := procPin()
	procUnpin()
	return stripes[processor&(len(stripes)-1)].sum.Add(n)
}

// Load returns the sum.
func (c *Counter) Load() (sum int64) {
	if stripes := c.stripes.Load(); stripes != nil {
		for i := range *stripes {
			sum += (*stripes)[i].sum.Load()
		}
	}
	return sum
}

// procPin returns the number of the scheduler's processor on which the caller runs. Go has
// no public way to learn it, but the runtime promises to keep these two for packages that
// link to them. Libraries of striped counters go through a sync.Pool, which is far slower.
//
//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()
