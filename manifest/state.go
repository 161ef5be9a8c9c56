// Package manifest holds the state of a database, the pure edits of it, and the loop that
// commits them.
//
// A [State] lists the tables, the WAL, the checkpoints and the processes that may change
// them. It is stored as one object, the root, which [Object.Commit] replaces by
// compare-and-swap. Lists that have grown long are in immutable pages, which the root names.
// Whoever changes data holds a [Role] in it, and a commit by a role that has been replaced
// fails: that is the fence. A state that has been shared is never changed, so an edit works
// on a copy.
//
// Programs use package db. A tool may use this one to see how a database is laid out, as
// the example does. The stored form is stable, but these names may change in any release.
package manifest

import (
	"iter"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/sst"
)

// A Status is a stage in a database's life.
type Status uint8

// The stages. Only a live database is served.
const (
	Live      Status = iota
	Building         // a clone or a first backup that is not finished
	Destroyed        // a marker, over which a new database may be made
)

// A State is one version of the manifest. Once shared it is never changed: an
// edit works on a copy.
type State struct {
	ID      layout.ID
	Format  uint64 // the format version that every role writes
	Version layout.Version
	Commit  layout.ID // random for each commit
	Status  Status

	Epoch      layout.Epoch // the last one issued
	Generation uint64       // the highest that a writer has carried
	Writer     Role         // its epoch is zero after a clean close
	Compactors []Role
	Settings   Settings
	Group      Group

	Flushed kv.Seq          // the tables hold every batch up to this one, and none after
	Ceiling kv.Seq          // no higher number has been issued
	Time    kv.Time         // rows that expire by then may be dropped
	Replay  layout.Position // the first slot that the tables do not hold
	Streams []Stream        // oldest first
	Skips   []Skip          // the recent sequence numbers that no slot carries
	Horizon kv.Seq          // skips up to here have been forgotten

	Runs         []Run // newest first
	LastRun      RunID
	Compactions  []Compaction
	Changes      []Change       // recent changes to rows that no batch made
	ChangesAfter layout.Version // changes up to this version have been forgotten
	Erasures     uint64         // how many erasures of a range have finished

	Retired     []Retired
	Segments    []Segment // the flushed WAL that is still stored, oldest first
	Checkpoints []Checkpoint
	Ancestors   []Ancestor
	Origin      Origin
	Superseded  []layout.PageID // the latest pages that nothing needs any more

	History History
	Bases   []Base // of the chapters that are not archived, oldest first

	pages [ledgerCount][]page // of each ledger, as the state is stored

	// sealed holds the key ranges of an encrypted state that was read without its
	// key. Such a state can be committed as long as no range is added or removed.
	sealed  *secret
	unknown record.Unknown
}

// A Role is the tenure of the writer or of one compactor.
type Role struct {
	Epoch    layout.Epoch
	Mark     layout.TableNumber // its tables below this are published, or never will be
	Commit   layout.ID          // of its last commit
	Pin      layout.ID          // whose lease shows that it is alive
	Embedded bool               // a compactor that ends with the writer

	// The rest are only the writer's.
	Node      NodeID         // if it is a node
	Poll      time.Duration  // how often it reads the manifest
	Restoring layout.Version // the full base from which it is restoring, if any
	// A node that doubts that the writer is alive raises Asked, and the writer then raises Answered to match.
	Asked, Answered uint64

	unknown record.Unknown
}

// Settings are the choices that every process must follow.
type Settings struct {
	Operator     string
	OperatorHash layout.ID // names the operator's code, if that is stored
	Filter       string
	Prefixes     string
	KeyID        crypt.KeyID // for every new object
	Uncompressed bool
	BlockSize    int
	TableSize    int
	Retention    time.Duration // of history and flushed WAL; negative for none, and zero until a writer chooses
	DefaultTTL   time.Duration // of a write that gives no expiry
	EraseWithin  time.Duration // zero for the default
	WALStore     string        // a URL; empty for the database's own store
	unknown      record.Unknown
}

