// Package inspect describes a database, or one of its objects, to a person. It
// only reads, and its results are made to be printed or encoded as JSON.
package inspect

import (
	"strconv"
	"time"

	"github.com/slatekv/slatekv/internal/crypt"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/manifest"
)

// A Database is a database at a glance.
type Database struct {
	URL     string         `json:"url"`
	ID      layout.ID      `json:"id"`
	Status  string         `json:"status"` // "live", "building" or "destroyed"
	Format  uint64         `json:"format"`
	Version layout.Version `json:"version"` // of the manifest
	Backup  bool           `json:"backup"`  // it is a backup that no writer has opened
	// Locked says that it is encrypted and the key is missing. Key ranges,
	// SpaceOverhead and Debt are then left out, and shared tables count in full.
	Locked bool `json:"locked"`

	Flushed kv.Seq `json:"flushed"` // the last write that the tables hold
	Oldest  kv.Seq `json:"oldest"`  // the earliest position from which a feed can start

	Tables       int   `json:"tables"`
	Rows         int64 `json:"rows"`          // about how many entries the tables hold, overwritten ones included
	Bytes        int64 `json:"bytes"`         // about how much of the tables is in use
	SharedBytes  int64 `json:"shared_bytes"`  // the part of that which lies in Ancestors
	GarbageBytes int64 `json:"garbage_bytes"` // in tables that wait for GC, or that a checkpoint or pin keeps
	// SpaceOverhead is the size of all the other runs, as a share of the largest.
	// It is about the most that a full compaction could free.
	SpaceOverhead float64 `json:"space_overhead"`
	Debt          int64   `json:"debt"`   // the bytes that wait to be merged
	Merges        int     `json:"merges"` // that are under way
	Runs          []Run   `json:"runs"`   // newest first

	Writer      *Process     `json:"writer"` // nil after a clean close
	Compactors  []Process    `json:"compactors"`
	Readers     []Process    `json:"readers"`
	Checkpoints []Checkpoint `json:"checkpoints"`
	Ancestors   []Ancestor   `json:"ancestors"` // the databases whose tables it uses
	Settings    Settings     `json:"settings"`
}

// A Run is a sorted list of tables that do not overlap.
type Run struct {
	ID      manifest.RunID `json:"id"`
	Tables  int            `json:"tables"`
	Rows    int64          `json:"rows"`
	Bytes   int64          `json:"bytes"`
	Keys    Keys           `json:"keys,omitzero"`
	Merging bool           `json:"merging"`
}

// A Process is a writer, a compactor or a reader.
type Process struct {
	Pin       layout.ID    `json:"pin"`
	Epoch     layout.Epoch `json:"epoch,omitzero"`      // of its role; a reader or an idle compactor has none
	Embedded  bool         `json:"embedded,omitzero"`   // a compactor within the writer
	Live      bool         `json:"live"`                // its lease has not ended
	LeaseEnds time.Time    `json:"lease_ends,omitzero"` // by the store's clock
}

// A Checkpoint is a kept moment of a database.
type Checkpoint struct {
	Name    string    `json:"name"`
	Seq     kv.Seq    `json:"seq"` // the last write that it holds
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"` // by the store's clock; zero for never
	Clone   bool      `json:"clone,omitzero"`   // a clone holds it, and only that can release it
}

// An Ancestor is a database from which this one was cloned, perhaps indirectly.
type Ancestor struct {
	URL    string    `json:"url"`
	ID     layout.ID `json:"id"`
	Tables int       `json:"tables"` // that are still in use
}

// Settings are the choices that every process must follow.
type Settings struct {
	MergeOperator    string        `json:"merge_operator,omitzero"`
	StoredOperator   bool          `json:"stored_operator,omitzero"` // its code is in the store
	CompactionFilter string        `json:"compaction_filter,omitzero"`
	PrefixExtractor  string        `json:"prefix_extractor,omitzero"`
	KeyID            crypt.KeyID   `json:"key_id,omitzero"`
	Compression      bool          `json:"compression"`
	BlockSize        int           `json:"block_size"`
	TableSize        int           `json:"table_size"`
	Retention        time.Duration `json:"retention_ns,omitzero"`
	WALStore         string        `json:"wal_store,omitzero"`
	Generation       uint64        `json:"generation,omitzero"`
}

// Keys is a range of keys. An empty End means no upper bound.
type Keys struct {
	Start Key `json:"start"`
	End   Key `json:"end"`
}

// A Key prints as text, escaped as in a Go string.
type Key []byte

func (k Key) String() string {
	quoted := strconv.Quote(string(k))
	return quoted[1 : len(quoted)-1]
}

// MarshalText returns the same as String.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }
