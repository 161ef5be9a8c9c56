package fold

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"iter"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// LongChain is the size from which a stored chain is worth an [Index].
const LongChain = 2 << 10

// leafSize is the number of operands under one leaf of an index.
const leafSize = 32

var errChain = fmt.Errorf("%w: malformed chain of merge operands", kv.ErrCorrupt)

func appendStep(b []byte, s step) []byte {
	b = binary.AppendUvarint(append(b, byte(s.kind)), uint64(s.expires))
	return append(binary.AppendUvarint(b, uint64(len(s.value))), s.value...)
}

// cutStep decodes the first step of a chain, which is not empty.
func cutStep(b []byte) (first step, rest []byte, err error) {
	kind := kv.Kind(b[0])
	expires, n := binary.Uvarint(b[1:])
	if n <= 0 || kind > kv.Operand {
		return step{}, nil, errChain
	}
	b = b[1+n:]
	size, n := binary.Uvarint(b)
	if n <= 0 || size > uint64(len(b)-n) {
		return step{}, nil, errChain
	}
	end := n + int(size)
	if kind != kv.Operand && end < len(b) {
		return step{}, nil, errChain // nothing lies beneath a base
	}
	return step{kind, kv.Time(expires), b[n:end:end]}, b[end:], nil
}

// chain encodes the steps. Its expiry is the earliest of theirs.
func (s *Stack) chain() step {
	start, first := len(s.buf), kv.Time(0)
	for _, each := range s.steps {
		s.buf = appendStep(s.buf, each)
		if each.expires != 0 && (first == 0 || each.expires < first) {
			first = each.expires
		}
	}
	return step{kv.Chain, first, s.buf[start:]}
}

// pushSteps pushes encoded steps, without copying their bytes.
func (s *Stack) pushSteps(chain []byte) {
	for len(chain) > 0 && s.err == nil {
		var next step
		if next, chain, s.err = cutStep(chain); s.err == nil {
			s.steps = append(s.steps, next)
		}
	}
}

// An Index is a copy of a stored chain, with a [Window] over its operands. It is safe for
// concurrent use.
type Index struct {
	head   kv.Entry // the chain's number and time
	leaves [][]byte // oldest first
	base   []byte
	window Window
	size   int
}

// NewIndex returns an index of e, or nil unless e is a long and well-formed chain.
func NewIndex(e *kv.Entry) *Index {
	if e.Kind != kv.Chain || len(e.Value) < LongChain {
		return nil
	}
	x := &Index{head: kv.Entry{Seq: e.Seq, Written: e.Written}, size: len(e.Value)}
	for rest := bytes.Clone(e.Value); len(rest) > 0 && x.base == nil; {
		leaf := rest
		for n := 0; n < leafSize && len(rest) > 0; n++ {
			next, after, err := cutStep(rest)
			if err != nil {
				return nil
			} else if next.kind != kv.Operand {
				x.base = rest
				break
			}
			rest = after
		}
		x.leaves = append(x.leaves, leaf[:len(leaf)-len(rest)])
		x.window.Grow()
	}
	slices.Reverse(x.leaves)
	return x
}

// Size returns about how much memory the index takes once it has been read.
func (x *Index) Size() int64 {
	const perLeaf = 256
	return int64(x.size + x.size/2 + perLeaf*len(x.leaves))
}

// PushIndex is like Push for the chain of x, but the stack is then right only at r.Now.
func (s *Stack) PushIndex(x *Index, r Reading) {
	s.PushWindow(&x.head, &x.window, len(x.leaves), r, func(leaf int) { s.pushSteps(x.leaves[leaf]) })
	s.pushSteps(x.base)
}

// Expiries yields the expiry and the stored size of each step of a chain.
func Expiries(chain []byte) iter.Seq2[kv.Time, int] {
	return func(yield func(kv.Time, int) bool) {
		for len(chain) > 0 {
			next, rest, err := cutStep(chain)
			if err != nil || !yield(next.expires, len(chain)-len(rest)) {
				return // whoever reads a malformed chain reports it
			}
			chain = rest
		}
	}
}

// HasBase reports whether e is, or ends with, a value or a tombstone.
func HasBase(e *kv.Entry) bool {
	last := step{kind: e.Kind}
	for rest := e.Value; e.Kind == kv.Chain && len(rest) > 0; {
		last, rest, _ = cutStep(rest) // whoever reads a malformed chain reports it
	}
	return last.kind <= kv.Tombstone
}

// A Meter works out about how large a chain compaction would make of one key's entries.
type Meter struct {
	Now   kv.Time // what has expired by then does not count
	Bytes int

	expires kv.Time // of the last step
	largest int     // of the neighbouring steps with that expiry
}

// Add counts the next older entry. Its value, which need not be at hand, has size bytes.
func (m *Meter) Add(e *kv.Entry, size int) {
	const overhead = 8
	if e.Kind != kv.Chain {
		m.addStep(e.Expires, overhead+size)
		return
	}
	for expires, size := range Expiries(e.Value) {
		m.addStep(expires, size)
	}
}

// addStep counts only the largest of the neighbours that expire together, since they merge.
func (m *Meter) addStep(expires kv.Time, size int) {
	if expires.Passed(m.Now) {
		return
	}
	if expires != m.expires {
		m.expires, m.largest = expires, 0
	}
	m.Bytes += max(size-m.largest, 0)
	m.largest = max(m.largest, size)
}
