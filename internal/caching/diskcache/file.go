package diskcache

import (
	"container/list"
	"fmt"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/percore"
)

// A File is the cached part of one object, shared by everyone who has it open.
// Ranges passed to its methods must lie within the object.
type File struct {
	cache *Cache
	id    ID
	pages atomic.Pointer[[]page] // nil unless open

	// Under cache.mu:
	opens   int
	resting []slotNumber // the slots held while it is not open
	idle    *list.Element
}

// A Span is the bytes of an object from Start up to End.
type Span struct{ Start, End int64 }

// Len returns the number of bytes in s.
func (s Span) Len() int64 { return s.End - s.Start }

// File opens an object, without I/O. Each call needs one call of [File.Close].
func (c *Cache) File(id ID) *File {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.file(id)
	f.opens++
	if f.opens > 1 {
		return f
	}
	pages := make([]page, (id.Size+c.pageSize-1)/c.pageSize)
	for _, s := range f.resting {
		if p := &pages[c.slots[s].page]; p.place() == 0 {
			p.setPlace(newPlace(s, 0))
		} else { // a kill left the page in two slots
			c.bytes -= f.pageLen(c.slots[s].page)
			c.slots[s], c.free = slot{}, append(c.free, s)
		}
	}
	if f.idle != nil {
		c.idle.Remove(f.idle)
	}
	c.idlePages -= len(f.resting)
	c.openPages += len(pages)
	f.resting, f.idle = nil, nil
	f.pages.Store(&pages)
	return f
}

// Close ends one use of f. After the last, its pages are dropped if it is obsolete,
// and otherwise stay until their room is needed.
func (f *File) Close(obsolete bool) {
	c := f.cache
	c.mu.Lock()
	var slots []slotNumber
	if f.opens == 1 {
		pages := f.table()
		for i := range pages {
			if at := pages[i].place(); at != 0 {
				slots = append(slots, at.slot())
				pages[i].clearPlace()
				if obsolete {
					c.vacate(at.slot())
				}
			}
		}
		c.openPages -= len(pages)
		f.pages.Store(nil)
		if obsolete || len(slots) == 0 {
			delete(c.files, f.id)
		} else {
			f.resting, f.idle = slots, c.idle.PushBack(f)
			c.idlePages += len(slots)
			slots = nil
		}
	}
	f.opens--
	c.releaseAndUnlock(slots)
}

// table returns the state of each page, or nil if f is closed.
func (f *File) table() []page {
	if pages := f.pages.Load(); pages != nil {
		return *pages
	}
	return nil
}

func (f *File) pageLen(i int) int64 {
	return min(f.cache.pageSize, f.id.Size-int64(i)*f.cache.pageSize)
}

// pagesOf returns the pages that s touches and the number of the first, or none
// if f or its cache is closed.
func (f *File) pagesOf(s Span) ([]page, int) {
	pages, size := f.table(), f.cache.pageSize
	if pages == nil || s.Len() <= 0 || f.cache.closed.Load() {
		return nil, 0
	}
	first := s.Start / size
	return pages[first : (s.End-1)/size+1], int(first)
}

// spanOf is the inverse of pagesOf.
func (f *File) spanOf(first, n int) Span {
	size := f.cache.pageSize
	return Span{int64(first) * size, min(int64(first+n)*size, f.id.Size)}
}

// Has reports whether all of s is cached.
func (f *File) Has(s Span) bool {
	pages, _ := f.pagesOf(s)
	for i := range pages {
		if pages[i].place() == 0 {
			return false
		}
	}
	return pages != nil
}

// Read fills as much of the start of dst as is cached, and returns how much.
// Pages in neighbouring slots cost one system call together.
func (f *File) Read(dst []byte, off int64) (done int) {
	c := f.cache
	pages, first := f.pagesOf(Span{off, off + int64(len(dst))})
	for len(pages) > 0 {
		var places [16]place
		n := 0
		for ; n < min(len(pages), len(places)); n++ {
			places[n] = pages[n].place()
			if places[n] == 0 || places[n].slot() != places[0].slot()+slotNumber(n) {
				break
			}
		}
		if n == 0 {
			break
		}
		run := f.spanOf(first, n)
		part := dst[done:min(int64(len(dst)), run.End-off)]
		at := int64(places[0].slot())*c.pageSize + off + int64(done) - run.Start
		data := *percore.Mine(c.folder.readers)
		if _, err := data.ReadAt(part, at); err != nil {
			if !c.closed.Load() {
				c.report(fmt.Errorf("read %s: %w", data.Name(), err))
				f.Discard(run)
			}
			break
		}
		for i := range n {
			if pages[i].place() != places[i] {
				return done
			}
			pages[i].warm()
		}
		done, pages, first = done+len(part), pages[n:], first+n
	}
	return done
}

// Discard drops the pages that s touches, and reports whether there were any.
func (f *File) Discard(s Span) bool {
	c := f.cache
	c.mu.Lock()
	var slots []slotNumber
	pages, _ := f.pagesOf(s)
	for i := range pages {
		if at := pages[i].place(); at != 0 {
			c.vacate(at.slot())
			slots = append(slots, at.slot())
		}
	}
	c.releaseAndUnlock(slots)
	return len(slots) > 0
}

// Write caches data, which must start and end on the boundaries of pages. It uses
// free room, and evicts only pages that are worth less than the new ones. If room
// is short it keeps the end of data, where a table has its metadata.
func (f *File) Write(data []byte, off int64) {
	c := f.cache
	records := f.reserve(Span{off, off + int64(len(data))})
	if len(records) == 0 {
		return
	}
	defer c.writers.Done()
	written := 0
	for _, r := range records {
		s := f.spanOf(r.page, 1)
		if err := c.folder.store(r, data[s.Start-off:s.End-off], c.pageSize); err != nil {
			c.report(err)
			break
		}
		written++
	}

	c.mu.Lock()
	if written < len(records) {
		c.admission.pause = pauseAfterFault
	}
	var unused []slotNumber
	pages := f.table()
	for i, r := range records {
		if i >= written || pages == nil || pages[r.page].place() != 0 {
			unused = append(unused, r.slot)
			continue
		}
		c.ticket++
		c.slots[r.slot] = slot{f, r.page}
		c.bytes += f.pageLen(r.page)
		pages[r.page].setPlace(newPlace(r.slot, c.ticket))
	}
	c.releaseAndUnlock(unused)
}

// reserve finds slots for the missing pages of s. If it returns any, the caller
// has joined cache.writers.
func (f *File) reserve(s Span) (records []record) {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	pages, first := f.pagesOf(s)
	var missing []int
	for i := range pages {
		if pages[i].place() == 0 {
			missing = append(missing, i)
		}
	}
	short := len(missing) - c.room()
	for n, i := range missing {
		if n >= short {
			records = append(records, record{c.reserve(), f.id, first + i})
		} else if worth := pages[i].worth(); worth > 0 {
			if victim, least := c.victim(); least < worth {
				c.vacate(victim)
				records = append(records, record{victim, f.id, first + i})
			}
		}
	}
	if len(records) > 0 {
		c.writers.Add(1)
	}
	return records
}
