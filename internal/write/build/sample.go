package build

import (
	"math/rand/v2"
	"slices"
)

// A sample is a bounded random choice from a stream of weighted items, in their order. Each
// chosen item stands for some weight of those around it, and a heavy item is always chosen.
type sample[T any] struct {
	items []weighted[T]
	least float64 // the weight below which an item may be left out
	size  int     // the sum of the items' sizes
}

type weighted[T any] struct {
	item   T
	weight float64
	size   int
}

// wants reports whether to add the next item of the stream.
func (s *sample[T]) wants(weight float64) bool {
	return weight >= s.least || rand.Float64()*s.least < weight
}

// add takes an item that is wanted, and then thins the sample until its size is within limit.
func (s *sample[T]) add(item T, weight float64, size, limit int) {
	s.items, s.size = append(s.items, weighted[T]{item, max(weight, s.least), size}), s.size+size
	for s.size > limit {
		s.least = max(2*s.least, 2)
		s.items, s.size = slices.DeleteFunc(s.items, func(w weighted[T]) bool { return !s.wants(w.weight) }), 0
		for i := range s.items {
			s.items[i].weight = max(s.items[i].weight, s.least)
			s.size += s.items[i].size
		}
	}
}
