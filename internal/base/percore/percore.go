// Package percore splits state into a stripe for each core, so that cores which do the same
// work write no memory in common.
//
// A goroutine may move to another core at any time, and GOMAXPROCS may change. So two
// goroutines can meet in one stripe, and each stripe must be safe for concurrent use.
package percore

import (
	"math/bits"
	"runtime"
	_ "unsafe" // for go:linkname
)

// Stripes returns how many stripes give each core its own. It is a power of two.
func Stripes() int { return 1 << bits.Len(uint(runtime.GOMAXPROCS(0)-1)) }

// Mine returns the caller's stripe. The number of stripes must be a power of two.
func Mine[T any](stripes []T) *T {
	processor := procPin()
	procUnpin()
	return &stripes[processor&(len(stripes)-1)]
}

// procPin returns the number of the scheduler's processor on which the caller runs. Go has
// no public way to learn it, but the runtime promises to keep these two for packages that
// link to them. Libraries of striped counters go through a sync.Pool, which is far slower.
//
//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()
