package db

import (
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/percore"
)

// open is what a program has taken from one handle and must close.
type open struct{ snapshots, cursors, transactions, feeds openSet }

func newOpen() *open { return &open{newOpenSet(), newOpenSet(), newOpenSet(), newOpenSet()} }

// An openSet lists things of one kind that are open. Every scan enters and leaves one, so
// that allocates nothing, and takes only a lock of the caller's own core.
type openSet struct {
	origin  time.Time
	stripes []openStripe
}

type openStripe struct {
	mu    sync.Mutex
	items []openItem
	free  []int // the places in items that are unused
	_     [72]byte
}

type openItem struct {
	used     bool
	since    time.Duration // after the set's origin
	snapshot *Snapshot     // if it is one
}

// A listing is one thing's place in an openSet.
type listing struct {
	stripe *openStripe
	place  int
}

func newOpenSet() openSet { return openSet{time.Now(), make([]openStripe, percore.Stripes())} }

func (s *openSet) add(snapshot *Snapshot) listing {
	item, stripe := openItem{true, time.Since(s.origin), snapshot}, percore.Mine(s.stripes)
	stripe.mu.Lock()
	defer stripe.mu.Unlock()
	if len(stripe.free) == 0 {
		stripe.items, stripe.free = append(stripe.items, openItem{}), append(stripe.free, len(stripe.items))
	}
	last := len(stripe.free) - 1
	place := stripe.free[last]
	stripe.items[place], stripe.free = item, stripe.free[:last]
	return listing{stripe, place}
}

// remove may be called more than once, and on the zero listing.
func (l *listing) remove() {
	stripe := l.stripe
	if stripe == nil {
		return
	}
	l.stripe = nil
	stripe.mu.Lock()
	defer stripe.mu.Unlock()
	stripe.items[l.place], stripe.free = openItem{}, append(stripe.free, l.place)
}

func (s *openSet) all() (items []openItem) {
	for i := range s.stripes {
		stripe := &s.stripes[i]
		stripe.mu.Lock()
		items = append(items, stripe.items...)
		stripe.mu.Unlock()
	}
	return slices.DeleteFunc(items, func(item openItem) bool { return !item.used })
}

// stats returns how many are open, and the age of the oldest.
func (s *openSet) stats() (count int, age time.Duration) {
	items := s.all()
	now := time.Since(s.origin)
	for _, item := range items {
		age = max(age, now-item.since)
	}
	return len(items), age
}

func (o *open) closeSnapshots() {
	for _, item := range o.snapshots.all() {
		item.snapshot.Close()
	}
}