// Hooks returns the names of the hooks that the settings call for.
func (s Settings) Hooks() hook.Names {
	return hook.Names{Operator: s.Operator, OperatorCode: s.OperatorHash, Filter: s.Filter, Prefixes: s.Prefixes}
}

// A Stream is the WAL of one writer. It is listed until GC has emptied it.
type Stream struct {
	Epoch   layout.Epoch
	First   kv.Seq      // the first number that its writer could issue
	End     layout.Slot // the slot after its last, unless it is open
	Open    bool
	Sealed  bool // it ended at a seal, which must never be deleted
	unknown record.Unknown
}

// A Skip is a stretch of sequence numbers that the WAL does not carry: either
// they were lost with their writer, or their rows went straight into tables.
type Skip struct {
	First, Last kv.Seq
	Lost        bool
	Origin      batch.Origin // of the one batch, if another node sent it
	unknown     record.Unknown
}

// A TableMeta is the part of a stored table that a run uses.
type TableMeta struct {
	ID layout.TableID
	sst.Info
	Clip    kv.Range // only these keys count
	Seq     kv.Seq   // if set, stands for the sequence number of every row
	Written kv.Time  // if set, stands for the time at which every row was written
	Largest Largest
	Decay   Decay
	Values  []ValueUse     // shared between versions, so see [TableMeta.EditValues]
	Added   layout.Version // the first version that listed it
	unknown record.Unknown
}

// Largest is the sizes of a table's largest entries. Release 0.1.0 left them zero.
type Largest struct {
	Value    int
	Operands int // of one key, together
}

// Range returns the keys that the table speaks for.
func (t *TableMeta) Range() kv.Range { return t.Bounds.Intersect(t.Clip) }

// Share guesses what part of the stored table lies in r and within its clip.
func (t *TableMeta) Share(r kv.Range) float64 { return t.Bounds.Share(t.Clip.Intersect(r)) }

// Bytes guesses the stored size of the table's rows in r, with their separated values.
func (t *TableMeta) Bytes(r kv.Range) int64 {
	return int64(float64(t.Size+t.Referenced()) * t.Share(r))
}

// A Compaction is a compaction under way: the rows of neighbouring runs move to the oldest
// of them, one part of the key space at a time. The parts need not cover all keys.
type Compaction struct {
	Runs    int            // how many, counting newer from Into
	Into    RunID          // the oldest
	Begun   layout.Version // with Into, tells it from every other compaction
	Parts   []Part
	Rewrite bool // every table is written afresh
	Purge   bool // so is every table that holds or hides anything dead
	Repack  Repack
	unknown record.Unknown
}

// A Part is a piece of a compaction that is still to do.
type Part struct {
	Range   kv.Range
	Owner   layout.Epoch // of the compactor that has claimed it, if any
	unknown record.Unknown
}

// A Change tells every process to forget the rows that it has cached in a range.
type Change struct {
	Version layout.Version
	Range   kv.Range
	unknown record.Unknown
}

// A Retired table or value object was listed from version Added up to, but not in, Removed.
type Retired struct {
	ID             layout.TableID
	Size           int64
	Added, Removed layout.Version
	Historic       bool // an archived chapter keeps it, but does not list it
	unknown        record.Unknown
}

// A Segment is a range of slots whose batches the tables hold.
type Segment struct {
	Epoch       layout.Epoch
	From, To    layout.Slot // To is the slot after the last
	After, Last kv.Seq      // its batches lie after the one and up to the other
	Began, Time kv.Time     // when its first and last slots were flushed
	Values      Numbers     // its slots name no value object outside these
	unknown     record.Unknown
}

// A Checkpoint keeps one version's tables, and the WAL from then up to Seq.
type Checkpoint struct {
	ID      layout.ID
	Name    string
	Version layout.Version
	Through layout.Version // if set, the tables of all versions up to this one are kept too
	Flushed kv.Seq         // of that version
	Seq     kv.Seq         // its last batch; until it is ready, all later WAL is kept
	Ready   bool           // its copy of the state is stored
	Created kv.Time
	Expires kv.Time   // by the store's clock; zero for never
	Holder  layout.ID // the clone that depends on it, if any
	unknown record.Unknown
}

