// Package inspect decodes a stored object for a person. It only reads, and its results
// are made to be encoded as JSON.
package inspect

import (
	"strconv"
	"time"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
)

// An Object is one stored object, decoded. Of the pointers, only the one for its
// kind is set; a page, an operator and a marker have none.
type Object[Summary any] struct {
	Name     string    `json:"name"`
	Kind     string    `json:"kind"` // "manifest", "page", "checkpoint", "table", "values", "slot", "pin", "operator" or "marker"
	Size     int64     `json:"size"`
	Modified time.Time `json:"modified"`

	State  *State[Summary] `json:"state,omitempty"` // of the manifest or a checkpoint
	Table  *Table          `json:"table,omitempty"`
	Values *Values         `json:"values,omitempty"`
	Slot   *Slot           `json:"slot,omitempty"`
	Pin    *Pin            `json:"pin,omitempty"`
}

// A State is one version of the manifest, with the names of the objects behind it.
type State[Summary any] struct {
	Summary     Summary  `json:"summary"`
	Listed      []Table  `json:"listed"`          // the tables of each run in turn
	Retired     []string `json:"retired"`         // the tables that wait for GC
	Copies      []string `json:"copies"`          // of the state, one for each checkpoint
	Pages       []string `json:"pages,omitempty"` // that hold its long lists
	Streams     []Stream `json:"streams"`
	ReplayStart string   `json:"replay_start"` // the first slot that the tables do not hold
}

// A Stream is the WAL of one writer.
type Stream struct {
	Epoch  layout.Epoch `json:"epoch"`
	First  kv.Seq       `json:"first"` // the first number that its writer could issue
	End    layout.Slot  `json:"end"`   // the slot after its last, unless it is open
	Open   bool         `json:"open"`
	Sealed bool         `json:"sealed"`
}

// A Table is the figures of one table.
type Table struct {
	Name         string      `json:"name"`
	Size         int64       `json:"size"`
	MetaBytes    int64       `json:"meta_bytes"` // in filters and indexes
	Keys         Keys        `json:"keys,omitzero"`
	Rows         int64       `json:"rows"` // entries of every kind
	Tombstones   int64       `json:"tombstones"`
	Operands     int64       `json:"operands"`
	Expiring     int64       `json:"expiring"`
	RangeDeletes int64       `json:"range_deletes"`
	MaxSeq       kv.Seq      `json:"max_seq"`
	KeyID        crypt.KeyID `json:"key_id,omitzero"`
	Deleted      []Keys      `json:"deleted,omitempty"` // given only for the table's own object
	Values       []Values    `json:"values,omitempty"`  // given only in a state
}

// Values is the figures of one value object.
type Values struct {
	Name  string      `json:"name"`
	Size  int64       `json:"size"`
	Used  int64       `json:"used,omitzero"` // by the table that lists it
	KeyID crypt.KeyID `json:"key_id,omitzero"`
}

// A Slot is one object of the WAL.
type Slot struct {
	Epoch   layout.Epoch `json:"epoch"`
	Slot    layout.Slot  `json:"slot"`
	Seal    bool         `json:"seal"`    // it holds nothing, and stops its stream
	Durable layout.Slot  `json:"durable"` // every slot below this was stored when it closed
	KeyID   crypt.KeyID  `json:"key_id,omitzero"`
	First   kv.Seq       `json:"first,omitzero"`
	Last    kv.Seq       `json:"last,omitzero"`
	Batches []Batch      `json:"batches,omitempty"` // left out if the key is missing
}

// A Batch counts the operations of one write.
type Batch struct {
	Seq          kv.Seq    `json:"seq"`
	Time         time.Time `json:"time"`
	Bytes        int       `json:"bytes"`
	Puts         int       `json:"puts,omitzero"`
	Deletes      int       `json:"deletes,omitzero"`
	Merges       int       `json:"merges,omitzero"`
	RangeDeletes int       `json:"range_deletes,omitzero"`
}

// A Pin is what one process keeps from GC.
type Pin struct {
	Holder   string           `json:"holder"` // "reader", "writer" or "compactor"
	Lease    time.Duration    `json:"lease_ns"`
	Revoked  bool             `json:"revoked"`
	From     layout.Version   `json:"from,omitzero"`      // it keeps the tables of this version and all later ones
	Versions []layout.Version `json:"versions,omitempty"` // and of these
	After    kv.Seq           `json:"after,omitzero"`     // and the WAL of later writes
}

// Keys is a range of keys. An empty End means no upper bound.
type Keys struct {
	Start Key `json:"start"`
	End   Key `json:"end"`
}

// KeysOf returns r in a form that encodes as text.
func KeysOf(r kv.Range) Keys { return Keys{r.Start, r.End} }

// A Key is one bound of a range.
type Key []byte

// MarshalText escapes the key as in a Go string.
func (k Key) MarshalText() ([]byte, error) {
	quoted := strconv.AppendQuote(nil, string(k))
	return quoted[1 : len(quoted)-1], nil
}
