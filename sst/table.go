package sst

import (
	"bytes"
	"errors"
	"fmt"
	"iter"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A File is a whole table in memory.
type File struct {
	*Root
	data []byte
}

// Parse reads the root of a whole table. data must stay unchanged while the
// File is in use.
func Parse(data []byte, k *Keyring) (*File, error) {
	in, footer, err := decodeFooter(data, int64(len(data)))
	if err != nil {
		return nil, err
	}
	root, err := decodeRoot(data[in.RootOffset:footer], in, k)
	if err != nil {
		return nil, err
	}
	return &File{root, data}, nil
}

// Filters reports whether the table's filters hold the prefixes that x extracts.
func (r *Root) Filters(x PrefixExtractor) bool {
	return x != nil && r.Prefixes != "" && r.Prefixes == x.Name()
}

var errStopped = errors.New("stopped")

// All yields the entries in order, each valid until the next. An error ends it.
func (t *File) All() iter.Seq2[*Entry, error] {
	return func(yield func(*kv.Entry, error) bool) {
		err := t.walk(func(_ place, e *kv.Entry) error {
			if !yield(e, nil) {
				return errStopped
			}
			return nil
		})
		if err != nil && !errors.Is(err, errStopped) {
			yield(nil, err)
		}
	}
}

// A place is where a row was found.
type place struct {
	partition        *Partition
	block            *Block
	part, child, row int
}

func (t *File) walk(visit func(place, *kv.Entry) error) (err error) {
	at := place{block: new(Block)}
	for at.part = range t.Len() {
		if at.partition, err = t.ReadPartition(at.part, t.Frame(at.part).Cut(t.data, 0)); err != nil {
			return err
		}
		for at.child = range at.partition.Len() {
			if err := t.walkBlock(at, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *File) walkBlock(at place, visit func(place, *kv.Entry) error) error {
	span := at.partition.Data(at.child)
	if err := at.block.Open(t.Root, span.Cut(t.data, 0), span.Offset); err != nil {
		return err
	}
	if int64(at.block.Len()) != at.partition.RowsBefore(at.child+1)-at.partition.RowsBefore(at.child) {
		return damage(fmt.Sprintf("the index miscounts the block at offset %d", span.Offset))
	}
	for at.row = range at.block.Len() {
		e, err := at.block.Entry(at.row)
		if err == nil {
			err = visit(at, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Verify checks every checksum, the order of the keys, that the index and filters
// lead to each, and the figures in Info. It checks the prefix filters if they
// were made by prefixes, which may be nil.
func (t *File) Verify(prefixes PrefixExtractor) error {
	if !t.Filters(prefixes) {
		prefixes = nil
	}
	in := &t.Info
	seen := Info{Tag: in.Tag, Size: in.Size, MetaOffset: in.MetaOffset, RootOffset: in.RootOffset, KeyID: in.KeyID}
	var first, last []byte
	err := t.walk(func(at place, e *kv.Entry) error {
		fault := t.unreachable(at, e.Key, prefixes)
		if seen.Rows == 0 {
			first = bytes.Clone(e.Key)
		} else if bytes.Compare(e.Key, last) <= 0 {
			fault = "is out of order"
		}
		if fault != "" {
			return damage(fmt.Sprintf("row %d of the block at offset %d %s", at.row, at.block.offset, fault))
		}
		last = append(last[:0], e.Key...)
		seen.count(e)
		return nil
	})
	if err != nil {
		return err
	}
	seen.cover(first, last, t.Deleted)
	if !seen.Equal(in) {
		return damage("its rows disagree with the figures in its root")
	}
	return nil
}

// unreachable says why a read of key would miss it, if one would.
func (t *File) unreachable(at place, key []byte, prefixes kv.PrefixExtractor) string {
	row, found, _ := at.block.Search(key)
	if !found || row != at.row || t.Find(key) != at.part || at.partition.Find(key) != at.child {
		return "is not where the index leads"
	}
	var probe Probe
	probe.SetKey(key)
	if !at.partition.MayHold(&probe) {
		return "is missing from the filter"
	}
	if prefixes == nil {
		return ""
	}
	if prefix := PrefixOf(prefixes, key); len(prefix) > 0 {
		probe.SetPrefix(prefix)
		if !at.partition.MayHold(&probe) {
			return "is missing from the prefix filter"
		}
	}
	return ""
}
