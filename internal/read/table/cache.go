package table

import (
	"sync"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

// A Handle is an open table, shared by every view and job that uses it.
type Handle struct {
	*Reader
	Rows, Tombstones int64
	id               layout.TableID
	refs             int // guarded by Cache.mu
}

// A Cache holds the open tables of one database. It is safe for concurrent use.
type Cache struct {
	// Limits returns the working memory that reads of the tables share.
	Limits func() *Limits

	env    func(owner layout.ID) Env
	listed func(layout.TableID) bool

	mu   sync.Mutex
	open map[layout.TableID]*Handle
}

// NewCache returns an empty cache. It asks env how to read the tables that a database
// owns, and listed whether the latest manifest names a table.
func NewCache(limits func() *Limits, env func(owner layout.ID) Env, listed func(layout.TableID) bool) *Cache {
	return &Cache{Limits: limits, env: env, listed: listed, open: map[layout.TableID]*Handle{}}
}

// Open returns a handle on a table, without a request. The caller releases it.
func (c *Cache) Open(t *manifest.TableMeta) *Handle {
	c.mu.Lock()
	defer c.mu.Unlock()
	h := c.open[t.ID]
	if h == nil {
		h = &Handle{Reader: Open(c.env(t.ID.Owner), t.ID.Name(), t.Info), Rows: t.Rows, Tombstones: t.Tombstones, id: t.ID}
		c.open[t.ID] = h
	}
	h.refs++
	return h
}

// Release gives up handles. A table that nobody else has open leaves memory, and leaves
// the disk cache too if the manifest no longer lists it.
func (c *Cache) Release(handles ...*Handle) {
	var unused []*Handle
	c.mu.Lock()
	for _, h := range handles {
		h.refs--
		if h.refs == 0 {
			delete(c.open, h.id)
			unused = append(unused, h)
		}
	}
	c.mu.Unlock()
	for _, h := range unused {
		h.Close(!c.listed(h.id))
	}
}
