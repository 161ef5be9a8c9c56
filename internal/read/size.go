package read

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/table"
)

// manyParts is the number of operands past which adding up their sizes is slower than a
// read, which starts from the sums of earlier reads.
const manyParts = 4096

// A partsSize adds up the parts of one row.
type partsSize struct {
	bytes, parts int
	expiring     bool
}

// add counts a part, and reports whether older ones matter.
func (s *partsSize) add(e *kv.Entry, size int) bool {
	s.bytes += size
	s.parts++
	s.expiring = s.expiring || e.Expires != 0 || e.Kind == kv.Chain
	return e.Kind > kv.Tombstone && s.parts < manyParts && !s.expiring
}

// Size returns the size of key's value, or zero if it has none. Under the built-in Append
// it usually need not put the value together, which would take several copies of it.
func (snap *Snapshot) Size(ctx context.Context, key []byte) (int, error) {
	if _, appends := snap.tree.hooks.Current().Operator.(hook.Append); appends {
		size, err := snap.addParts(ctx, key)
		if err != nil {
			return 0, snap.tree.Explain(ctx, err)
		}
		if size.parts < manyParts && !size.expiring {
			return size.bytes, nil
		}
	}
	row, err := snap.Get(ctx, nil, key, false)
	if errors.Is(err, kv.ErrNotFound) {
		return 0, nil
	}
	return len(row.Value), err
}

func (snap *Snapshot) addParts(ctx context.Context, key []byte) (size partsSize, err error) {
	hash := kv.HashOf(key)
	goesOn := func(mem *memtable.Memtable, seq kv.Seq) bool {
		for e := range mem.Parts(key, hash, seq) {
			if !size.add(e, len(e.Value)) {
				return false
			}
		}
		_, hidden := mem.Covering(key, seq)
		return !hidden
	}
	if snap.own != nil && !goesOn(snap.own, snap.ownSeq) {
		return size, nil
	}
	for _, mem := range snap.view.mems {
		if !goesOn(mem, snap.Seq) {
			return size, nil
		}
	}
	var lookup table.Lookup
	lookup.Reset(key)
	defer lookup.Release()
	for _, r := range snap.view.runs {
		e, err := r.Get(ctx, &lookup)
		if err != nil {
			return size, err
		}
		if e != nil {
			bytes := len(e.Value)
			if e.Separated {
				bytes, err = table.SizeOf(e)
			}
			if err != nil || !size.add(e, bytes) {
				return size, err
			}
		}
		lookup.Release()
		if _, hidden, err := r.Covering(ctx, key); err != nil || hidden {
			return size, err
		}
	}
	return size, nil
}
