// Package memtable holds recent writes in memory.
//
// Writes and point reads go through a hash index, at a cache miss or two each.
// Key order is worked out only when a scan or a flush asks for it. One goroutine
// at a time may write, while any number read without a lock.
package memtable

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/read/fold"
)

// Latest is the sequence number at which a read sees every write.
const Latest = kv.Seq(math.MaxUint64)

// A Memtable is a memtable. It keeps every version of each key, so that it can be
// read at any sequence number.
type Memtable struct {
	index   atomic.Pointer[index]
	deletes atomic.Pointer[deletes]
	timed   atomic.Bool // hasOperands and hasExpiries, for readers
	arena   arena       // whose padding keeps what every read loads apart from what every write stores
	keys    atomic.Int32
	order   order

	milestones milestones
	puts       putLog

	operator    kv.MergeOperator
	counts      bool        // the operator is Int64Add, which is cheap enough to run in Apply
	sums        sync.Map    // from *node to *sums
	summed      atomic.Bool // sums is not empty
	windows     sync.Map    // from *node to *windows
	hasOperands bool
	hasExpiries bool
	largest     atomic.Int64
	scratch     Scratch
	expected    int // how many keys it will probably get
	first       kv.Seq
	last        atomic.Uint64
	size        atomic.Int64
	derived     atomic.Int64 // the bytes of what reads have left behind: sums and the order
	payload     int64
	deleteBytes int64
	refs        atomic.Int32
}

// New returns an empty table with one reference. The operator may be nil.
func New(operator kv.MergeOperator) *Memtable {
	t := &Memtable{operator: operator}
	_, t.counts = operator.(hook.Int64Add)
	t.index.Store(newIndex(&t.arena, 16))
	t.order.root.Store(&emptyPage)
	t.refs.Store(1)
	return t
}

// Expect says how many keys the table will probably get, which saves growing its index
// step by step. Only the writer may call it.
func (t *Memtable) Expect(keys int) { t.expected = keys }

// Ref keeps the table's memory until a matching Unref.
func (t *Memtable) Ref() { t.refs.Add(1) }

// Unref drops a reference, and frees the table with the last.
func (t *Memtable) Unref() {
	if t.refs.Add(-1) == 0 {
		t.arena.release()
	}
}

// First returns the sequence number of the first batch.
func (t *Memtable) First() kv.Seq { return t.first }

// Last returns the sequence number of the last batch.
func (t *Memtable) Last() kv.Seq { return kv.Seq(t.last.Load()) }

// Size returns the bytes of memory that were in use after the last batch. What reads add
// counts from the next, so that the size changes only when the writer can account for it.
func (t *Memtable) Size() int64 { return t.size.Load() }

// Payload returns about how many bytes a flush would write. Only the writer may ask.
func (t *Memtable) Payload() int64 { return t.payload + t.deleteBytes }

// Largest returns the most bytes that the value and the operands of one key have together.
func (t *Memtable) Largest() int64 { return t.largest.Load() }

// Keys returns the number of distinct keys written.
func (t *Memtable) Keys() int { return int(t.keys.Load()) }

// Apply adds a batch, whose sequence number must exceed all before it. It runs none of
// the program's code.
func (t *Memtable) Apply(b *batch.Committed) {
	p := Prepare(b.Ops, t)
	defer p.Release()
	t.ApplyPrepared(b.Stamp, p)
}

// ApplyPrepared is like Apply, and uses up p.
func (t *Memtable) ApplyPrepared(b batch.Stamp, p *Prepared) {
	if t.first == 0 {
		t.first = b.Seq
	}
	stamped := t.arena.addStamp(stamp{b.Seq, b.Time})
	for done := 0; len(p.ops) > 0; p.next() {
		for i := range p.ops {
			if done > 0 && i%warmSize == 0 {
				p.warm(t, i)
			}
			t.apply(&p.ops[i], &b, stamped)
			done++
		}
	}
	t.puts.publish()
	t.size.Store(t.arena.size + t.index.Load().size() + t.deleteBytes + t.puts.size() + t.derived.Load())
	t.last.Store(uint64(b.Seq))
}

