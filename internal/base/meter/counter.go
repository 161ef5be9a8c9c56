package meter

import (
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/percore"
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
		c.stripes.CompareAndSwap(nil, new(make([]stripe, percore.Stripes())))
	}
	return percore.Mine(*c.stripes.Load()).sum.Add(n)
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
