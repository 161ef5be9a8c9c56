package memtable

import (
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/batch"
)

const (
	// groupSize is how many operations are decoded and hashed at once.
	groupSize = 1024
	// warmSize is for how many of them memory is fetched at once. With more, the first would
	// have left the processor's caches before they were used.
	warmSize = 128
)

type hashedOp struct {
	batch.Op
	hash kv.Hash
}

// A Prepared is a batch whose first operations are decoded and hashed, with their keys'
// part of a table in the processor's cache. That is most of the work of a write, and any
// number of goroutines can do it at once.
type Prepared struct {
	ops  []hashedOp
	rest batch.Ops
}

var prepared = sync.Pool{New: func() any { return new(Prepared) }}

// Prepare makes ops ready for a table. That will probably be t, which may be nil. The
// caller releases the result.
func Prepare(ops batch.Ops, t *Memtable) *Prepared {
	p := prepared.Get().(*Prepared)
	p.rest = ops
	p.next()
	if t != nil {
		p.warm(t, 0)
	}
	return p
}

// next moves on to the next group of operations.
func (p *Prepared) next() {
	clear(p.ops)
	p.ops = p.ops[:0]
	for len(p.rest) > 0 && len(p.ops) < groupSize {
		p.ops = append(p.ops, hashedOp{})
		op := &p.ops[len(p.ops)-1]
		if !p.rest.Next(&op.Op) {
			p.ops, p.rest = p.ops[:len(p.ops)-1], nil
			break
		}
		op.hash = kv.HashOf(op.Key)
	}
}

func (p *Prepared) warm(t *Memtable, from int) {
	t.index.Load().warm(&t.arena, p.ops[from:min(from+warmSize, len(p.ops))])
}

// Chore returns work that spares a later write its page faults, or nil. Only the writer may
// ask, and it must then call the result, though it need not be the writer by then.
func (t *Memtable) Chore() func() {
	if !t.arena.wantSpare {
		return nil
	}
	t.arena.wantSpare = false
	t.Ref()
	return func() {
		defer t.Unref()
		const page = 4 << 10
		spare := offheap.Alloc(fullChunk)
		for i := 0; i < len(spare); i += page {
			spare[i] = 0
		}
		if !t.arena.spare.CompareAndSwap(nil, &spare) {
			offheap.Free(spare)
		}
	}
}

// Release ends the use of p.
func (p *Prepared) Release() {
	p.rest = nil
	p.next()
	prepared.Put(p)
}
