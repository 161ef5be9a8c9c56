package db

import (
	"cmp"
	"context"
	"sync"

	"github.com/slatekv/slatekv/internal/read"
)

// A Snapshot is the database as of one moment, through any later writes, compaction
// and GC. Rows do not expire in it. It holds memory and storage until it is closed;
// [Stats] shows any that were forgotten. To outlive the process, use a checkpoint.
type Snapshot struct {
	reads
	listed listing
	unpin  func()

	mu     sync.RWMutex
	at     read.Snapshot
	closed bool
}

// SnapshotOptions configure a snapshot.
type SnapshotOptions struct {
	// Durable leaves out NoWait writes that are not yet durable. The snapshot then
	// also keeps the WAL that follows it, so a feed from its Seq misses nothing.
	Durable bool
}

// Snapshot returns the present moment. The caller closes it. It makes no request, unless
// the handle has passed [Options.MaxStaleness] or is a node, which reads as [DB.Get] does.
func (d *DB) Snapshot(o *SnapshotOptions) (*Snapshot, error) { return d.hold(d, o) }

// Snapshot is like [DB.Snapshot].
func (r *Reader) Snapshot(o *SnapshotOptions) (*Snapshot, error) { return r.hold(&r.handle, o) }

// A present is a handle that can show the present moment.
type present interface {
	snapshot(ctx context.Context, key []byte, durable bool) (read.Snapshot, error)
}

func (h *handle) hold(from present, o *SnapshotOptions) (*Snapshot, error) {
	s := &Snapshot{unpin: func() {}}
	if value(o).Durable {
		s.unpin = h.pins.HoldWAL(h.tree.State().Flushed)
	}
	var err error
	if s.at, err = from.snapshot(h.tree.Life, nil, value(o).Durable); err != nil {
		s.unpin()
		return nil, cmp.Or(h.Err(), err)
	}
	s.reads, s.at.Now = reads{s, &h.open.cursors, h.parts.Monitor}, cmp.Or(s.at.Now, h.parts.Clock.Now())
	s.mu.Lock() // the handle may close it from now on
	defer s.mu.Unlock()
	s.listed = h.open.snapshots.add(s)
	return s, nil
}

// Seq returns the number of the last write that the snapshot shows.
func (s *Snapshot) Seq() Seq { return s.at.Seq }

func (s *Snapshot) snapshot(context.Context, []byte, bool) (read.Snapshot, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return read.Snapshot{}, ErrClosed
	}
	return s.at.Share(nil)
}

func (s *Snapshot) trace() *read.Trace           { return nil }
func (s *Snapshot) refresh(context.Context) bool { return false }

// Close releases the snapshot. Cursors that are open on it go on working. It may be
// called more than once.
func (s *Snapshot) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.closed = true
		s.at.Release()
		s.unpin()
		s.listed.remove()
	}
}
