package memtable

import (
	"iter"
	"math"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// An iterator asks the processor to fetch firstReach rows after a seek, and later up to
// lookahead at once.
const firstReach, lookahead = 8, 32

// Absent is the kind of an entry that says nothing of its key: every version in the table
// is too new for the read, or lies under one of the table's range deletes.
const Absent = kv.Kind(math.MaxUint8)

// An Iterator is a kv.Iterator over a table as of one sequence number. The zero
// value is ready for Init, and may be reused after Close.
type Iterator struct {
	// Operator merges operands. Init sets it to the table's.
	Operator kv.MergeOperator
	// ShowAbsent makes Next yield an [Absent] entry where it would pass over a key, so that
	// no call takes long.
	ShowAbsent bool

	table   *Memtable
	seq     kv.Seq
	bounds  kv.Range
	reverse bool
	root    *page
	from    []byte   // the key of the last Seek
	rest    kv.Range // the keys beyond the leaf, if there are more
	more    bool
	unread  []ref // what is left of the leaf
	fetched int   // how many of those are in the processor's cache
	reach   int   // how many to fetch next
	cover   cover // around the last key
	scratch Scratch
}

// Init points the iterator at the rows of t in bounds. The caller keeps t alive.
func (it *Iterator) Init(t *Memtable, seq kv.Seq, bounds kv.Range, reverse bool) {
	it.table, it.seq, it.bounds, it.reverse, it.root = t, seq, bounds, reverse, t.sorted()
	it.Operator, it.scratch.Now, it.cover = t.operator, 0, cover{}
	it.more, it.unread, it.fetched = false, nil, 0
}

// ReadAt follows Init, and says that the entries need be right only at now.
func (it *Iterator) ReadAt(now kv.Time) { it.scratch.Now = now }

// Seek implements kv.Iterator.
func (it *Iterator) Seek(key []byte) {
	it.from = append(it.from[:0], key...)
	from := kv.Range{Start: it.from}
	if it.reverse {
		from = kv.Range{End: it.from}
	}
	it.rest, it.more, it.unread, it.fetched, it.reach = from.Intersect(it.bounds), true, nil, 0, firstReach
}

// Next implements kv.Iterator.
func (it *Iterator) Next() *kv.Entry {
	for it.fetched > 0 || it.fetch() {
		var next ref
		if last := len(it.unread) - 1; it.reverse {
			next, it.unread = it.unread[last], it.unread[:last]
		} else {
			next, it.unread = it.unread[0], it.unread[1:]
		}
		it.fetched--
		n, key := it.table.arena.node(next)
		if e := it.table.read(n, key, it.seq, max(it.covering(key).at, 1), it.Operator, &it.scratch); e != nil {
			return e
		} else if it.ShowAbsent {
			it.scratch.entry = kv.Entry{Key: key, Kind: Absent}
			return &it.scratch.entry
		}
	}
	return nil
}

// fetch asks for the memory of the next keys, and reports whether there are any. It takes
// more at a time as a scan goes on, so a short one fetches little.
func (it *Iterator) fetch() bool {
	for len(it.unread) == 0 {
		if !it.more {
			return false
		}
		it.unread, it.rest, it.more = it.table.leaf(it.root, it.rest, it.reverse)
	}
	it.fetched, it.reach = min(it.reach, len(it.unread)), min(4*it.reach, lookahead)
	if it.reverse {
		it.table.arena.warm(it.unread[len(it.unread)-it.fetched:])
	} else {
		it.table.arena.warm(it.unread[:it.fetched])
	}
	return true
}

// Covering is like [Memtable.Covering], but is quick for a key that is near the last.
func (it *Iterator) Covering(key []byte) (kv.Range, bool) {
	found := it.covering(key)
	return found.Range, found.at != 0
}

func (it *Iterator) covering(key []byte) *deletion {
	if d := it.table.deletes.Load(); d != nil && !it.cover.holds(key) {
		it.cover = d.coverOf(key, it.seq)
	}
	return &it.cover.deletion
}

// Err implements kv.Iterator. Reading memory cannot fail.
func (it *Iterator) Err() error { return nil }

// Close implements kv.Iterator.
func (it *Iterator) Close() {
	it.Operator, it.table, it.root, it.unread, it.rest, it.cover = nil, nil, nil, nil, kv.Range{}, cover{}
}

// Latest yields the last write to every key that no range delete hides, in no order. It
// merges nothing. The table must no longer be written.
func (t *Memtable) Latest() iter.Seq[*kv.Entry] {
	return func(yield func(*kv.Entry) bool) {
		var e kv.Entry
		for _, at := range t.index.Load().nodes[:t.Keys()] {
			n, key := t.arena.node(at)
			if t.find(n, key, Latest, t.floor(key, Latest), &e) != 0 && !yield(&e) {
				return
			}
		}
	}
}
