package table

import (
	"maps"
	"sync"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/read/fold"
)

// chains are the indexes of a table's long chains of operands. The cache bounds them
// together with the table's metadata.
type chains struct {
	mu      sync.RWMutex
	byKey   map[string]*cache.Resident[fold.Index]
	sweepAt int // the length at which the keys of evicted indexes are dropped
}

// Chain returns the index of key's entry, if that is in memory.
func (r *Reader) Chain(key []byte) *fold.Index {
	r.chains.mu.RLock()
	defer r.chains.mu.RUnlock()
	if kept := r.chains.byKey[string(key)]; kept != nil {
		return kept.Get()
	}
	return nil
}

// KeepChain offers the cache an index of key's entry.
func (r *Reader) KeepChain(key []byte, x *fold.Index) {
	c := &r.chains
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byKey == nil {
		c.byKey = map[string]*cache.Resident[fold.Index]{}
	}
	if len(c.byKey) > c.sweepAt {
		maps.DeleteFunc(c.byKey, func(_ string, kept *cache.Resident[fold.Index]) bool { return kept.Get() == nil })
		c.sweepAt = 2 * len(c.byKey)
	}
	if c.byKey[string(key)] == nil {
		c.byKey[string(key)] = new(cache.Resident[fold.Index])
	}
	c.byKey[string(key)].Keep(r.object, x, x.Size()+int64(len(key)))
}
