package run

import (
	"bytes"
	"context"
	"sort"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/table"
)

// An iterator is a kv.Iterator over a run. It keeps one table open at a time.
type iterator struct {
	ctx     context.Context
	members []member
	options table.IterOptions
	at      int
	current kv.Iterator // over members[at]; nil outside them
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
	if it.current == nil || at != it.at {
		it.open(at)
	}
	if it.current != nil {
		it.current.Seek(key)
	}
}

func (it *iterator) open(at int) {
	it.Close()
	if it.at = at; 0 <= at && at < len(it.members) && it.err == nil {
		options := it.options
		options.Range = options.Range.Intersect(it.members[at].keys)
		it.current = it.members[at].Iter(it.ctx, options)
	}
}

func (it *iterator) Next() *kv.Entry {
	for it.current != nil {
		if e := it.current.Next(); e != nil {
			return it.members[it.at].stamp(e)
		}
		if it.err = it.current.Err(); it.options.Reverse {
			it.open(it.at - 1)
		} else {
			it.open(it.at + 1)
		}
		if it.current != nil {
			it.current.Seek(nil)
		}
	}
	return nil
}

func (it *iterator) Err() error { return it.err }

func (it *iterator) Close() {
	if it.current != nil {
		it.current.Close()
		it.current = nil
	}
}
