package run

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/internal/read/table"
)

// longScan is how many bytes a scan must have read, when it reaches the end of a
// table, for the next ones to be read in bulk.
const longScan = 1 << 20

// A cursor is an iterator over one member.
type cursor struct {
	kv.Iterator
	pace  table.Pace
	limit int64
	whole int64 // the size of a table that is being fetched whole
}

// An iterator is a kv.Iterator over a run.
type iterator struct {
	ctx     context.Context
	members []member
	options table.IterOptions
	memory  *quota.Pool // for reading ahead
	at      int
	current cursor   // over members[at]; empty outside them
	ahead   []cursor // over the members after it that are being fetched already
	read    int64    // bytes since the last Seek
	rows    int64    // entries since the last Seek
	err     error
}

func (it *iterator) Seek(key []byte) {
	members, at := it.members, 0
	switch {
	case it.options.Reverse && len(key) == 0:
		at = len(members) - 1
	case it.options.Reverse:
		at = sort.Search(len(members), func(i int) bool { return bytes.Compare(members[i].keys.Start, key) >= 0 }) - 1
	case len(key) > 0 && len(members) > 1:
		at = sort.Search(len(members), func(i int) bool { return kv.Below(key, members[i].keys.End) })
	}
	it.read, it.rows = 0, 0
	if it.current.Iterator == nil || at != it.at || it.current.pace != it.options.Pace || it.current.limit != it.options.Limit {
		it.Close()
		it.at = at
		if !it.has(at) {
			return
		}
		it.current = it.open(at, it.options.Pace)
	}
	it.current.Seek(key)
}

func (it *iterator) has(at int) bool { return 0 <= at && at < len(it.members) && it.err == nil }

func (it *iterator) open(at int, pace table.Pace) cursor {
	options := it.options
	if it.members[at].clipped {
		options.Range = options.Range.Intersect(it.members[at].keys)
	}
	options.Pace, options.Limit = pace, it.left()
	return cursor{Iterator: it.members[at].Iter(it.ctx, options), pace: pace, limit: options.Limit}
}

// left returns how many entries of the Limit are still to come. It is zero if there is no
// limit, or if dead entries have taken the iterator past it.
func (it *iterator) left() int64 { return max(it.options.Limit-it.rows, 0) }

// needsAll reports whether the Limit reaches the end of members[last].
func (it *iterator) needsAll(last int) bool {
	var rows int64
	for _, m := range it.members[min(it.at, last) : max(it.at, last)+1] {
		rows += m.rows
	}
	return it.options.Limit == 0 || it.rows > it.options.Limit || rows <= it.left()
}

func (it *iterator) Next() *kv.Entry {
	for it.current.Iterator != nil {
		if e := it.current.Next(); e != nil {
			it.read += int64(len(e.Key) + len(e.Value))
			it.rows++
			return it.members[it.at].stamp(e)
		}
		if it.err = it.current.Err(); it.err != nil {
			it.Close()
		} else {
			it.turn()
		}
	}
	return nil
}

// turn moves on to the next member.
func (it *iterator) turn() {
	step := 1
	if it.options.Reverse {
		step = -1
	}
	it.release(&it.current)
	it.at += step
	if !it.has(it.at) {
		return
	}
	if it.options.Pace == table.Adaptive && len(it.ahead) == 0 && (it.read < longScan || !it.needsAll(it.at)) {
		it.current = it.open(it.at, table.Adaptive)
		it.current.Seek(nil)
		return
	}
	it.fetchAhead(step)
	it.current = it.ahead[0]
	it.ahead = slices.Delete(it.ahead, 0, 1)
}

// fetchAhead starts on members[at] and, as memory allows, the one after. A scan also
// fetches whole tables, up to a few times what it has read. Compaction does not: it is
// in no hurry, and reads many runs at once.
func (it *iterator) fetchAhead(step int) {
	const reach = 4
	room, free := min(reach*it.read, it.memory.Limit()), it.memory.Free()
	for _, c := range it.ahead {
		room -= c.whole
	}
	for at := it.at + step*len(it.ahead); it.has(at) && it.needsAll(at); at += step {
		var c cursor
		switch size := it.members[at].size; {
		case it.options.Pace == table.Adaptive && size <= min(room, free):
			c = it.open(at, table.Whole)
			c.whole, room, free = size, room-size, free-size
		case len(it.ahead) == 0, len(it.ahead) == 1 && free >= it.memory.Limit()/4:
			c = it.open(at, table.Bulk)
		default:
			return
		}
		c.Seek(nil)
		it.ahead = append(it.ahead, c)
	}
}

func (it *iterator) release(c *cursor) {
	if c.Iterator != nil {
		c.Close()
	}
	*c = cursor{}
}

func (it *iterator) Err() error { return it.err }

func (it *iterator) Close() {
	it.release(&it.current)
	for i := range it.ahead {
		it.release(&it.ahead[i])
	}
	it.ahead = nil
}
