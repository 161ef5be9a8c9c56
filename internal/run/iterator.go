package run

import (
	"bytes"
	"context"
	"sort"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/table"
)

// longScan is how many bytes a scan must have read, when it reaches the end of a
// table, for the next ones to be read in bulk.
const longScan = 1 << 20

// An iterator is a kv.Iterator over a run.
type iterator struct {
	ctx     context.Context
	members []member
	options table.IterOptions
	at      int
	current kv.Iterator // over members[at]; nil outside them
	next    kv.Iterator // over the member after it, if that is being fetched already
	read    int         // bytes since the last Seek
	err     error
}

func (it *iterator) Seek(key []byte) {
	members, at := it.members, 0
	switch {
	case it.options.Reverse && len(key) == 0:
		at = len(members) - 1
	case it.options.Reverse:
		at = sort.Search(len(members), func(i int) bool { return bytes.Compare(members[i].keys.Start, key) >= 0 }) - 1
	case len(key) > 0:
		at = sort.Search(len(members), func(i int) bool { return kv.Below(key, members[i].keys.End) })
	}
	if it.read = 0; it.current == nil || at != it.at {
		it.Close()
		it.at, it.current = at, it.open(at, it.options.Bulk)
	}
	if it.current != nil {
		it.current.Seek(key)
	}
}

// open returns an iterator over members[at], or nil if there is none to read.
func (it *iterator) open(at int, bulk bool) kv.Iterator {
	if at < 0 || at >= len(it.members) || it.err != nil {
		return nil
	}
	options := it.options
	options.Range, options.Bulk = options.Range.Intersect(it.members[at].keys), bulk
	return it.members[at].Iter(it.ctx, options)
}

// start is like open, but also begins to fetch the member's first rows.
func (it *iterator) start(at int, bulk bool) kv.Iterator {
	started := it.open(at, bulk)
	if started != nil {
		started.Seek(nil)
	}
	return started
}

func (it *iterator) Next() *kv.Entry {
	for it.current != nil {
		if e := it.current.Next(); e != nil {
			it.read += len(e.Key) + len(e.Value)
			return it.members[it.at].stamp(e)
		}
		if it.err = it.current.Err(); it.err != nil {
			it.Close()
			break
		}
		step, bulk := 1, it.options.Bulk || it.read >= longScan
		if it.options.Reverse {
			step = -1
		}
		it.current.Close()
		if it.at, it.current, it.next = it.at+step, it.next, nil; it.current == nil {
			it.current = it.start(it.at, bulk)
		}
		if bulk {
			it.next = it.start(it.at+step, bulk)
		}
	}
	return nil
}

func (it *iterator) Err() error { return it.err }

func (it *iterator) Close() {
	if it.current != nil {
		it.current.Close()
	}
	if it.next != nil {
		it.next.Close()
	}
	it.current, it.next = nil, nil
}
