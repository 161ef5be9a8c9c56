package write

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/read/table"
)

// A check may run under the commit lock if it has no range, at most quickKeys keys, and at
// most quickWork keys times batches to compare.
const quickKeys, quickWork = 256, 1 << 16

var errLongCheck = errors.New("the conflict check is too long for the commit lock")

// commit commits the transaction's batch unless what it depends on has changed.
//
// A short check runs under the commit lock. For any other, a watch is set first, which
// catches all later writes. The earlier ones are then looked for while others commit.
func (t *Txn) commit(ctx context.Context, r Request) (_ kv.Seq, err error) {
	w := t.writer
	defer func() {
		if errors.Is(err, errConflict) && t.origin.tooOld == nil {
			w.Conn.Monitor.Conflicts.Add(1) // those of proposals are counted where they ran
		}
	}()
	if len(t.depends.ranges) == 0 && len(t.depends.keys) <= quickKeys {
		r.Check = t.checkQuickly
		if seq, err := w.Commit(ctx, *t.ops, r); !errors.Is(err, errLongCheck) {
			return seq, err
		}
	}
	later := &watch{keys: t.depends.set()}
	defer w.unwatch(later)
	if err := t.checkUpTo(ctx, later); err != nil {
		return 0, err
	}
	r.Check = func() error { return conflictIf(later.written) }
	return w.Commit(ctx, *t.ops, r)
}

func conflictIf(changed bool) error {
	if changed {
		return errConflict
	}
	return nil
}

// checkQuickly runs under the commit lock.
func (t *Txn) checkQuickly() error {
	keys, batches := len(t.depends.keys), t.writer.last-t.origin.checked
	if keys == 0 {
		return nil
	} else if t.origin.entry.forgotten || batches > kv.Seq(quickWork/keys) {
		return errLongCheck
	}
	for mem := range t.origin.since {
		if t.depends.writtenIn(mem, t.origin.checked, &t.searches.locked) {
			return errConflict
		}
	}
	return nil
}

// checkUpTo sets the watch, and checks the writes that came before it.
func (t *Txn) checkUpTo(ctx context.Context, later *watch) error {
	w := t.writer
	if err := w.lock(ctx); err != nil {
		return err
	}
	w.watches = append(w.watches, later)
	var unchanged kv.RangeSet
	if p := t.place; p != nil && slices.Contains(w.watches, p.claim) && !p.claim.written && p.claim.after <= t.origin.checked {
		unchanged = p.claim.keys // it was claimed before the transaction began
	}
	forgotten, mems := t.origin.entry.forgotten, slices.Collect(t.origin.since)
	for _, mem := range mems {
		mem.Ref()
		defer mem.Unref()
	}
	latest, err := w.Tree.SnapshotAt(w.last)
	w.mu.Unlock()
	if err != nil {
		return err
	}
	defer latest.Release()

	unknown := t.depends.without(unchanged)
	if forgotten && t.origin.checked < t.origin.Seq && len(unknown.keys)+len(unknown.ranges) > 0 {
		return t.origin.tooOld
	}
	if forgotten {
		latest.Now = t.origin.Now
		return unknown.compare(ctx, &t.origin.Snapshot, &latest)
	}
	written := func(mem *memtable.Memtable) bool {
		return unknown.writtenIn(mem, t.origin.checked, &t.searches.unlocked)
	}
	return conflictIf(slices.ContainsFunc(mems, written))
}

// compare reads f in two snapshots, and returns errConflict unless they agree. It is the
// check of a transaction that has outlived the history: if all that it read is still
// there, it may as well have run just now.
func (f *footprint) compare(ctx context.Context, then, now *read.Snapshot) error {
	var err error
	for i := 0; i < len(f.keys) && err == nil; i++ {
		err = compareKey(ctx, f.keys[i].key, then, now)
	}
	for i := 0; i < len(f.ranges) && err == nil; i++ {
		err = compareRange(ctx, f.ranges[i], then, now)
	}
	if _, unmergeable := errors.AsType[*kv.KeyError](err); unmergeable {
		return errConflict
	}
	return err
}

func compareKey(ctx context.Context, key []byte, then, now *read.Snapshot) error {
	was, wasErr := then.Get(ctx, nil, key, true)
	is, isErr := now.Get(ctx, nil, key, true)
	for _, err := range []error{wasErr, isErr} {
		if err != nil && !errors.Is(err, kv.ErrNotFound) {
			return err
		}
	}
	return conflictIf((wasErr == nil) != (isErr == nil) || was.Seq != is.Seq || !bytes.Equal(was.Value, is.Value))
}

func compareRange(ctx context.Context, keys kv.Range, then, now *read.Snapshot) error {
	var scans [2]*read.Scan
	for i, snap := range []*read.Snapshot{then, now} {
		shared, err := snap.Share(nil)
		if err != nil {
			return err
		}
		scans[i] = shared.Scan(ctx, table.IterOptions{Range: keys, NoFill: true}, false, nil)
		defer scans[i].Close()
		scans[i].Seek(nil)
	}
	for {
		was, is := scans[0].Next(), scans[1].Next()
		if was == nil || is == nil {
			return cmp.Or(scans[0].Err(), scans[1].Err(), conflictIf(was != is))
		} else if was.Seq != is.Seq || !bytes.Equal(was.Key, is.Key) || !bytes.Equal(was.Value, is.Value) {
			return errConflict
		}
	}
}
