package cache

import (
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/caching/rowcache"
)

// A Gen counts the changes to a database's tables, from zero.
type Gen = rowcache.Gen

// A Row is a key's value in a database's tables: Value, Seq, Written and Expires.
type Row = rowcache.Row

// Rows is the hot rows of one database handle. It is for the engine. On a nil
// *Rows every lookup misses.
//
// Get, Touch and Add may be called by any goroutine. To change its tables the
// engine calls Advance, then Replace, Remove and Invalidate from one goroutine,
// and only then gives the new generation to readers. No method keeps a reference
// to its arguments.
type Rows rowcache.Space

// Rows returns a fresh namespace, in generation zero.
func (c *Cache) Rows() *Rows {
	if c == nil {
		return nil
	}
	return (*Rows)(c.rows.Space())
}

func (r *Rows) space() *rowcache.Space { return (*rowcache.Space)(r) }

// Get returns the row that key has in generation g, with its value appended to
// dst. Hit or miss, it counts as a read of the key.
func (r *Rows) Get(key []byte, h kv.Hash, g Gen, dst []byte) (Row, bool) {
	if r == nil {
		return Row{}, false
	}
	return r.space().Get(key, h, g, dst)
}

// Touch counts a read that a memtable served.
func (r *Rows) Touch(h kv.Hash) {
	if r != nil {
		r.space().Touch(h)
	}
}

// Add offers the row that was found in generation g after a miss. It is dropped
// unless g is still the current generation.
func (r *Rows) Add(key []byte, h kv.Hash, g Gen, row Row) {
	if r != nil {
		r.space().Add(key, h, g, row)
	}
}

// Advance starts the next generation and returns it.
func (r *Rows) Advance() Gen {
	if r == nil {
		return 0
	}
	return r.space().Advance()
}

// Replace records a flushed row. It never leaves an older row of the key. A key
// that is not cached is admitted if it was read lately, or if there is free room
// and reads have been missing, so a bulk load fills nothing.
func (r *Rows) Replace(key []byte, h kv.Hash, row Row) {
	if r != nil {
		r.space().Replace(key, h, row)
	}
}

// Remove forgets key.
func (r *Rows) Remove(key []byte, h kv.Hash) {
	if r != nil {
		r.space().Remove(key, h)
	}
}

// Invalidate forgets the rows of earlier generations whose keys are in set. Its
// cost does not depend on how many rows are cached.
func (r *Rows) Invalidate(set kv.RangeSet) {
	if r != nil {
		r.space().Invalidate(set)
	}
}

// Idle reports whether nothing is cached and nothing has been read lately. If so,
// after Advance, the engine may skip Replace and Remove for that generation.
func (r *Rows) Idle() bool { return r == nil || r.space().Idle() }

// Close makes the rows the first to be evicted. Later lookups miss.
func (r *Rows) Close() {
	if r != nil {
		r.space().Close()
	}
}
