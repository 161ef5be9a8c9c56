// Package spin has a mutex for locks that are held only briefly.
package spin

import (
	"sync"
	"sync/atomic"
)

const (
	// maxSpinners bounds the goroutines that try for the lock without sleeping.
	maxSpinners = 2
	// spins is how often each of them tries.
	spins = 3000
)

// A Mutex is for a lock that is held for less time than it takes to sleep and wake. So
// a goroutine first tries it for a few microseconds. A sync.Mutex does that only while
// its processor has nothing else to run, which is never so in a busy server.
type Mutex struct {
	sync.Mutex
	spinners atomic.Int32
}

// Lock takes the lock.
func (l *Mutex) Lock() {
	if !l.TryLock() && !l.spin() {
		l.Mutex.Lock()
	}
}

func (l *Mutex) spin() (locked bool) {
	if l.spinners.Add(1) <= maxSpinners {
		for i := 0; i < spins && !locked; i++ {
			locked = l.TryLock()
		}
	}
	l.spinners.Add(-1)
	return locked
}