// Covers reports whether the checkpoint keeps what was listed from version added up to, but not
// in, version removed.
func (c *Checkpoint) Covers(added, removed layout.Version) bool {
	return added <= max(c.Version, c.Through) && c.Version < removed
}

// Keeps reports whether the checkpoint needs a segment's slots.
func (c *Checkpoint) Keeps(s Segment) bool {
	return c.Flushed < s.Last && (!c.Ready || s.After < c.Seq)
}

// An Ancestor is a database some of whose tables this one uses. Checkpoints there,
// with this one as their holder, keep them.
type Ancestor struct {
	ID      layout.ID
	URL     string
	unknown record.Unknown
}

// An Origin says what a clone or a backup was made from.
type Origin struct {
	Backup  bool
	Source  layout.ID // identifies the source, or the request that made a clone
	Keep    int       // how many versions a backup keeps; zero for the default
	unknown record.Unknown
}

// Tables yields every table in every run.
func (s *State) Tables() iter.Seq[*TableMeta] {
	return func(yield func(*TableMeta) bool) {
		for _, run := range s.Runs {
			for i := range run.Tables {
				if !yield(&run.Tables[i]) {
					return
				}
			}
		}
	}
}

// Listed returns the set of tables and value objects that the runs use.
func (s *State) Listed() map[layout.TableID]bool {
	listed := map[layout.TableID]bool{}
	for t := range s.Tables() {
		listed[t.ID] = true
		for i := range t.Values {
			listed[t.Values[i].ID] = true
		}
	}
	return listed
}

// Role returns the role that holds epoch e, or nil.
func (s *State) Role(e layout.Epoch) *Role {
	if e != 0 && s.Writer.Epoch == e {
		return &s.Writer
	}
	return find(s.Compactors, func(r Role) bool { return r.Epoch == e })
}

// Stream returns the stream of epoch e, or nil if it is not listed.
func (s *State) Stream(e layout.Epoch) *Stream {
	return find(s.Streams, func(each Stream) bool { return each.Epoch == e })
}

// Checkpoint returns the checkpoint with this ID, or nil.
func (s *State) Checkpoint(id layout.ID) *Checkpoint {
	return find(s.Checkpoints, func(c Checkpoint) bool { return c.ID == id })
}

// Skip returns the skip that holds seq, or nil.
func (s *State) Skip(seq kv.Seq) *Skip {
	return find(s.Skips, func(each Skip) bool { return each.First <= seq && seq <= each.Last })
}

// Locked reports whether the state's key ranges are missing, because it is
// encrypted and was read without the key.
func (s *State) Locked() bool { return s.sealed != nil }

func find[T any](list []T, match func(T) bool) *T {
	if i := slices.IndexFunc(list, match); i >= 0 {
		return &list[i]
	}
	return nil
}

// Clone returns a copy that can be edited without changing s. The two share the tables
// of their runs.
func (s *State) Clone() *State {
	c := *s
	c.Compactors = slices.Clone(s.Compactors)
	c.Group.Nodes = slices.Clone(s.Group.Nodes)
	c.Streams = slices.Clone(s.Streams)
	c.Skips = slices.Clone(s.Skips)
	c.Runs = slices.Clone(s.Runs)
	c.Compactions = slices.Clone(s.Compactions)
	for i := range c.Compactions {
		c.Compactions[i].Parts = slices.Clone(c.Compactions[i].Parts)
	}
	c.Changes = slices.Clone(s.Changes)
	c.Retired = slices.Clone(s.Retired)
	c.Segments = slices.Clone(s.Segments)
	c.Checkpoints = slices.Clone(s.Checkpoints)
	c.Ancestors = slices.Clone(s.Ancestors)
	c.Bases = slices.Clone(s.Bases)
	c.Superseded = slices.Clone(s.Superseded)
	return &c
}
