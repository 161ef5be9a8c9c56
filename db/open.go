package db

import (
	"container/list"
	"sync"
	"time"
)

// open is what a program has taken from one handle and must close.
type open struct{ snapshots, cursors, transactions, feeds openSet }

// An openSet lists things of one kind that are open, oldest first.
type openSet struct {
	mu    sync.Mutex
	items list.List // of *openItem
}

type openItem struct {
	set      *openSet
	place    *list.Element
	since    time.Time
	snapshot *Snapshot // if it is one
}

func (s *openSet) add(snapshot *Snapshot) *openItem {
	item := &openItem{set: s, since: time.Now(), snapshot: snapshot}
	s.mu.Lock()
	defer s.mu.Unlock()
	item.place = s.items.PushBack(item)
	return item
}

// remove may be called more than once, and on nil.
func (item *openItem) remove() {
	if item != nil {
		item.set.mu.Lock()
		defer item.set.mu.Unlock()
		item.set.items.Remove(item.place)
	}
}

// oldest returns the first item, or nil, and how many there are.
func (s *openSet) oldest() (*openItem, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := s.items.Front(); first != nil {
		return first.Value.(*openItem), s.items.Len()
	}
	return nil, 0
}

// stats returns how many are open, and the age of the oldest.
func (s *openSet) stats() (count int, age time.Duration) {
	first, count := s.oldest()
	if count > 0 {
		age = time.Since(first.since)
	}
	return count, age
}

func (o *open) closeSnapshots() {
	for first, count := o.snapshots.oldest(); count > 0; first, count = o.snapshots.oldest() {
		first.snapshot.Close()
	}
}
