package manifest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// errNoPage does not match objstore.ErrNotExist, which would say that there is no manifest.
var errNoPage = errors.New("this page of the manifest is missing")

// fetched holds the bytes of pages.
type fetched map[layout.PageID][]byte

// fetchPages adds to have the pages of root that known lacks. It fetches all that are
// there before it reports one that is missing.
func (o *Object) fetchPages(ctx context.Context, root, known *State, have fetched) error {
	held := map[layout.PageID]bool{}
	for _, id := range known.Pages() {
		held[id] = true
	}
	wanted := slices.DeleteFunc(root.Pages(), func(id layout.PageID) bool { return held[id] || have[id] != nil })
	var mu sync.Mutex
	var missing error
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelPages)
	for _, id := range wanted {
		group.Go(func() error {
			object, err := o.store.Get(ctx, root.ID.Page(id), "")
			mu.Lock()
			defer mu.Unlock()
			if errors.Is(err, objstore.ErrNotExist) {
				missing = kv.Corrupt(root.ID.Page(id), errNoPage)
				return nil
			}
			have[id] = object.Data
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return missing
}

// A pageReader turns a decoded root into a whole state.
type pageReader struct {
	state    *State
	keys     *crypt.Keyring
	data     fetched
	decoders errgroup.Group
}

// assemble fills in the lists of s that have pages. It takes what it can from known, an
// earlier state of the same handle, so that versions share the runs that did not change.
func (s *State) assemble(name string, keys *crypt.Keyring, data fetched, known *State) error {
	r := &pageReader{state: s, keys: keys, data: data}
	r.decoders.SetLimit(runtime.GOMAXPROCS(0))
	for i := range s.Runs {
		r.assembleRun(&s.Runs[i], known)
	}
	for i, l := range ledgers {
		l.assemble(r, s.pages[i], known, known.pages[i])
	}
	if err := r.decoders.Wait(); err != nil {
		return err
	}
	if err := s.Validate(); err != nil {
		return kv.Corrupt(name, err)
	}
	return nil
}

func (r *pageReader) assembleRun(run *Run, known *State) {
	if len(run.pages) == 0 {
		run.setTables(run.Tables)
		return
	}
	samePage := func(a, b page) bool { return a.id == b.id }
	if was := find(known.Runs, func(each Run) bool { return slices.EqualFunc(each.pages, run.pages, samePage) }); was != nil {
		run.Tables, run.pages, run.memo = was.Tables, was.pages, was.memo
		return
	}
	run.setTables(tableKind.gather(r, run.pages, known.tablePages(), nil))
}

func (l ledgerOf[T]) assemble(r *pageReader, pages []page, known *State, had []page) {
	if len(pages) > 0 {
		*l.in(r.state) = l.kind.gather(r, pages, split(nil, had, *l.in(known)), *l.in(r.state))
	}
}

// gather returns the entries of pages, followed by tail. They are complete once r's
// decoders have ended.
func (k listKind[T]) gather(r *pageReader, pages []page, had []storedPage[T], tail []T) []T {
	held := make(map[layout.PageID]storedPage[T], len(had))
	for _, p := range had {
		held[p.id] = p
	}
	for _, p := range pages {
		// An entry takes some bytes, which keeps a wrong count from claiming much memory.
		if p.count != held[p.id].count && p.count > len(r.data[p.id]) {
			r.decoders.Go(func() error {
				return kv.Corrupt(r.state.ID.Page(p.id), fmt.Errorf("it has too few bytes for %d entries", p.count))
			})
			return nil
		}
	}
	entries := append(make([]T, entriesIn(pages), entriesIn(pages)+len(tail)), tail...)
	for i, p := range split(nil, pages, entries) {
		if old := held[p.id]; old.count == p.count {
			pages[i].data = old.data
			copy(p.entries, old.entries)
			continue
		}
		pages[i].data = nil
		if k.ranges != nil && r.state.Locked() {
			pages[i].data = r.data[p.id]
		}
		r.decoders.Go(func() error { return k.decode(r.state, r.keys, p.id, r.data[p.id], p.entries) })
	}
	return entries
}
