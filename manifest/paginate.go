package manifest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/objstore"
)

// PageUnit returns the bytes of each ledger that the root of the database at url may hold.
// The other sizes follow from it. Only tests replace it, to give small databases pages.
var PageUnit = func(_ string) int { return 8 << 10 }

const (
	// These are sizes, in units.
	rootTables = 4  // all the tables that the root holds
	tablePage  = 32 // a page of tables
	ledgerPage = 4  // any other page

	// parallelPages is how many pages are sent or fetched at once.
	parallelPages = 128
	// maxSuperseded bounds State.Superseded. GC finds the others when it lists the store.
	maxSuperseded = 64
)

// A pageWriter decides which parts of a new state go into pages, and stores the pages
// that the state before it did not have.
type pageWriter struct {
	ctx     context.Context
	uploads *errgroup.Group
	store   objstore.Store
	keys    *crypt.Keyring
	seed    layout.ID
	unit    int
	state   *State

	inherited map[layout.PageID]bool // the pages that the new state has from the one before
}

// writePages stores the pages that s needs, where s is about to follow base.
func (o *Object) writePages(ctx context.Context, s, base *State) error {
	w := &pageWriter{store: o.store, keys: o.keys, seed: o.seed, unit: PageUnit(o.store.Traits().URL), state: s, inherited: map[layout.PageID]bool{}}
	w.start(ctx)
	w.paginateRuns(base)
	if b := s.lastBase(); b != nil && b.Version == s.Version {
		if err := w.uploads.Wait(); err != nil { // which gives the pages of the runs their IDs
			return err
		}
		w.start(ctx)
		if err := w.writeBase(b); err != nil {
			return err
		}
	}
	s.Superseded = append(s.Superseded, s.keepPages(w.dropped(&State{Runs: base.Runs}))...)
	for i, l := range ledgers {
		s.pages[i] = l.paginate(w, base, base.pages[i])
	}
	if err := w.uploads.Wait(); err != nil {
		return err
	}
	s.Superseded = append(s.Superseded, w.dropped(&State{pages: base.pages})...)
	s.Superseded = s.Superseded[max(len(s.Superseded)-maxSuperseded, 0):]
	return nil
}

func (w *pageWriter) start(ctx context.Context) {
	w.uploads, w.ctx = errgroup.WithContext(ctx)
	w.uploads.SetLimit(parallelPages)
}

// dropped returns the pages of before that the new state does not inherit.
func (w *pageWriter) dropped(before *State) []layout.PageID {
	return slices.DeleteFunc(before.Pages(), func(id layout.PageID) bool { return w.inherited[id] })
}

// paginateRuns keeps the newest small runs in the root, and gives each other one pages.
func (w *pageWriter) paginateRuns(base *State) {
	s, room := w.state, rootTables*w.unit
	sameKey := s.Settings.KeyID == base.Settings.KeyID
	for i := range s.Runs {
		run := &s.Runs[i]
		run.pages = nil
		if was := find(base.Runs, func(r Run) bool { return r.SharesTables(run) }); was != nil && sameKey {
			run.pages = was.pages
		}
		for _, p := range run.pages {
			w.inherited[p.id] = true
		}
		// The root of a locked state has sealed ranges for exactly the tables that it held.
		if len(run.pages) > 0 || s.Locked() {
			continue
		}
		if size, fits := tableKind.fits(run.Tables, room); fits {
			room -= size
			continue
		}
		var had []storedPage[TableMeta]
		if sameKey {
			had = base.tablePages()
		}
		run.pages = tableKind.cut(w, run.Tables, had, tablePage*w.unit, 0)
	}
}

func (l ledgerOf[T]) paginate(w *pageWriter, base *State, had []page) []page {
	entries := *l.in(w.state)
	if len(entries) == 0 {
		return nil
	}
	// The last entry stays in the root, because it is the one that commits often change.
	return l.kind.cut(w, entries[:len(entries)-1], split(nil, had, *l.in(base)), ledgerPage*w.unit, w.unit)
}

