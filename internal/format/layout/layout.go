// Package layout names the objects of a database, and defines the numbers from
// which the names are made.
package layout

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// Manifest is the name of the one object that is ever replaced by a rival.
const Manifest = "MANIFEST"

// An ID is a random name: of a database, a pin, a checkpoint or a commit.
type ID [16]byte

// NewID returns an ID that has never been used.
func NewID() (id ID) {
	_, _ = rand.Read(id[:]) // documented never to fail
	return id
}

// ParseID is the inverse of String.
func ParseID(s string) (id ID, ok bool) {
	b, err := hex.DecodeString(s)
	copy(id[:], b)
	return id, err == nil && id.String() == s
}

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText returns the ID in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// A Version numbers a state of the manifest. Each commit adds one.
type Version uint64

// An Epoch numbers one tenure of a writer or a compactor.
type Epoch uint64

// A Slot numbers an object in one writer's stream of WAL, from zero.
type Slot uint64

// A Position is a place in the WAL.
type Position struct {
	Epoch Epoch
	Slot  Slot
}

// Before reports whether p comes earlier than q.
func (p Position) Before(q Position) bool {
	return cmp.Or(cmp.Compare(p.Epoch, q.Epoch), cmp.Compare(p.Slot, q.Slot)) < 0
}

// A TableNumber counts the tables made in one epoch.
type TableNumber uint64

// A TableID says which database made a table or a value object, and when. The two kinds
// share one folder and one series of numbers, and are collected by the same rules.
type TableID struct {
	Owner  ID
	Epoch  Epoch
	Number TableNumber
	Values bool // it is a value object
}

// Name returns the table's name in its owner's store.
func (t TableID) Name() string {
	extension := ".sst"
	if t.Values {
		extension = ".val"
	}
	// Opening a database names every table, and fmt would be much of that work.
	name := append(hex.AppendEncode(make([]byte, 0, 96), t.Owner[:]), tablesFolder...)
	name = append(appendPadded(name, uint64(t.Epoch), 10), '-')
	return string(append(appendPadded(name, uint64(t.Number), 6), extension...))
}

// appendPadded appends n in decimal, with zeros before it to make up width.
func appendPadded(b []byte, n uint64, width int) []byte {
	digits := strconv.AppendUint(make([]byte, 0, 20), n, 10)
	for range width - len(digits) {
		b = append(b, '0')
	}
	return append(b, digits...)
}

const tablesFolder = "/tables/"

// Tables returns the prefix of the tables of database id.
func (id ID) Tables() string { return id.String() + tablesFolder }

// A PageID names a page of the manifest.
type PageID struct {
	Version Version // the one for which it was written
	ID      ID
}

// Page returns the name of a page. Pages lie among the tables, so that one listing finds both.
func (id ID) Page(p PageID) string { return fmt.Sprintf("%s%d-%s.page", id.Tables(), p.Version, p.ID) }

// Base returns the name of a base of history, which is named as a page is.
func (id ID) Base(p PageID) string { return fmt.Sprintf("%s%d-%s.base", id.Tables(), p.Version, p.ID) }

// Chapter returns the name of an archived chapter of history.
func (id ID) Chapter(n uint64) string { return fmt.Sprintf("%s%d.chapter", id.Tables(), n) }

// WAL returns the prefix of all slots.
func (id ID) WAL() string { return id.String() + "/wal/" }

// Stream returns the prefix of one writer's slots.
func (id ID) Stream(e Epoch) string { return fmt.Sprintf("%s%010d/", id.WAL(), e) }

// Slot returns the name of a slot.
func (id ID) Slot(p Position) string { return fmt.Sprintf("%s%012d", id.Stream(p.Epoch), p.Slot) }

// SlotsPerPage is the number of slots that share a prefix from [ID.SlotPage].
const SlotsPerPage = 1000

// SlotPage returns a prefix that lists p and its neighbours in one request,
// however long the stream is.
func (id ID) SlotPage(p Position) string {
	name := id.Slot(p)
	return name[:len(name)-3]
}

// Pins returns the prefix of the pins.
func (id ID) Pins() string { return id.String() + "/pins/" }

