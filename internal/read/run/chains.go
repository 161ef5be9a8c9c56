package run

import (
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
)

// Chain returns an index of key's entry, if that is a long chain and has one in memory.
func (r *Run) Chain(key []byte) *fold.Index {
	if !r.longChains {
		return nil
	} else if m := r.find(key); m != nil {
		return m.Chain(key)
	}
	return nil
}

// IndexChain makes an index of e, which is the run's entry for key, and keeps it for later
// reads. It returns nil unless e is a long chain.
func (r *Run) IndexChain(key []byte, e *kv.Entry) *fold.Index {
	if !r.longChains {
		return nil
	}
	x := fold.NewIndex(e)
	if x != nil {
		r.find(key).KeepChain(key, x)
	}
	return x
}

// push pushes the entry on which a source stands.
func (m *MergingIterator) push(s *source) {
	var x *fold.Index
	if m.reading.Operator != nil && s.run != nil && s.entry.Kind == kv.Chain {
		if x = s.run.Chain(m.key); x == nil && !m.options.NoFill {
			x = s.run.IndexChain(m.key, s.entry)
		}
	}
	if x == nil {
		m.stack.Push(s.entry)
		return
	}
	m.reading.Key = m.key
	m.stack.PushIndex(x, m.reading)
}

// ReadAt follows Init, and says that what is gathered need be right only at now.
func (m *MergingIterator) ReadAt(now kv.Time, op kv.MergeOperator) {
	m.reading = fold.Reading{Operator: op, Now: now}
}
