package site

import (
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/internal/table"
	"github.com/slatekv/slatekv/manifest"
)

// A Table is an open table, shared by every view and job that uses it.
type Table struct {
	*table.Reader
	Rows, Tombstones int64
	id               layout.TableID
	refs             int // guarded by site.mu
}

// Table opens a table of an attached state. The caller releases it.
func (s *Site) Table(t *manifest.Table) *Table {
	s.mu.Lock()
	defer s.mu.Unlock()
	open := s.tables[t.ID]
	if open == nil {
		env := table.Env{Store: s.owners[t.ID.Owner], Cache: s.Cache, Limits: s.Limits(), Keyring: s.Keyring, Prefixes: s.Hooks().Prefixes}
		open = &Table{Reader: table.Open(env, t.ID.Name(), t.Info), Rows: t.Rows, Tombstones: t.Tombstones, id: t.ID}
		s.tables[t.ID] = open
	}
	open.refs++
	return open
}

// Release gives up tables. One that nobody else has open leaves memory, and
// leaves the disk cache too if the manifest no longer lists it.
func (s *Site) Release(tables ...*Table) {
	var unused []*Table
	s.mu.Lock()
	for _, t := range tables {
		if t.refs--; t.refs == 0 {
			delete(s.tables, t.id)
			unused = append(unused, t)
		}
	}
	s.mu.Unlock()
	if len(unused) > 0 {
		listed := s.Manifest.Latest().Listed()
		for _, t := range unused {
			t.Close(!listed[t.id])
		}
	}
}
