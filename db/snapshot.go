package db

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/view"
)

// A Snapshot is the database as of one moment, through any later writes, compaction
// and GC. Rows do not expire in it. It holds memory and storage until it is closed;
// [Stats] shows any that were forgotten. To outlive the process, use a checkpoint.
type Snapshot struct {
	reads
	owner *snapshots
	taken time.Time
	unpin func()

	mu     sync.RWMutex
	at     view.Moment
	closed bool
}

// SnapshotOptions configure a snapshot.
type SnapshotOptions struct {
	// Durable leaves out NoWait writes that are not yet durable. The snapshot then
	// also keeps the WAL that follows it, so a feed from its Seq misses nothing.
	Durable bool
}

// Snapshot returns the present moment. The caller closes it.
func (h *handle) Snapshot(o *SnapshotOptions) (*Snapshot, error) {
	s := &Snapshot{owner: h.snapshots, taken: time.Now(), unpin: func() {}}
	if value(o).Durable {
		s.unpin = h.pins.HoldWAL(h.tree.State().Flushed)
	}
	var err error
	if s.at, err = h.tree.Moment(value(o).Durable); err != nil {
		s.unpin()
		return nil, err
	}
	s.reads, s.at.Now = reads{s}, h.site.Clock.Now()
	h.snapshots.add(s)
	return s, nil
}

// Seq returns the number of the last write that the snapshot shows.
func (s *Snapshot) Seq() Seq { return s.at.Seq }

func (s *Snapshot) moment([]byte, bool) (view.Moment, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.closed {
		return view.Moment{}, ErrClosed
	}
	return s.at.Share(nil)
}

func (s *Snapshot) trace() *view.Trace           { return nil }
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
		s.owner.remove(s)
	}
}

// snapshots is the set of a handle's open snapshots.
type snapshots struct {
	mu   sync.Mutex
	open map[*Snapshot]struct{}
}

func (set *snapshots) add(s *Snapshot) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.open == nil {
		set.open = map[*Snapshot]struct{}{}
	}
	set.open[s] = struct{}{}
}

func (set *snapshots) remove(s *Snapshot) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.open, s)
}

func (set *snapshots) list() []*Snapshot {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.open))
}

func (set *snapshots) closeAll() {
	for _, s := range set.list() {
		s.Close()
	}
}
