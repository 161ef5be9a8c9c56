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
	items list.List // of openItem
}

type openItem struct {
	since time.Time
	close func() // nil if the handle leaves closing it to the program
}

// add lists something until remove is called, which may be more than once.
func (s *openSet) add(closer func()) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	item := s.items.PushBack(openItem{time.Now(), closer})
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.items.Remove(item)
	}
}

// stats returns how many are open, and the age of the oldest.
func (s *openSet) stats() (count int, oldest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if first := s.items.Front(); first != nil {
		oldest = time.Since(first.Value.(openItem).since)
	}
	return s.items.Len(), oldest
}

func (s *openSet) closeAll() {
	var closers []func()
	s.mu.Lock()
	for item := s.items.Front(); item != nil; item = item.Next() {
		closers = append(closers, item.Value.(openItem).close)
	}
	s.mu.Unlock()
	for _, closer := range closers {
		closer()
	}
}