// sizer returns a function that gives about the stored size of each entry in turn.
func (k listKind[T]) sizer() func(*T) int {
	var p packer
	var scratch []byte
	var ranges []*kv.Range
	return func(entry *T) int {
		scratch = record.Encode(scratch[:0], entry, k.fields)
		size := len(scratch) + 2
		if k.ranges != nil {
			ranges = k.ranges(ranges[:0], entry)
		}
		for _, r := range ranges {
			size += len(p.pack(r.Start).rest) + len(p.pack(r.End).rest) + 4
		}
		return size
	}
}

// fits reports whether entries take no more than room bytes, and if so how many.
func (k listKind[T]) fits(entries []T, room int) (size int, ok bool) {
	sizeOf := k.sizer()
	for i := 0; i < len(entries) && size <= room; i++ {
		size += sizeOf(&entries[i])
	}
	return size, size <= room
}

// cut returns pages for entries, but for a tail of up to tail bytes. It keeps each page of
// had whose entries are still there, so an edit rewrites only the pages that it touches.
func (k listKind[T]) cut(w *pageWriter, entries []T, had []storedPage[T], pageSize, tail int) (pages []page) {
	byFirst := make(map[string]*storedPage[T], len(had))
	for i := range had {
		byFirst[string(memory(had[i].entries[:1]))] = &had[i]
	}
	done := 0 // entries before this are in pages
	fill := func(end int) {
		// New entries take in the pages before them that are not much larger. That keeps
		// pages few, and yet a list that grows at its end rewrites each entry only a few times.
		size, _ := k.fits(entries[done:end], pageSize)
		for n := len(pages) - 1; n >= 0 && pages[n].size <= min(2*size, pageSize-size) && done < end; n-- {
			size, done, pages = size+pages[n].size, done-pages[n].count, pages[:n]
		}
		pages = append(pages, k.divide(entries[done:end], pageSize)...)
	}
	for i := 0; i < len(entries) && len(had) > 0; {
		p := byFirst[string(memory(entries[i:i+1]))]
		if p == nil || p.count > len(entries)-i || !bytes.Equal(memory(entries[i:i+p.count]), memory(p.entries)) {
			i++
			continue
		}
		fill(i)
		pages, i = append(pages, p.page), i+p.count
		done = i
	}
	if _, fits := k.fits(entries[done:], tail); !fits {
		fill(len(entries))
	}
	k.upload(w, pages, entries)
	return pages
}

// memory returns the bytes that entries occupy. An entry that an edit has only copied has
// the same bytes, since what its slices point to is never changed. Comparing those needs
// no list of fields, and is quick. If equal entries differ there, a page is merely rewritten.
func memory[T any](entries []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&entries[0])), len(entries)*int(unsafe.Sizeof(entries[0])))
}

// divide returns pages of about one size for entries. They have no IDs yet.
func (k listKind[T]) divide(entries []T, pageSize int) (pages []page) {
	sizes, total, sizeOf := make([]int, len(entries)), 0, k.sizer()
	for i := range entries {
		sizes[i] = sizeOf(&entries[i])
		total += sizes[i]
	}
	target := total/(total/pageSize+1) + 1
	for _, size := range sizes {
		if len(pages) == 0 || pages[len(pages)-1].size >= target {
			pages = append(pages, page{})
		}
		last := &pages[len(pages)-1]
		last.count, last.size = last.count+1, last.size+size
	}
	return pages
}

// upload starts to store those of pages that have no ID, and gives them one.
func (k listKind[T]) upload(w *pageWriter, pages []page, entries []T) {
	for i, p := range split(nil, pages, entries) {
		if p.id != (layout.PageID{}) {
			w.inherited[p.id] = true
			continue
		}
		w.uploads.Go(func() error {
			id, data, err := k.encode(w.state, w.keys, p.entries, w.name)
			if err == nil {
				pages[i].id = id
				_, err = w.store.Put(w.ctx, w.state.ID.Page(id), data, objstore.Condition{})
			}
			return err
		})
	}
}

// name gives equal content the same ID within one handle and version. A commit that fails
// over and over, as it does on a full store, therefore leaves only one set of pages.
func (w *pageWriter) name(content []byte) layout.PageID {
	hash := sha256.New()
	hash.Write(w.seed[:])
	hash.Write([]byte(w.state.ID.Page(layout.PageID{Version: w.state.Version})))
	hash.Write(content)
	return layout.PageID{Version: w.state.Version, ID: layout.ID(hash.Sum(nil))}
}
