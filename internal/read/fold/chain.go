package fold

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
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

// chain encodes the steps.
func (s *Stack) chain() step {
	start := len(s.buf)
	for _, each := range s.steps {
		s.buf = appendStep(s.buf, each)
	}
	return step{kv.Chain, dueTime(s.steps), s.buf[start:]}
}

// dueTime returns when a chain is worth rewriting, or zero for never: once a quarter of it
// has expired, or a day after any of it has. Compaction takes that for the chain's expiry. Were
// it the first expiry, a long chain would be rewritten for each operand that it loses.
func dueTime(steps []step) kv.Time {
	const overhead, day = 8, 24 * 60 * 60 * 1000
	expiring := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return s.expires == 0 })
	if len(expiring) == 0 {
		return 0
	}
	slices.SortFunc(expiring, func(a, b step) int { return cmp.Compare(a.expires, b.expires) })
	due, wanted := expiring[0].expires+day, (sizeOf(steps)+overhead*len(steps))/4
	for _, each := range expiring {
		wanted -= overhead + len(each.value)
		if wanted <= 0 {
			return min(due, each.expires)
		}
	}
	return due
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

// FirstExpiry returns the earliest expiry within a chain, or zero.
func FirstExpiry(chain []byte) (first kv.Time) {
	for len(chain) > 0 {
		var next step
		next, chain, _ = cutStep(chain) // whoever reads a malformed chain reports it
		if next.expires != 0 && (first == 0 || next.expires < first) {
			first = next.expires
		}
	}
	return first
}