func (t *Memtable) apply(op *hashedOp, b *batch.Stamp, stamped ref) {
	if op.Verb == batch.DeleteRange {
		t.deleteRange(op.Range(), b.Seq)
		return
	}
	v := version{stamp: stamped, kind: kv.Kind(op.Verb), exempt: op.Exempt}
	var expires kv.Time
	if op.Verb != batch.Delete {
		expires = b.Expires(op.Expiry)
	}
	t.hasOperands, t.hasExpiries = t.hasOperands || v.kind == kv.Operand, t.hasExpiries || expires != 0
	if t.hasOperands && t.hasExpiries && !t.Timed() {
		t.timed.Store(true)
	}
	x, keys := t.index.Load(), t.Keys()
	if keys == len(x.nodes) {
		x = x.grown(&t.arena, t.expected)
		t.index.Store(x)
	}
	n, cell := x.find(&t.arena, op.Key, op.hash)
	if n == nil {
		x.nodes[keys], n = t.arena.addNode(op.Key)
		t.arena.addVersion(n, v, op.Value, expires)
		t.payload += int64(len(op.Key) + len(op.Value))
		cell.Store(cellOf(op.hash, x.nodes[keys]))
		t.keys.Store(int32(keys + 1))
	} else {
		t.arena.addVersion(n, v, op.Value, expires)
	}
	t.milestones.count(n)
	if v.kind != kv.Tombstone {
		t.puts.add(put{ref(cell.Load()), stamped})
	}
	if v.kind != kv.Operand {
		n.bytes = 0
	}
	n.bytes = int32(min(int(n.bytes)+len(op.Value), math.MaxInt32))
	if int64(n.bytes) > t.largest.Load() {
		t.largest.Store(int64(n.bytes))
	}
	if t.counts && v.kind == kv.Operand && n.bytes > 8*foldAfter {
		t.foldCounter(n, op.Key, stamped)
	}
}

// A Scratch is working memory for reads. The zero value is ready.
type Scratch struct {
	// Now, unless it is zero, is the only time at which the entries need be right.
	Now kv.Time

	entry kv.Entry
	stack fold.Stack
}

// Get returns what the table knew of key at seq, or nil. The entry is valid
// while the table is, until s is used again. Rows that a later range delete in
// this table hides are left out; [Table.Covering] says what it hides beneath.
func (t *Memtable) Get(key []byte, h kv.Hash, seq kv.Seq, s *Scratch) *kv.Entry {
	if n, _ := t.index.Load().find(&t.arena, key, h); n != nil {
		return t.read(n, key, seq, t.floor(key, seq), t.operator, s)
	}
	return nil
}

// Has reports whether the table has any version of key.
func (t *Memtable) Has(key []byte) bool {
	n, _ := t.index.Load().find(&t.arena, key, kv.HashOf(key))
	return n != nil
}

// Wrote reports whether key was written after seq by a write that is not exempt.
func (t *Memtable) Wrote(key []byte, h kv.Hash, seq kv.Seq) bool {
	if t.Last() <= seq {
		return false
	}
	n, _ := t.index.Load().find(&t.arena, key, h)
	return n != nil && t.wrote(n, seq) || t.deletes.Load().covering(key, Latest).seq > seq
}

// WroteIn is like Wrote for every key in keys. It adds to searches how many it has made, each
// of which takes logarithmic time.
func (t *Memtable) WroteIn(keys kv.RangeSet, seq kv.Seq, searches *int) bool {
	if t.Last() <= seq {
		return false
	}
	for _, r := range keys {
		for nodes := range t.leaves(r) {
			*searches++
			for _, each := range nodes {
				if n, _ := t.arena.node(each); t.wrote(n, seq) {
					return true
				}
			}
		}
	}
	return slices.ContainsFunc(t.deletes.Load().after(seq), func(each deletion) bool {
		*searches++
		return keys.Overlaps(each.Range)
	})
}

func (t *Memtable) wrote(n *node, seq kv.Seq) bool {
	for r := ref(n.newest.Load()); r != 0; {
		v := t.arena.version(r)
		if later := t.arena.stamp(v.stamp).seq > seq; !later || !v.exempt {
			return later
		}
		r = v.older
	}
	return false
}
