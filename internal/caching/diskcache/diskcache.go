// Package diskcache keeps pages of immutable objects on a local disk.
//
// All pages live in the equal slots of one data file, so any number of objects
// need only a few open files, and an index file says what each slot holds. Nothing is
// synced. A kill loses only the pages being written, but after a power cut or
// outside damage a slot may hold wrong bytes: callers must verify what they read,
// and call [File.Discard] when it is wrong.
package diskcache

import (
	"container/list"
	"sync"
	"sync/atomic"
)

const (
	minPageSize = 64 << 10
	maxPageSize = 16 << 20
	maxSlots    = 1 << 20 // larger budgets get larger pages
)

// A slotNumber is a place for one page in the data file.
type slotNumber int32

// A slot is empty, or reserved by a writer, when file is nil.
type slot struct {
	file *File
	page int
}

// A Cache is a bounded set of pages. Reads take no lock, and mu is never held
// across I/O: a slot is reserved, written, and only then published.
type Cache struct {
	folder   *folder
	pageSize int64
	capacity slotNumber
	report   func(error)
	closed   atomic.Bool
	writers  sync.WaitGroup // goroutines that are changing the files

	mu        sync.Mutex
	files     map[ID]*File
	slots     []slot // grows up to capacity
	free      []slotNumber
	idle      list.List // of *File: those that hold pages but are not open, oldest first
	idlePages int
	openPages int // pages of open files, cached or not
	bytes     int64
	ticket    uint32
	admission admission
}

// Open opens or creates a cache of at most budget bytes, but at least one page, in
// a sub-folder of dir. Later faults of the disk go to report, and nowhere else.
func Open(dir string, budget int64, report func(error)) (*Cache, error) {
	c := &Cache{pageSize: minPageSize, report: report, files: map[ID]*File{}}
	for budget/c.pageSize > maxSlots && c.pageSize < maxPageSize {
		c.pageSize *= 2
	}
	c.capacity = slotNumber(min(max((budget-recordSize)/(c.pageSize+recordSize), 1), maxSlots))
	var err error
	if c.folder, err = claimFolder(dir); err != nil {
		return nil, err
	}
	records, err := c.folder.load(c.capacity, c.pageSize)
	if err != nil {
		_ = c.folder.close() // the first failure is the one to report
		return nil, err
	}
	c.slots = make([]slot, 0, len(records))
	for _, r := range records {
		for gap := slotNumber(len(c.slots)); gap < r.slot; gap++ {
			c.slots, c.free = append(c.slots, slot{}), append(c.free, gap)
		}
		f := c.file(r.id)
		if f.idle == nil {
			f.idle = c.idle.PushBack(f)
		}
		f.resting = append(f.resting, r.slot)
		c.slots = append(c.slots, slot{f, r.page})
		c.idlePages++
		c.bytes += f.pageLen(r.page)
	}
	return c, nil
}

func (c *Cache) file(id ID) *File {
	f := c.files[id]
	if f == nil {
		f = &File{cache: c, id: id}
		c.files[id] = f
	}
	return f
}

// Bytes returns the size of the pages held.
func (c *Cache) Bytes() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}

// Close waits for writes in progress and releases the folder. From then on every
// read misses.
func (c *Cache) Close() error {
	c.mu.Lock()
	again := c.closed.Swap(true)
	c.mu.Unlock()
	if again {
		return nil
	}
	c.writers.Wait()
	return c.folder.close()
}

// room counts the slots that can be taken without hurting an open file.
func (c *Cache) room() int { return int(c.capacity) - len(c.slots) + len(c.free) + c.idlePages }

// reserve takes a slot from the room, which must not be zero.
func (c *Cache) reserve() (s slotNumber) {
	if n := len(c.free); n > 0 {
		s, c.free = c.free[n-1], c.free[:n-1]
		return s
	}
	if n := slotNumber(len(c.slots)); n < c.capacity {
		c.slots = append(c.slots, slot{})
		return n
	}
	f := c.idle.Front().Value.(*File)
	s, f.resting = f.resting[0], f.resting[1:]
	if len(f.resting) == 0 {
		c.idle.Remove(f.idle)
		delete(c.files, f.id)
	}
	c.idlePages--
	c.vacate(s)
	return s
}

// vacate takes slot s from its file and leaves it reserved.
func (c *Cache) vacate(s slotNumber) {
	f, page := c.slots[s].file, c.slots[s].page
	if f.opens > 0 {
		f.table()[page].clearPlace()
	}
	c.bytes -= f.pageLen(page)
	c.slots[s] = slot{}
}

// releaseAndUnlock unlocks mu, erases the records of reserved slots, and frees them.
func (c *Cache) releaseAndUnlock(slots []slotNumber) {
	if len(slots) == 0 || c.closed.Load() {
		c.mu.Unlock()
		return
	}
	c.writers.Add(1)
	defer c.writers.Done()
	c.mu.Unlock()
	for _, s := range slots {
		if err := c.folder.erase(s); err != nil {
			c.report(err)
			break
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range slots { // backwards, so that they are reused as a run
		c.free = append(c.free, slots[len(slots)-1-i])
	}
}
