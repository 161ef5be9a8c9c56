package table

import (
	"maps"
	"sync"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/sst"
)

// A Handle is an open table or value object, shared by every view and job that uses it.
type Handle struct {
	*Reader
	Rows, Tombstones int64
	id               layout.TableID
	refs             int // guarded by Cache.mu

	values     map[sst.Tag]*Handle // the value objects that the table uses, and holds open
	referenced int64               // the bytes that it uses in those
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
	return c.acquire(t)
}

// Expect says that n tables are about to be opened.
func (c *Cache) Expect(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n > 2*len(c.open) { // growing the map step by step would take longer
		larger := make(map[layout.TableID]*Handle, len(c.open)+n)
		maps.Copy(larger, c.open)
		c.open = larger
	}
}

func (c *Cache) acquire(t *manifest.TableMeta) *Handle {
	h := c.open[t.ID]
	if h == nil {
		h = &Handle{Reader: Open(c.env(t.ID.Owner), t.ID.Name(), t.Info), Rows: t.Rows, Tombstones: t.Tombstones, id: t.ID}
		c.open[t.ID] = h
		if len(t.Values) > 0 {
			h.values, h.referenced = map[sst.Tag]*Handle{}, t.Referenced()
		}
		for _, use := range t.Values {
			h.values[use.Tag] = c.acquire(use.Meta())
		}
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
		unused = c.release(h, unused)
	}
	c.mu.Unlock()
	for _, h := range unused {
		h.Close(!c.listed(h.id))
	}
}

// release drops one reference, and appends to unused the handles that had no other.
func (c *Cache) release(h *Handle, unused []*Handle) []*Handle {
	h.refs--
	if h.refs > 0 {
		return unused
	}
	delete(c.open, h.id)
	for _, object := range h.values {
		unused = c.release(object, unused)
	}
	return append(unused, h)
}
