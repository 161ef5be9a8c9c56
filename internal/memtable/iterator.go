package memtable

import (
	"bytes"
	"iter"

	"github.com/slatekv/slatekv/internal/kv"
)

// lookahead is how many rows an iterator asks the processor to fetch at once.
const lookahead = 32

// An Iterator is a kv.Iterator over a table as of one sequence number. The zero
// value is ready for Init, and may be reused after Close.
type Iterator struct {
	table   *Table
	seq     kv.Seq
	bounds  kv.Range
	reverse bool
	runs    [][]ref
	unread  [][]ref // what is left of each run
	scratch Scratch
}

// Init points the iterator at the rows of t in bounds. The caller keeps t alive.
func (it *Iterator) Init(t *Table, seq kv.Seq, bounds kv.Range, reverse bool) {
	it.table, it.seq, it.bounds, it.reverse, it.runs = t, seq, bounds, reverse, t.sorted()
}

// Seek implements kv.Iterator.
func (it *Iterator) Seek(key []byte) {
	from := kv.Range{Start: key}
	if it.reverse {
		from = kv.Range{End: key}
	}
	from = from.Intersect(it.bounds)
	it.unread = it.unread[:0]
	for _, run := range it.runs {
		it.unread = append(it.unread, it.table.within(run, from))
	}
}

// Next implements kv.Iterator.
func (it *Iterator) Next() *kv.Entry {
	for {
		n, key := it.take()
		if n == nil {
			return nil
		}
		if e := it.table.read(n, key, it.seq, &it.scratch); e != nil {
			return e
		}
	}
}

// take removes the first of the runs' next keys.
func (it *Iterator) take() (first *node, firstKey []byte) {
	var from *[]ref
	for i, run := range it.unread {
		if len(run) == 0 {
			continue
		}
		next := run[0]
		if it.reverse {
			next = run[len(run)-1]
		}
		n, key := it.table.arena.node(next)
		if first == nil || (bytes.Compare(key, firstKey) < 0) != it.reverse {
			first, firstKey, from = n, key, &it.unread[i]
		}
	}
	if first == nil {
		return nil, nil
	}
	left := len(*from) - 1
	ahead := min(left, lookahead)
	if it.reverse {
		*from = (*from)[:left]
	} else {
		*from = (*from)[1:]
	}
	if left%lookahead == 0 && it.reverse {
		it.table.arena.warm((*from)[left-ahead:])
	} else if left%lookahead == 0 {
		it.table.arena.warm((*from)[:ahead])
	}
	return first, firstKey
}

// Err implements kv.Iterator. Reading memory cannot fail.
func (it *Iterator) Err() error { return nil }

// Close implements kv.Iterator.
func (it *Iterator) Close() {
	clear(it.unread)
	it.table, it.runs, it.unread = nil, nil, it.unread[:0]
}

// All yields the latest entry of every key, in no order. The table must no
// longer be written.
func (t *Table) All() iter.Seq[*kv.Entry] {
	return func(yield func(*kv.Entry) bool) {
		var s Scratch
		for _, r := range t.index.Load().nodes[:t.Keys()] {
			n, key := t.arena.node(r)
			if e := t.read(n, key, Latest, &s); e != nil && !yield(e) {
				return
			}
		}
	}
}
