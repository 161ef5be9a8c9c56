package diskcache

import "math"

const (
	// Extent is how much is fetched around a small read while there is room. A
	// request costs the same at any size, and this much adds little to its latency.
	Extent = 512 << 10

	samples         = 8    // pages compared to find a victim
	missesPerSwap   = 16   // a full cache replaces a page at most this often
	maxSavedSwaps   = 64   // bounds the burst
	missesPerSlot   = 8    // between halvings of every page's heat
	pauseAfterFault = 1024 // misses for which nothing is admitted after a failed write
)

// admission is what a cache remembers in order to decide what to fetch.
type admission struct {
	hand   int // the last slot sampled
	misses int // since heat was last halved
	credit int // misses not yet spent on a swap
	pause  int
}

// Plan records a miss of want. If its pages should be cached, Plan returns the
// span to fetch and pass to Write.
//
// While there is room, that is the surrounding extent. A full cache takes only
// the pages read, only if they are much hotter than what it would evict, and only
// for a small share of misses, so it never thrashes.
func (f *File) Plan(want Span, metadata bool) (Span, bool) {
	c, a := f.cache, &f.cache.admission
	c.mu.Lock()
	defer c.mu.Unlock()
	pages, first := f.pagesOf(want)
	if pages == nil {
		return Span{}, false
	}
	worth := math.MaxInt
	for i := range pages {
		pages[i].warm()
		worth = min(worth, pages[i].worth())
	}
	c.countMiss()
	if a.pause > 0 {
		a.pause--
		return Span{}, false
	}
	exact := f.spanOf(first, len(pages))
	if c.room() >= len(pages) {
		if metadata || want.Len() >= Extent/2 {
			return exact, true
		}
		return f.widen(first, len(pages)), true
	}
	cost := missesPerSwap * len(pages)
	switch _, least := c.victim(); {
	case metadata:
		return exact, least < metaFlag
	case a.credit >= cost && worth > min(2*least+2, maxHeat-1) && worth > least:
		a.credit -= cost
		return exact, true
	}
	return Span{}, false
}

// MarkMetadata makes the pages of s the last to be evicted while f is open.
func (f *File) MarkMetadata(s Span) {
	pages, _ := f.pagesOf(s)
	for i := range pages {
		pages[i].markMetadata()
	}
}

// widen extends a run of pages over the missing pages of its extents, as far as
// there is room.
func (f *File) widen(first, n int) Span {
	pages, room := f.table(), f.cache.room()
	perExtent := int(max(Extent/f.cache.pageSize, 1))
	for end := first + n; n < room && end%perExtent != 0 && end < len(pages) && pages[end].place() == 0; end++ {
		n++
	}
	for n < room && first%perExtent != 0 && pages[first-1].place() == 0 {
		first, n = first-1, n+1
	}
	return f.spanOf(first, n)
}

// NextGap returns the first run of missing pages at or after off, if there is room
// for any of it. The run is cut to about limit bytes.
func (f *File) NextGap(off, limit int64) (Span, bool) {
	c := f.cache
	c.mu.Lock()
	defer c.mu.Unlock()
	pages, first := f.pagesOf(Span{off, f.id.Size})
	for len(pages) > 0 && pages[0].place() != 0 {
		pages, first = pages[1:], first+1
	}
	n := 0
	for n < min(len(pages), c.room()) && pages[n].place() == 0 && int64(n)*c.pageSize < limit {
		n++
	}
	return f.spanOf(first, n), n > 0 && c.admission.pause == 0
}

func (c *Cache) countMiss() {
	a := &c.admission
	a.credit = min(a.credit+1, missesPerSwap*maxSavedSwaps)
	a.misses++
	if a.misses < missesPerSlot*int(c.capacity)+c.openPages/4 {
		return
	}
	a.misses = 0
	for _, f := range c.files {
		pages := f.table()
		for i := range pages {
			pages[i].cool()
		}
	}
}

// victim returns the least valuable of a few pages of open files. If it meets
// none, the worth that it returns is higher than any page's.
func (c *Cache) victim() (victim slotNumber, least int) {
	const stride = 1_000_003 // a prime, so the hand visits every slot, and neighbours far apart
	least = 2 * metaFlag
	for range min(samples, len(c.slots)) {
		hand := (c.admission.hand + stride) % len(c.slots)
		c.admission.hand = hand
		if s := c.slots[hand]; s.file != nil && s.file.opens > 0 {
			if worth := s.file.table()[s.page].worth(); worth < least {
				victim, least = slotNumber(hand), worth
			}
		}
	}
	return victim, least
}
