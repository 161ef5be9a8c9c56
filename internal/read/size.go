package read

import (
	"context"
	"errors"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/fold"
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
	return s.parts < manyParts && !s.expiring
}

// Size returns the size of key's value, or zero if it has none. Under the built-in Append
// it usually need not put the value together, which would take several copies of it.
func (snap *Snapshot) Size(ctx context.Context, key []byte) (int, error) {
	if _, appends := snap.tree.hooks.Current().Operator.(hook.Append); appends {
		var size partsSize
		if err := snap.eachPart(ctx, key, size.add); err != nil {
			return 0, err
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

// ChainSize returns about how many bytes a table would need for the unexpired parts of key's
// row. Operands with different expiries stay apart, so that may be far more than its value.
func (snap *Snapshot) ChainSize(ctx context.Context, key []byte) (int, error) {
	meter := fold.Meter{Now: snap.now()}
	err := snap.eachPart(ctx, key, func(e *kv.Entry, size int) bool {
		meter.Add(e, size)
		return true
	})
	return meter.Bytes, err
}

// eachPart passes visit the unmerged entries of key and the sizes of their values, from the
// newest down to a value or a tombstone, until it returns false.
func (snap *Snapshot) eachPart(ctx context.Context, key []byte, visit func(e *kv.Entry, size int) bool) error {
	hash := kv.HashOf(key)
	goesOn := func(mem *memtable.Memtable, seq kv.Seq) bool {
		for e := range mem.Parts(key, hash, seq) {
			if !visit(e, len(e.Value)) || fold.HasBase(e) {
				return false
			}
		}
		_, hidden := mem.Covering(key, seq)
		return !hidden
	}
	if snap.own != nil && !goesOn(snap.own, snap.ownSeq) {
		return nil
	}
	for _, mem := range snap.view.mems {
		if !goesOn(mem, snap.Seq) {
			return nil
		}
	}
	if err := snap.eachStoredPart(ctx, key, visit); err != nil {
		return snap.tree.Explain(ctx, err)
	}
	return nil
}

func (snap *Snapshot) eachStoredPart(ctx context.Context, key []byte, visit func(e *kv.Entry, size int) bool) error {
	var lookup table.Lookup
	lookup.Reset(key)
	defer lookup.Release()
	for _, r := range snap.view.runs {
		e, err := r.Get(ctx, &lookup)
		if err != nil {
			return err
		}
		if e != nil {
			bytes := len(e.Value)
			if e.Separated {
				bytes, err = table.SizeOf(e)
			}
			if err != nil || !visit(e, bytes) || fold.HasBase(e) {
				return err
			}
		}
		lookup.Release()
		if _, hidden, err := r.Covering(ctx, key); err != nil || hidden {
			return err
		}
	}
	return nil
}
