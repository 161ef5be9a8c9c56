package db

import (
	"encoding/json"
	"time"

	"github.com/slatekv/slatekv/internal/admin/inspect"
	"github.com/slatekv/slatekv/internal/base/kv"
)

// Info is a database at a glance, as [Describe] finds it. It encodes as JSON. Its sizes
// leave out writes that are still only in the WAL.
type Info struct {
	URL     string `json:"url"`     // without credentials
	ID      string `json:"id"`      // random, and the folder of its objects
	Status  string `json:"status"`  // "live", or "building" for an unfinished clone or backup
	Format  uint64 `json:"format"`  // the version of the stored format
	Version uint64 `json:"version"` // of the manifest; it rises with each commit
	Backup  bool   `json:"backup"`  // it is a backup that no writer has opened
	// Locked says that it is encrypted and the key is missing. Key ranges,
	// DeadBytes, SpaceOverhead and Debt are then left out, and shared tables count in full.
	Locked bool `json:"locked"`

	Flushed Seq `json:"flushed"` // the last write that the tables hold
	Oldest  Seq `json:"oldest"`  // the earliest position from which a feed can start
	// HistorySince is the earliest time that can be read or restored, or zero if there is no history.
	HistorySince time.Time `json:"history_since,omitzero"`

	Tables       int   `json:"tables"`        // in all runs
	Rows         int64 `json:"rows"`          // about how many entries they hold, overwritten ones included
	Bytes        int64 `json:"bytes"`         // about how much of them is in use
	SharedBytes  int64 `json:"shared_bytes"`  // the part of that which lies in Ancestors
	GarbageBytes int64 `json:"garbage_bytes"` // in tables that wait for GC, or that a checkpoint or a process keeps
	// DeadBytes is about how much a full compaction would free: rows that are deleted,
	// overwritten or expired, and the parts of objects that no run uses.
	DeadBytes int64 `json:"dead_bytes"`
	// Holds says what keeps old bytes that GC would otherwise delete.
	Holds []HoldInfo `json:"holds"`
	// SpaceOverhead is DeadBytes as a share of the live bytes, but at most 100.
	SpaceOverhead float64   `json:"space_overhead"`
	Debt          int64     `json:"debt"`   // the bytes that wait to be compacted
	Merges        int       `json:"merges"` // the compactions that are under way
	Runs          []RunInfo `json:"runs"`   // newest first

	Writer      *ProcessInfo   `json:"writer"`      // nil after a clean close
	Compactors  []ProcessInfo  `json:"compactors"`  // the writer's own only while it is at work
	Readers     []ProcessInfo  `json:"readers"`     // those that have a pin
	Checkpoints []Checkpoint   `json:"checkpoints"` // oldest first
	Ancestors   []AncestorInfo `json:"ancestors"`   // the databases whose tables it uses
	Settings    SettingsInfo   `json:"settings"`
	// Nodes are the processes of package cluster that share it, in the order in which they came.
	Nodes []NodeInfo `json:"nodes,omitzero"`
	// Takeovers is how often a node has replaced a writer that had not closed.
	Takeovers int64 `json:"takeovers,omitzero"`
	// Released are the checkpoints that [ReleaseClone] has left to expire.
	Released []Checkpoint `json:"released,omitzero"`

	// Encryption says what needs each key, the current one first, and what is in clear. The
	// database can do without a key that is not listed, unless EncryptionError is set.
	Encryption []KeyInfo `json:"encryption,omitzero"`
	// EncryptionError says why a checkpoint or some WAL had to be left out of that.
	EncryptionError string `json:"encryption_error,omitzero"`
}

// HoldInfo describes something that keeps bytes which the database no longer needs. A
// checkpoint or a clone keeps its tables until it is deleted, so it is listed from the start.
type HoldInfo struct {
	Kind  string    `json:"kind"`           // "history", "checkpoint", "clone", "reader" or "writer"
	Name  string    `json:"name,omitzero"`  // of the checkpoint, or of the process's pin
	Bytes int64     `json:"bytes"`          // in tables that have been replaced; several may keep the same
	WAL   bool      `json:"wal"`            // it keeps flushed WAL, which has every write as it was made
	Until time.Time `json:"until,omitzero"` // when it ends by itself, if it does
}

