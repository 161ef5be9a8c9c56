package objstore

import (
	"context"
	"time"
)

const (
	defaultLimit = 256
	// ownPermits is how many requests of each kind a client may always have in flight.
	ownPermits = 2
)

// A Limiter bounds the requests that the clients sharing it have in flight.
//
// A quarter of its places are for writes and the rest for reads, so neither
// waits behind the other. One client may fill only half of them, and each has two
// more of its own for every kind of request, so none can starve another.
type Limiter struct{ reads, writes semaphore }

// NewLimiter returns a Limiter of n places, or of 256 if n is not positive.
func NewLimiter(n int) *Limiter {
	if n <= 0 {
		n = defaultLimit
	}
	return &Limiter{reads: make(semaphore, n-n/4), writes: make(semaphore, n/4)}
}

// A semaphore counts places: a send takes a place, and a receive returns it.
type semaphore chan struct{}

// A lane admits one kind of request of one client. A request needs a place in
// own, or one in both share and pool.
type lane struct{ own, share, pool semaphore }

// A permit is the places that a request holds.
type permit [2]semaphore

// lanes returns the lanes of a new client. A nil Limiter is one for it alone.
func (l *Limiter) lanes() (lanes [opCount]lane) {
	parts := 2
	if l == nil {
		l, parts = NewLimiter(defaultLimit), 1
	}
	reads, writes := make(semaphore, cap(l.reads)/parts), make(semaphore, cap(l.writes)/parts)
	for op := range opCount {
		lanes[op] = lane{make(semaphore, ownPermits), reads, l.reads}
		if op == opPut || op == opDelete {
			lanes[op].share, lanes[op].pool = writes, l.writes
		}
	}
	return lanes
}

func (p semaphore) tryTake() bool {
	select {
	case p <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l *lane) tryEnter() (permit, bool) {
	if l.share.tryTake() {
		if l.pool.tryTake() {
			return permit{l.share, l.pool}, true
		}
		<-l.share
	}
	return permit{l.own}, l.own.tryTake()
}

// enter waits for a place until ctx ends or giveUp, which it asks at each
// interval, says so.
func (l *lane) enter(ctx context.Context, interval time.Duration, giveUp func() bool) (permit, bool) {
	if t, ok := l.tryEnter(); ok {
		return t, true
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	var held permit
	for next := l.share; ; {
		select {
		case next <- struct{}{}:
			if next == l.pool {
				return permit{l.share, l.pool}, true
			}
			held, next = permit{l.share}, l.pool
		case l.own <- struct{}{}:
			held.leave()
			return permit{l.own}, true
		case <-tick.C:
			if giveUp() {
				held.leave()
				return permit{}, false
			}
		case <-ctx.Done():
			held.leave()
			return permit{}, false
		}
	}
}

func (t permit) leave() {
	for _, p := range t {
		if p != nil {
			<-p
		}
	}
}
