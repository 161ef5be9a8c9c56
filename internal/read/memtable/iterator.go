package memtable

import (
	"bytes"
	"iter"
	"math"
	"sort"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// lookahead is how many rows an iterator asks the processor to fetch at once.
const lookahead = 32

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
	runs    [][]ref
	unread  [][]ref // what is left of each run
	streak  []ref   // the next keys, taken from one of them
	reach   int     // the longest that the next streak may be
	scratch Scratch
}

// Init points the iterator at the rows of t in bounds. The caller keeps t alive.
func (it *Iterator) Init(t *Memtable, seq kv.Seq, bounds kv.Range, reverse bool) {
	it.table, it.seq, it.bounds, it.reverse, it.runs = t, seq, bounds, reverse, t.sorted()
	it.Operator, it.scratch.Now = t.operator, 0
}

// ReadAt follows Init, and says that the entries need be right only at now.
func (it *Iterator) ReadAt(now kv.Time) { it.scratch.Now = now }

// Seek implements kv.Iterator.
func (it *Iterator) Seek(key []byte) {
	from := kv.Range{Start: key}
	if it.reverse {
		from = kv.Range{End: key}
	}
	from = from.Intersect(it.bounds)
	it.unread, it.streak, it.reach = it.unread[:0], nil, 1
	for _, run := range it.runs {
		it.unread = append(it.unread, it.table.within(run, from))
	}
}

// Next implements kv.Iterator.
func (it *Iterator) Next() *kv.Entry {
	for len(it.streak) > 0 || it.nextStreak() {
		n, key := it.table.arena.node(it.front(it.streak, 0))
		it.streak = it.skip(it.streak, 1)
		if e := it.table.read(n, key, it.seq, it.Operator, &it.scratch); e != nil {
			return e
		} else if it.ShowAbsent {
			it.scratch.entry = kv.Entry{Key: key, Kind: Absent}
			return &it.scratch.entry
		}
	}
	return nil
}

// front returns the ith key of run, in the direction of travel.
func (it *Iterator) front(run []ref, i int) ref {
	if it.reverse {
		i = len(run) - 1 - i
	}
	return run[i]
}

// skip returns run without its first n keys, and head returns those.
func (it *Iterator) skip(run []ref, n int) []ref {
	if it.reverse {
		return run[:len(run)-n]
	}
	return run[n:]
}

func (it *Iterator) head(run []ref, n int) []ref {
	if it.reverse {
		return run[len(run)-n:]
	}
	return run[:n]
}

func (it *Iterator) before(a, b []byte) bool { return bytes.Compare(a, b) < 0 != it.reverse }

// nextStreak takes from one run some keys that precede those of every other. Streaks
// lengthen as a scan goes on, so a short one fetches little and a long one seldom compares.
func (it *Iterator) nextStreak() bool {
	a := &it.table.arena
	var lead *[]ref
	var first, rival []byte
	for i, run := range it.unread {
		if len(run) == 0 {
			continue
		}
		if key := a.key(it.front(run, 0)); lead == nil || it.before(key, first) {
			lead, first, rival = &it.unread[i], key, first
		} else if rival == nil || it.before(key, rival) {
			rival = key
		}
	}
	if lead == nil {
		return false
	}
	n := min(it.reach, len(*lead))
	it.reach = min(2*it.reach, lookahead)
	if n > 2 {
		a.warm(it.head(*lead, n))
	}
	if rival != nil && !it.before(a.key(it.front(*lead, n-1)), rival) {
		n = sort.Search(n-1, func(i int) bool { return !it.before(a.key(it.front(*lead, i)), rival) })
		it.reach = min(2*n, lookahead)
	}
	it.streak, *lead = it.head(*lead, n), it.skip(*lead, n)
	return true
}

// Err implements kv.Iterator. Reading memory cannot fail.
func (it *Iterator) Err() error { return nil }

// Close implements kv.Iterator.
func (it *Iterator) Close() {
	clear(it.unread)
	it.Operator, it.table, it.runs, it.unread, it.streak = nil, nil, nil, it.unread[:0], nil
}

// Latest yields the last write to every key that no range delete hides, in no order. It
// merges nothing. The table must no longer be written.
func (t *Memtable) Latest() iter.Seq[*kv.Entry] {
	return func(yield func(*kv.Entry) bool) {
		var e kv.Entry
		for _, at := range t.index.Load().nodes[:t.Keys()] {
			n, key := t.arena.node(at)
			if r, _ := t.find(n, key, Latest, &e); r != 0 && !yield(&e) {
				return
			}
		}
	}
}
