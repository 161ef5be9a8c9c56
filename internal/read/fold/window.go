package fold

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	fanout = 8
	levels = 9
	// smallSum is the size up to which a sum is kept even if merging has saved nothing.
	smallSum = 1 << 10
)

// A Window makes it cheap to merge a long stretch of one key's operands, of which more and
// more expire. It holds no operands: its owner says which lie under each leaf.
//
// It is a tree in order of arrival. Each node remembers the sum of the live operands under
// it, and the times between which those stay the same. A read merges a few remembered sums,
// and works out again only the nodes over an operand that has expired since the last read.
// That needs nothing but associativity, and holds in whatever order operands expire.
//
// The zero value has no leaves. A copy shares the nodes, and any number of goroutines may
// read through it while the original grows.
type Window struct {
	groups [levels][]*[fanout]node // oldest first; siblings lie together
	leaves int
}

type node struct {
	// present is the sum for the latest time, and past that for an older snapshot.
	present, past atomic.Pointer[sum]
	bulky         atomic.Bool // its sum is about as large as its parts, and so is not kept
}

type sum struct {
	period
	step         // a tombstone if all have expired
	room [8]byte // holds a value that fits, which saves a read one wait for memory
}

// A period is the times from one expiry up to the next.
type period struct{ from, until kv.Time }

var always = period{0, math.MaxInt64}

func (p period) contains(t kv.Time) bool { return p.from <= t && t < p.until }

func (p period) intersect(o period) period { return period{max(p.from, o.from), min(p.until, o.until)} }

// Grow adds a leaf for the next operands.
func (w *Window) Grow() {
	w.leaves++
	for level, nodes := 0, w.leaves; level < levels; level, nodes = level+1, nodes/fanout {
		if nodes%fanout == 1 {
			w.groups[level] = append(w.groups[level], new([fanout]node))
		}
		if nodes%fanout != 0 {
			return
		}
	}
}

// fetch starts to bring the sums of some siblings into the processor's cache, all at once.
//
//go:noinline
func fetch(nodes []node) (times kv.Time) {
	for i := range nodes {
		if s := nodes[i].present.Load(); s != nil {
			times += s.from
		}
	}
	return times
}

func (n *node) at(now kv.Time) *sum {
	if s := n.present.Load(); s != nil && s.contains(now) {
		return s
	} else if s := n.past.Load(); s != nil && s.contains(now) {
		return s
	}
	return nil
}

// keep remembers a sum. Of two readers that race, either may win.
func (n *node) keep(s *sum, r *Reading) {
	place := &n.past
	if present := n.present.Load(); present == nil || present.from <= s.from {
		place = &n.present
	}
	if grown := s.size() - place.Swap(s).size(); grown != 0 && r.Memory != nil {
		r.Memory.Add(grown)
	}
}

func (s *sum) size() int64 {
	if s == nil {
		return 0
	}
	return int64(unsafe.Sizeof(*s)) + int64(cap(s.value))
}

// A Reading is one key, read at one time.
type Reading struct {
	Key      []byte
	Operator kv.MergeOperator
	Now      kv.Time
	Memory   *atomic.Int64 // if not nil, gains the bytes of the sums that the read leaves behind
}

// PushWindow pushes what the oldest leaves of w amount to in r, and gives the row the number
// and time of head unless it has its own. It calls load to push the operands of a leaf,
// newest first. The stack is then right only at r.Now.
func (s *Stack) PushWindow(head *kv.Entry, w *Window, leaves int, r Reading, load func(leaf int)) {
	s.adopt(head)
	s.expiring, s.momentary = true, true
	for level, end := 0, leaves; end > 0; level, end = level+1, end/fanout {
		if end%fanout > 1 {
			fetch(w.groups[level][end/fanout][:end%fanout])
		}
		for i := end - 1; i >= 0 && (i >= end-end%fanout || level == levels-1); i-- {
			s.pushNode(w, level, i, &r, load)
		}
	}
}

// pushNode pushes the live operands under a node, as few steps, and returns how long they hold.
func (s *Stack) pushNode(w *Window, level, i int, r *Reading, load func(leaf int)) period {
	n := &w.groups[level][i/fanout][i%fanout]
	if known := n.at(r.Now); known != nil {
		if known.kind == kv.Operand {
			s.steps = append(s.steps, known.step)
		}
		return known.period
	}
	start, holds := len(s.steps), always
	if level == 0 {
		load(i)
		holds = s.dropExpired(start, r.Now)
	} else {
		fetch(w.groups[level-1][i][:])
	}
	for child := fanout - 1; level > 0 && child >= 0; child-- {
		holds = holds.intersect(s.pushNode(w, level-1, i*fanout+child, r, load))
	}
	parts := s.steps[start:]
	if len(parts) == 0 {
		n.keep(&sum{period: holds, step: step{kind: kv.Tombstone}}, r)
	}
	if len(parts) == 0 || n.bulky.Load() {
		return holds
	}
	merged, err := s.merge(r.Key, parts, r.Operator)
	if err != nil {
		return holds // the parts stay, and the read reports the error
	}
	whole := step{kv.Operand, lastExpiry(parts), merged}
	if len(merged) <= max(smallSum, sizeOf(parts)/2) {
		kept := &sum{period: holds, step: whole}
		kept.value = append(kept.room[:0], merged...)
		n.keep(kept, r)
	} else {
		n.bulky.Store(true)
	}
	s.steps = append(s.steps[:start], whole)
	return holds
}

// dropExpired drops the expired operands from start on, and returns how long that holds.
func (s *Stack) dropExpired(start int, now kv.Time) period {
	live, holds := s.steps[:start], always
	for _, each := range s.steps[start:] {
		if each.expires.Passed(now) {
			holds.from = max(holds.from, each.expires)
			continue
		}
		if each.expires != 0 {
			holds.until = min(holds.until, each.expires)
		}
		live = append(live, each)
	}
	s.steps = live
	return holds
}

// Collapse is like Compact, but the entry need be right only at r.Now. So it is a chain
// only if the operator fails.
func (s *Stack) Collapse(r Reading) (*kv.Entry, error) {
	s.expire(r.Now)
	if n := len(s.steps); n > 0 && s.steps[n-1].kind == kv.Tombstone {
		expireTogether(s.steps[:n-1])
	} else if n > 0 {
		expireTogether(s.steps)
	}
	return s.Compact(r.Key, r.Operator, r.Now)
}

func expireTogether(steps []step) {
	last := lastExpiry(steps)
	for i := range steps {
		steps[i].expires = last
	}
}

// lastExpiry returns when the last of steps expires, or zero if one never does.
func lastExpiry(steps []step) (last kv.Time) {
	for _, each := range steps {
		if each.expires == 0 {
			return 0
		}
		last = max(last, each.expires)
	}
	return last
}

func sizeOf(steps []step) (size int) {
	for _, each := range steps {
		size += len(each.value)
	}
	return size
}