// KeyInfo describes all that is stored under one encryption key, or under none.
type KeyInfo struct {
	ID           KeyID    `json:"id"`                   // empty for what is in clear
	Current      bool     `json:"current"`              // new objects get it
	Bytes        int64    `json:"bytes"`                // of the tables in use, each counted whole
	UnflushedWAL bool     `json:"unflushed_wal"`        // it may have writes that no table holds yet
	RetainedWAL  bool     `json:"retained_wal"`         // it has flushed WAL, which feeds may read until GC takes it
	History      bool     `json:"history"`              // the oldest moment of history needs it
	Checkpoints  []string `json:"checkpoints,omitzero"` // those that need it
}

// RunInfo describes a run: a sorted list of tables that do not overlap.
type RunInfo struct {
	ID      uint64 `json:"id"`
	Tables  int    `json:"tables"`
	Rows    int64  `json:"rows"`    // as in [Info]
	Bytes   int64  `json:"bytes"`   // as in [Info]
	Keys    Range  `json:"-"`       // from its first key to just past its last
	Merging bool   `json:"merging"` // a compaction that is under way includes it
}

// MarshalJSON gives the keys as text, escaped as in a Go string.
func (r RunInfo) MarshalJSON() ([]byte, error) {
	type fields RunInfo
	return json.Marshal(struct {
		fields
		Keys inspect.Keys `json:"keys,omitzero"`
	}{fields(r), inspect.KeysOf(kv.Range(r.Keys))})
}

// ProcessInfo describes a writer, a compactor or a reader.
type ProcessInfo struct {
	Pin       string    `json:"pin"`                 // the ID of the object by which it shows that it is alive
	Epoch     uint64    `json:"epoch,omitzero"`      // of its role; a reader or an idle compactor has none
	Embedded  bool      `json:"embedded,omitzero"`   // it is a compactor within the writer
	Live      bool      `json:"live"`                // its lease has not ended
	LeaseEnds time.Time `json:"lease_ends,omitzero"` // by the store's clock
}

// NodeInfo describes a node.
type NodeInfo struct {
	Address string `json:"address,omitzero"` // empty for a job or a tool that only connects
	Role    Role   `json:"role"`             // writer or follower
	// Lag is how long ago it fell behind the writer, or lost touch. Less than two seconds counts as zero.
	Lag time.Duration `json:"lag_ns"`
}

// AncestorInfo describes a database from which this one was cloned, perhaps indirectly.
type AncestorInfo struct {
	URL    string `json:"url"`
	ID     string `json:"id"`
	Tables int    `json:"tables"` // that are still in use
}

// SettingsInfo is what a database remembers of its writers' [Options].
type SettingsInfo struct {
	MergeOperator    string        `json:"merge_operator,omitzero"`    // its name, or empty
	StoredOperator   bool          `json:"stored_operator,omitzero"`   // its code is in the store
	CompactionFilter string        `json:"compaction_filter,omitzero"` // its name, or empty
	PrefixExtractor  string        `json:"prefix_extractor,omitzero"`  // its name, or empty
	KeyID            KeyID         `json:"key_id,omitzero"`            // for new objects; empty without encryption
	Compression      bool          `json:"compression"`                // of new tables
	BlockSize        int           `json:"block_size"`                 // zero for the default
	TableSize        int           `json:"table_size"`                 // a quarter of the latest writer's MemtableSize
	Retention        time.Duration `json:"retention_ns,omitzero"`      // of history; zero for none
	EraseWithin      time.Duration `json:"erase_within_ns,omitzero"`   // zero for the default
	WALStore         string        `json:"wal_store,omitzero"`         // empty for the database's own store
	Generation       uint64        `json:"generation,omitzero"`        // the highest that a writer has had
}
