package percore

import "sync/atomic"

// Refs counts the users of something that its owner will one day retire.
//
// Each stripe is a count of its own, which starts with one reference for the owner. A stripe
// that has fallen to zero never rises again, and the last stripe to fall ends the whole.
type Refs struct {
	stripes []Ref
	live    atomic.Int32 // the stripes that are above zero
}

// A Ref is the stripe in which a reference is counted.
type Ref struct {
	count atomic.Int64
	_     [120]byte // processors fetch cache lines in pairs
}

// Init gives the owner its reference.
func (r *Refs) Init() {
	r.stripes = make([]Ref, Stripes())
	r.live.Store(int32(len(r.stripes)))
	for i := range r.stripes {
		r.stripes[i].count.Store(1)
	}
}

// Acquire adds a reference. It may return nil instead, once Retire has been called.
func (r *Refs) Acquire() *Ref {
	ref := Mine(r.stripes)
	for n := ref.count.Load(); n > 0; n = ref.count.Load() {
		if ref.count.CompareAndSwap(n, n+1) {
			return ref
		}
	}
	return nil
}

// Share adds a reference for a caller who holds one.
func (r *Refs) Share(held *Ref) *Ref {
	if ref := r.Acquire(); ref != nil {
		return ref
	}
	held.count.Add(1)
	return held
}

// Release drops a reference, and reports whether it was the last.
func (r *Refs) Release(ref *Ref) bool { return ref.count.Add(-1) == 0 && r.live.Add(-1) == 0 }

// Retire drops the owner's reference, and reports whether it was the last.
func (r *Refs) Retire() (last bool) {
	for i := range r.stripes {
		last = r.Release(&r.stripes[i])
	}
	return last
}