// Pin returns the name of a pin.
func (id ID) Pin(pin ID) string { return id.Pins() + pin.String() }

// HotList returns the name of the list of hot rows. It lies among the pins, where readers may
// write, and where each pass of GC looks anyway.
func (id ID) HotList() string { return id.Pins() + "hot" }

// Checkpoints returns the prefix of the checkpoints' copies of the state.
func (id ID) Checkpoints() string { return id.String() + "/checkpoints/" }

// Checkpoint returns the name of a checkpoint's copy of the state.
func (id ID) Checkpoint(c ID) string { return id.Checkpoints() + c.String() }

// Operator returns the name of the merge operator whose code has this hash.
func (id ID) Operator(hash ID) string { return id.String() + "/operators/" + hash.String() }

// Marker returns the name of the object that claims a separate WAL store.
func (id ID) Marker() string { return id.String() + "/marker" }

// Probe returns the name of a scratch object for testing a store's conditions.
func (id ID) Probe() string { return "probe-" + id.String() }

// A Kind is a kind of object below a database's ID.
type Kind uint8

// The kinds of object.
const (
	TableObject Kind = iota + 1
	SlotObject
	PinObject
	CheckpointObject
	OperatorObject
	MarkerObject
	PageObject
	BaseObject
	ChapterObject
	HotListObject
)

// An Object is a parsed name.
type Object struct {
	Database ID
	Kind     Kind
	Table    TableID  // of a table or a value object
	Page     PageID   // of a page or a base
	Chapter  uint64   // of a chapter
	Position Position // of a slot
	ID       ID       // of a pin, checkpoint or operator
}

// Parse recognises exactly the names that this package gives to the objects
// below a database's ID. Nothing with any other name may be touched.
func Parse(name string) (o Object, ok bool) {
	database, rest, _ := strings.Cut(name, "/")
	if o.Database, ok = ParseID(database); !ok {
		return o, false
	}
	folder, rest, _ := strings.Cut(rest, "/")
	o.ID, _ = ParseID(rest)
	var canonical string
	switch folder {
	case "tables":
		stem, extension, _ := strings.Cut(rest, ".")
		switch extension {
		case "page":
			o.Kind, o.Page = PageObject, parsePage(stem)
			return o, name == o.Database.Page(o.Page)
		case "base":
			o.Kind, o.Page = BaseObject, parsePage(stem)
			return o, name == o.Database.Base(o.Page)
		case "chapter":
			o.Kind = ChapterObject
			o.Chapter, _ = strconv.ParseUint(stem, 10, 64)
			return o, name == o.Database.Chapter(o.Chapter)
		}
		epoch, n := numbers(stem, "-")
		o.Kind, o.Table = TableObject, TableID{Owner: o.Database, Epoch: epoch, Number: TableNumber(n), Values: extension == "val"}
		canonical = o.Table.Name()
	case "wal":
		epoch, n := numbers(rest, "/")
		o.Kind, o.Position = SlotObject, Position{epoch, Slot(n)}
		canonical = o.Database.Slot(o.Position)
	case "pins":
		o.Kind, canonical = PinObject, o.Database.Pin(o.ID)
		if name == o.Database.HotList() {
			o.Kind, canonical = HotListObject, name
		}
	case "checkpoints":
		o.Kind, canonical = CheckpointObject, o.Database.Checkpoint(o.ID)
	case "operators":
		o.Kind, canonical = OperatorObject, o.Database.Operator(o.ID)
	case "marker":
		o.Kind, canonical = MarkerObject, o.Database.Marker()
	}
	return o, name == canonical
}

func parsePage(s string) PageID {
	first, second, _ := strings.Cut(s, "-")
	version, _ := strconv.ParseUint(first, 10, 64)
	id, _ := ParseID(second)
	return PageID{Version(version), id}
}

// numbers ignores errors, because Parse compares the name with its reprint.
func numbers(s, separator string) (Epoch, uint64) {
	first, second, _ := strings.Cut(s, separator)
	epoch, _ := strconv.ParseUint(first, 10, 64)
	n, _ := strconv.ParseUint(second, 10, 64)
	return Epoch(epoch), n
}
