package diskcache

import "sync/atomic"

// A page is the state of one page of an open file, in one word: its place, whether
// it holds metadata, and its heat, which counts reads whether or not it is cached.
type page struct{ word atomic.Uint64 }

// A place is a slot and the ticket of the write that filled it, or zero. A reader
// that finds the same place after reading knows that the slot was not reused.
type place uint64

const (
	maxHeat    = 1<<6 - 1
	metaFlag   = maxHeat + 1
	placeShift = 8
)

func newPlace(s slotNumber, ticket uint32) place { return place(s+1)<<32 | place(ticket) }

func (p place) slot() slotNumber { return slotNumber(p>>32) - 1 }

func (p *page) place() place      { return place(p.word.Load() >> placeShift) }
func (p *page) setPlace(to place) { p.word.Or(uint64(to) << placeShift) }
func (p *page) clearPlace()       { p.word.And(1<<placeShift - 1) }
func (p *page) markMetadata()     { p.word.Or(metaFlag) }

// worth is the page's heat, raised above any heat if it holds metadata.
func (p *page) worth() int { return int(p.word.Load() & (metaFlag | maxHeat)) }

// warm and cool skip their turn if they lose a race.
func (p *page) warm() {
	if w := p.word.Load(); w&maxHeat < maxHeat {
		p.word.CompareAndSwap(w, w+1)
	}
}

func (p *page) cool() {
	if w := p.word.Load(); w&maxHeat > 0 {
		p.word.CompareAndSwap(w, w&^maxHeat|w&maxHeat>>1)
	}
}
