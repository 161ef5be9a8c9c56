package db

import (
	"time"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/meter"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/upkeep/compaction"
	"github.com/slatekv/slatekv/objstore"
)

// Calls describes the calls of one kind. Count is how many have begun, and Errors how many
// failed with anything but ErrNotFound or ErrConflict. Latency is an [objstore.Latency] of
// those that have ended.
type Calls = meter.Calls

// Stats describes a handle. Counts run from when it was opened.
type Stats struct {
	Role Role
	// Lag is how long ago a node that is not the writer last had all that the writer had.
	Lag time.Duration
	// Takeovers is how often, in the database's life, a node has replaced a writer that had not closed.
	Takeovers int64

	Last       Seq           // the last write that the handle has applied
	Durable    Seq           // the last that it knows to be durable
	Oldest     Seq           // the earliest position from which a feed can start
	DurableLag time.Duration // how long the oldest write that is not durable has waited
	Staleness  time.Duration // how long ago the store last confirmed that the handle was current

	// The calls on the handle, and on its snapshots and transactions.
	Gets     Calls // of one row: Get, GetInto, GetRow, Has and OpenValue
	GetManys Calls
	Scans    Calls // and cursors, each timed until it is closed
	Writes   Calls // Put, Delete, DeleteRange, Merge and Write, outside a transaction
	Commits  Calls // Commit, and Update with its function and all its tries
	// Conflicts is how many tries of transactions lost to another write, retried or not.
	Conflicts int64

	Requests       objstore.Usage     // every attempt, with retries and hedges; see its Dollars method
	RequestLatency objstore.Latencies // of those attempts
	Cache          cache.Stats        // of the whole cache, if that is shared

	// Scanned is how many entries finished scans have looked at. It is more than their rows
	// by the deleted, overwritten and expired entries that they had to pass.
	Scanned int64

	Memory  int64         // held by writes that are not yet in tables
	Stalls  int64         // writes that were held back
	Stalled time.Duration // their waits, summed

	Runs           int   // sorted lists of tables; a read that misses may look in each
	Tables         int   // in those runs
	TableBytes     int64 // in those tables
	GarbageBytes   int64 // in tables that wait for GC
	CompactionDebt int64 // the bytes that wait to be merged

	Flushes, FlushedBytes       int64 // memtables written as tables
	Compactions, CompactedBytes int64 // by this process
	Collected, CollectedBytes   int64 // the objects that this process has deleted

	// What the program has open, and the age of the oldest of each. They hold memory and
	// storage. Cursors include running scans, and Transactions are those from Begin.
	Snapshots, Cursors, Transactions, Feeds                     int
	OldestSnapshot, OldestCursor, OldestTransaction, OldestFeed time.Duration

	Failures    int64  // of background work, which has also logged them
	LastFailure string // the text of the latest, or empty
	LastError   error  `json:"-"` // its error, which may be a [KeyError] or a [CorruptError]
}

// Stats returns the present figures. It makes no request.
func (h *handle) Stats() Stats {
	state, c := h.parts.Manifest.Latest(), h.parts.Monitor
	if h.tree.Checkpoint != (layout.ID{}) {
		state = h.tree.State()
	}
	s := Stats{
		Role: RoleReader, Takeovers: state.Group.Takeovers,
		Last: h.tree.Durable.Load(), Durable: h.tree.Durable.Load(), Oldest: replica.OldestFeedPosition(state),
		Requests: h.parts.Meter.Usage(), Cache: h.parts.Cache.Stats(), Runs: len(state.Runs), GarbageBytes: garbageBytes(state),
		Gets: c.Gets.Load(), GetManys: c.GetManys.Load(), Scans: c.Scans.Load(), Writes: c.Writes.Load(), Commits: c.Commits.Load(),
		Conflicts: c.Conflicts.Load(), RequestLatency: h.parts.Meter.Latencies(),
		Flushes: c.Flushes.Load(), FlushedBytes: c.FlushedBytes.Load(),
		Compactions: c.Compactions.Load(), CompactedBytes: c.CompactedBytes.Load(),
		Collected: c.Collected.Load(), CollectedBytes: c.CollectedBytes.Load(),
		Failures: c.Failures.Load(), Scanned: h.tree.Visited(),
	}
	s.LastFailure, s.LastError = c.Failure()
	for _, run := range state.Runs {
		s.Tables += len(run.Tables)
		s.TableBytes += run.Totals().Bytes
	}
	if !state.Locked() {
		s.CompactionDebt = compaction.Debt(state)
	}
	s.Snapshots, s.OldestSnapshot = h.open.snapshots.stats()
	s.Cursors, s.OldestCursor = h.open.cursors.stats()
	s.Transactions, s.OldestTransaction = h.open.transactions.stats()
	s.Feeds, s.OldestFeed = h.open.feeds.stats()
	if h.tree.Checkpoint == (layout.ID{}) {
		s.Staleness = h.tree.Freshness.Age()
	}
	return s
}

// Stats returns the present figures. It makes no request.
func (d *DB) Stats() Stats {
	s, writer := d.handle.Stats(), d.writer
	if d.node != nil {
		n := d.node.Stats()
		if writer = n.Writer; writer == nil {
			s.Role, s.Lag, s.Staleness = RoleSeeking, n.Lag, n.Lag
			if n.Routed {
				s.Role = RoleFollower
			}
			return s
		}
	}
	w := writer.Stats()
	s.Role = RoleWriter
	s.Last, s.DurableLag, s.Memory, s.Stalls, s.Stalled = w.Last, w.Lag, w.Memory, w.Stalls, w.Stalled
	return s
}
