package quota

import (
	"container/list"
	"context"
	"sync"
)

const (
	// minTurn stands for the goroutine and the request that even a tiny read needs.
	minTurn = 16 << 10
	// laneFloor is what a lane may use even when the gate is full.
	laneFloor = 128 << 10
)

// A Gate bounds the bytes that the callers of several lanes hold at once.
//
// Within a lane, callers pass in the order of their arrival. Between lanes, the one
// that holds least goes first, and each may always hold a little. So a database whose
// store stalls cannot stop another, as it could with a plain semaphore.
type Gate struct {
	limit int64

	mu      sync.Mutex
	used    int64
	waiting map[*Lane]struct{} // the lanes that have waiters
}

// NewGate returns a gate for this many bytes.
func NewGate(limit int64) *Gate { return &Gate{limit: limit, waiting: map[*Lane]struct{}{}} }

// A Lane is one database's way through a gate.
type Lane struct {
	gate *Gate

	// Under gate.mu:
	used    int64
	waiters list.List // of *waiter
}

type waiter struct {
	size     int64
	admitted chan struct{}
}

// Lane returns a new lane.
func (g *Gate) Lane() *Lane { return &Lane{gate: g} }

// A Turn is a caller's hold on some of a gate. The zero Turn holds nothing.
type Turn struct {
	lane *Lane
	size int64
	// Waited says that others went first, and so may have cached what the caller needs.
	Waited bool
}

// Enter waits until n bytes are free. More than half the gate counts as half, so
// that one huge row holds up nobody. The caller must not enter the same gate again,
// nor run a user's code, before it leaves.
func (l *Lane) Enter(ctx context.Context, n int) (Turn, error) {
	g := l.gate
	turn := Turn{lane: l, size: min(max(int64(n), minTurn), g.limit/2)}
	g.mu.Lock()
	if l.waiters.Len() == 0 && l.fits(turn.size) {
		l.add(turn.size)
		g.mu.Unlock()
		return turn, nil
	}
	w := &waiter{size: turn.size, admitted: make(chan struct{})}
	place := l.waiters.PushBack(w)
	g.waiting[l] = struct{}{}
	g.mu.Unlock()

	select {
	case <-w.admitted:
		turn.Waited = true
		return turn, nil
	case <-ctx.Done():
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	select {
	case <-w.admitted:
		l.add(-w.size)
	default:
		l.remove(place)
	}
	g.admit()
	return Turn{}, ctx.Err()
}

// Leave ends the turn. It may be called more than once.
func (t *Turn) Leave() {
	if t.lane == nil {
		return
	}
	g := t.lane.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	t.lane.add(-t.size)
	t.lane = nil
	g.admit()
}

func (l *Lane) fits(n int64) bool {
	return l.used == 0 || l.used+n <= laneFloor || l.gate.used+n <= l.gate.limit
}

func (l *Lane) add(n int64) {
	l.used += n
	l.gate.used += n
}

func (l *Lane) remove(place *list.Element) *waiter {
	w := l.waiters.Remove(place).(*waiter)
	if l.waiters.Len() == 0 {
		delete(l.gate.waiting, l)
	}
	return w
}

// admit lets waiters in for as long as one fits.
func (g *Gate) admit() {
	for len(g.waiting) > 0 {
		var next *Lane
		for l := range g.waiting {
			if l.fits(l.waiters.Front().Value.(*waiter).size) && (next == nil || l.used < next.used) {
				next = l
			}
		}
		if next == nil {
			return
		}
		w := next.remove(next.waiters.Front())
		next.add(w.size)
		close(w.admitted)
	}
}
