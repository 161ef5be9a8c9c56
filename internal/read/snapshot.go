package read

import (
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

// Uncommitted is where the sequence numbers of a transaction's own writes start.
const Uncommitted = kv.Seq(1) << 63

// A Snapshot is the database as of one batch. Copies share one hold on it.
type Snapshot struct {
	Seq kv.Seq
	// Now is the time by which rows expire. Zero means "when it is first needed".
	Now kv.Time

	tree   *Tree
	view   hold
	own    *memtable.Memtable // a transaction's writes, above all the rest
	ownSeq kv.Seq
}

// Snapshot returns what a read sees now. The caller releases it.
func (t *Tree) Snapshot(durableOnly bool) (Snapshot, error) {
	for {
		snap, err := t.SnapshotAt(0)
		if err != nil {
			return snap, err
		}
		snap.Seq = max(snap.Seq, t.Durable.Load())
		if !durableOnly {
			snap.Seq = max(snap.Seq, kv.Seq(t.shown.Load()))
		}
		if t.current.Load() == snap.view.view { // else it may lack the memtable that holds Seq
			return snap, nil
		}
		snap.Release()
	}
}

// SnapshotAt returns the database as of seq, which has been applied, or as of the last batch
// in tables if that is later.
func (t *Tree) SnapshotAt(seq kv.Seq) (Snapshot, error) {
	if err := t.Err(); err != nil {
		return Snapshot{}, err
	}
	v := t.acquire()
	if v.view == nil {
		return Snapshot{}, t.Err()
	}
	return Snapshot{Seq: max(seq, v.state.Flushed), Now: t.Moment, tree: t, view: v}, nil
}

// Share returns a second hold on the moment, with own, if not nil, laid over it.
func (snap *Snapshot) Share(own *memtable.Memtable) (Snapshot, error) {
	if err := snap.tree.Err(); err != nil {
		return Snapshot{}, err
	}
	shared := *snap
	shared.view.ref = snap.view.users.Share(snap.view.ref)
	shared.own = own
	if own != nil {
		own.Ref()
		shared.ownSeq = own.Last()
	}
	return shared, nil
}

// Release ends the hold.
func (snap *Snapshot) Release() {
	if snap.own != nil {
		snap.own.Unref()
	}
	snap.tree.release(snap.view)
}

func (snap *Snapshot) now() kv.Time {
	if snap.Now == 0 {
		snap.Now = snap.tree.clock.Now()
	}
	return snap.Now
}

// live reports whether a value or tombstone is a row that a read can see.
func (snap *Snapshot) live(e *kv.Entry) bool {
	return e.Kind == kv.Value && (e.Expires == 0 || !e.Expires.Passed(snap.now()))
}
