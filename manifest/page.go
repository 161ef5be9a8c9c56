package manifest

import (
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
)

// A page is an immutable object that holds a stretch of one of the state's lists.
//
// It is written for one version of the manifest, before the swap that would store that
// version, and later versions can only inherit it. So once the manifest has reached that
// version, a page that it does not name is garbage for good, unless a base of history uses it.
// No pin or checkpoint keeps one: a process reads all the pages with the root, and a
// checkpoint's copy is whole.
type page struct {
	id    layout.PageID
	count int // of entries
	size  int // about how many bytes those take
	// data is the stored object. It is kept only for the tables of a locked state, whose
	// key ranges can reach a checkpoint's copy in no other way.
	data []byte
}

// A listKind says how the entries of a list are stored.
type listKind[T any] struct {
	fields record.Schema[T]
	// ranges, if the entries hold users' keys, appends an entry's key ranges to a list.
	ranges func([]*kv.Range, *T) []*kv.Range
}

var tableKind = listKind[TableMeta]{tableFields, func(all []*kv.Range, t *TableMeta) []*kv.Range { return append(all, &t.Bounds, &t.Clip) }}

// pageContent is the payload of a page.
type pageContent[T any] struct {
	database layout.ID
	id       layout.PageID
	entries  []T
	ranges   []byte // sealed with the database's key, and the page's ID as the salt
}

func (k listKind[T]) contentFields(c *record.Codec, p *pageContent[T]) {
	record.ID(c, 1, &p.database)
	record.Struct(c, 2, &p.id, pageIDFields)
	record.List(c, 3, &p.entries, k.fields)
	record.Bytes(c, 4, &p.ranges)
}

func (k listKind[T]) rangesOf(entries []T) (all []*kv.Range) {
	for i := 0; k.ranges != nil && i < len(entries); i++ {
		all = k.ranges(all, &entries[i])
	}
	return all
}

// encode returns the page of s that holds entries. It gets the page's ID from name,
// which is given all the content.
func (k listKind[T]) encode(s *State, keys *crypt.Keyring, entries []T, name func(content []byte) layout.PageID) (layout.PageID, []byte, error) {
	content := pageContent[T]{database: s.ID, entries: entries, ranges: encodeRanges(k.rangesOf(entries), true)}
	content.id = name(append(record.Encode(nil, &content, k.contentFields), s.Settings.KeyID...))
	if k.ranges != nil {
		cipher, err := crypt.New(keys, s.Settings.KeyID, crypt.Salt(content.id.ID))
		if err != nil {
			return content.id, nil, err
		}
		content.ranges = cipher.Seal(nil, content.ranges, 0)
	}
	return content.id, frame.End(record.Encode(frame.Begin(nil, frame.Page), &content, k.contentFields)), nil
}

// decode fills entries from the page of s with this ID. If s is locked, they get no key ranges.
func (k listKind[T]) decode(s *State, keys *crypt.Keyring, id layout.PageID, data []byte, entries []T) error {
	name := s.ID.Page(id)
	payload, err := frame.Open(name, frame.Page, data)
	if err != nil {
		return err
	}
	content := pageContent[T]{entries: entries[:0:len(entries)]}
	if err := record.Decode(payload, &content, k.contentFields); err != nil {
		return kv.Corrupt(name, err)
	}
	if content.database != s.ID || content.id != id {
		return kv.Corrupt(name, errors.New("it holds the content of "+content.database.Page(content.id)))
	}
	if len(content.entries) != len(entries) {
		return kv.Corrupt(name, fmt.Errorf("it has %d entries, and the manifest says %d", len(content.entries), len(entries)))
	}
	if k.ranges == nil || s.Locked() {
		return nil
	}
	cipher, err := crypt.New(keys, s.Settings.KeyID, crypt.Salt(id.ID))
	if err != nil {
		return err
	}
	plain, err := cipher.Open(nil, content.ranges, 0)
	if err != nil {
		return err
	}
	if err := decodeRanges(plain, k.rangesOf(entries)); err != nil {
		return kv.Corrupt(name, err)
	}
	return nil
}

// A ledger is one of the lists, apart from the runs, that can grow without bound. Pages
// hold its older entries, and the root holds the rest.
type ledger interface {
	// paginate returns the pages for the list in w's state, given those that it has in base.
	paginate(w *pageWriter, base *State, had []page) []page
	// trim drops the first n entries.
	trim(s *State, n int)
	// assemble puts the entries of pages before those that r's state has.
	assemble(r *pageReader, pages []page, known *State, had []page)
}

type ledgerOf[T any] struct {
	kind listKind[T]
	in   func(*State) *[]T
}

func newLedger[T any](fields record.Schema[T], in func(*State) *[]T) ledger {
	return ledgerOf[T]{listKind[T]{fields: fields}, in}
}

// ledgerCount is the length of ledgers.
const ledgerCount = 5

// ledgers is in the order of the stored format.
var ledgers = [ledgerCount]ledger{
	newLedger(streamFields, func(s *State) *[]Stream { return &s.Streams }),
	newLedger(retiredFields, func(s *State) *[]Retired { return &s.Retired }),
	newLedger(segmentFields, func(s *State) *[]Segment { return &s.Segments }),
	newLedger(checkpointFields, func(s *State) *[]Checkpoint { return &s.Checkpoints }),
	newLedger(baseFields, func(s *State) *[]Base { return &s.Bases }),
}

func (l ledgerOf[T]) trim(s *State, n int) { *l.in(s) = (*l.in(s))[n:] }

// A storedPage is a page, and its entries in the state that names it.
type storedPage[T any] struct {
	page
	entries []T
}

// split appends pages to all, each with its own stretch of entries.
func split[T any](all []storedPage[T], pages []page, entries []T) []storedPage[T] {
	for _, p := range pages {
		all, entries = append(all, storedPage[T]{p, entries[:p.count]}), entries[p.count:]
	}
	return all
}

// tablePages returns the pages of every run.
func (s *State) tablePages() (all []storedPage[TableMeta]) {
	for _, run := range s.Runs {
		all = split(all, run.pages, run.Tables)
	}
	return all
}

func entriesIn(pages []page) (n int) {
	for _, p := range pages {
		n += p.count
	}
	return n
}

// Pages returns the pages that a stored state names.
func (s *State) Pages() (ids []layout.PageID) {
	for _, list := range s.pagedLists() {
		for _, p := range list.pages {
			ids = append(ids, p.id)
		}
	}
	return ids
}

// A pagedList is what the root says of one list that has pages.
type pagedList struct {
	list  int // an index into ledgers or, counting on from there, into the runs
	pages []page
}

func (s *State) pagedLists() (lists []pagedList) {
	for i := range ledgerCount + len(s.Runs) {
		if pages := *s.pagesOf(i); len(pages) > 0 {
			lists = append(lists, pagedList{i, pages})
		}
	}
	return lists
}

func (s *State) pagesOf(list int) *[]page {
	if list < ledgerCount {
		return &s.pages[list]
	}
	return &s.Runs[list-ledgerCount].pages
}
