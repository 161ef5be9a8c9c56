package storetest

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

// reportEvery is the longest that a transfer goes without reporting its progress.
const reportEvery = 250 * time.Millisecond

// A Link is a network of limited bandwidth. The bodies that cross it in one
// direction share its speed equally, whichever [Faulty] they belong to.
type Link struct{ up, down pipe }

// NewLink returns a Link that carries bitsPerSecond in each direction.
func NewLink(bitsPerSecond int64) *Link {
	rate := float64(bitsPerSecond) / 8
	return &Link{up: pipe{rate: rate}, down: pipe{rate: rate}}
}

// Carried returns the bytes that have gone to the store and come from it, those
// of cancelled transfers included.
func (l *Link) Carried() (up, down int64) { return l.up.total(), l.down.total() }

// A pipe is one direction of a Link.
type pipe struct {
	rate float64 // in bytes a second

	mu      sync.Mutex
	flows   []*flow
	settled time.Time // the flows have had their shares up to this moment
	timer   *time.Timer
	carried int64
}

type flow struct {
	moved          func(n int)
	size, reported int
	sent           float64
	done           chan time.Time
}

// carry sends size bytes through p, as a part of the request that ctx belongs to.
func (f *Faulty) carry(ctx context.Context, p *pipe, size int) error {
	if size == 0 {
		return nil
	}
	body := &flow{moved: func(n int) { transfer.Moved(ctx, n) }, size: size, done: make(chan time.Time)}
	p.change(func() { p.flows = append(p.flows, body) })
	err := f.wait(ctx, body.done)
	if err != nil {
		p.change(func() { p.flows = slices.DeleteFunc(p.flows, func(other *flow) bool { return other == body }) })
	}
	return err
}

func (p *pipe) total() (carried int64) {
	p.change(func() { carried = p.carried })
	return carried
}

// change brings the flows up to date, calls edit, and sets the timer for the next event.
func (p *pipe) change(edit func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle()
	edit()
	if p.timer != nil {
		p.timer.Stop()
	}
	if len(p.flows) == 0 {
		return
	}
	next := reportEvery.Seconds()
	for _, f := range p.flows {
		next = min(next, (float64(f.size)-f.sent)*float64(len(p.flows))/p.rate)
	}
	p.timer = time.AfterFunc(time.Duration(math.Ceil(next*1e9))+1, func() { p.change(func() {}) })
}

func (p *pipe) settle() {
	now := time.Now()
	share := now.Sub(p.settled).Seconds() * p.rate / float64(max(len(p.flows), 1))
	p.settled = now
	p.flows = slices.DeleteFunc(p.flows, func(f *flow) bool {
		f.sent = min(f.sent+share, float64(f.size))
		n := int(f.sent) - f.reported
		f.reported += n
		p.carried += int64(n)
		f.moved(n)
		if f.reported < f.size {
			return false
		}
		close(f.done)
		return true
	})
}
