// Package engine wires the parts together, and does nothing else.
//
// Whatever reads or writes a database's rows needs a connection to its stores, the hooks
// that its settings name, and its open tables. [Open] makes those three, as [Parts]. The
// methods of Parts then hand each collaborator the pieces that it needs, so that no
// package below this one knows of the whole. Work that touches no row, such as GC or a
// checkpoint, needs only the [store.Conn].
//
// The caller owns the Parts, and closes them after all that it made from them has stopped.
package engine

import (
	"context"
	"sync"

	"github.com/slatekv/slatekv/cache"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/upkeep/compaction"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// Config is what the program supplies. Every field but Budget may be left zero.
type Config struct {
	store.Config
	Budget *budget.Pool
	Hooks  hook.Set
}

// Parts are one process's means of reading and writing the rows of one database.
type Parts struct {
	*store.Conn
	Hooks  *hook.Registry
	Tables *table.Cache
	// Cache may be set before the first table is opened. If nil, nothing is cached.
	Cache *cache.Cache

	budget *budget.Pool
}

// Open prepares to use the database at url. It reads nothing yet.
func Open(ctx context.Context, url string, c Config) (*Parts, error) {
	c.Limiter = c.Budget.Requests
	conn, err := store.Open(ctx, url, c.Config)
	if err != nil {
		return nil, err
	}
	p := &Parts{Conn: conn, Hooks: hook.NewRegistry(c.Hooks, conn.Monitor.Report, conn.OnClose), budget: c.Budget}
	limits := sync.OnceValue(func() *table.Limits { return table.NewLimits(p.Cache.Reads(), c.Budget.Upkeep) })
	p.Tables = table.NewCache(limits, p.tableEnv, func(id layout.TableID) bool { return conn.Manifest.Latest().Lists(id) })
	leave := c.Budget.Upkeep.Join()
	conn.OnClose(func() error {
		leave()
		return nil
	})
	return p, nil
}

func (p *Parts) tableEnv(owner layout.ID) table.Env {
	return table.Env{Store: p.StoreOf(owner), Cache: p.Cache, Limits: p.Tables.Limits(), Keyring: p.Keyring, Prefixes: p.Hooks.Current().Prefixes}
}

// Prepare makes ready to read the rows of state: it opens the stores and loads the hooks
// that state names. It refuses a missing encryption key, and the wrong merge operator.
func (p *Parts) Prepare(ctx context.Context, state *manifest.State) error {
	if state.Locked() {
		return store.Locked(state)
	}
	if err := p.Attach(ctx, state); err != nil {
		return err
	}
	return p.Hooks.Load(ctx, state.Settings.Hooks(), func() ([]byte, error) { return p.Module(ctx, state) })
}

// Output returns where new tables go.
func (p *Parts) Output() build.Output {
	return build.Output{Store: p.Store, Tables: p.Tables, Keyring: p.Keyring, Room: &p.budget.Upkeep.Uploads}
}

// NewTree returns an empty read path. The keeper may be nil.
func (p *Parts) NewTree(pins *pin.Keeper) *read.Tree {
	return read.NewTree(read.Config{
		Manifest: p.Manifest, Clock: p.Clock, Hooks: p.Hooks, Tables: p.Tables, Rows: p.Cache.Rows(),
		Pins: pins, Remote: !p.Store.Traits().Local, MetadataLimit: p.Cache.MetadataLimit(),
	})
}

// NewFollower returns a follower that fills tree from the WAL, and tells hub.
func (p *Parts) NewFollower(tree *read.Tree, hub *replica.Hub) *replica.Follower {
	return replica.NewFollower(replica.Config{Conn: p.Conn, Hooks: p.Hooks, Prepare: p.Prepare, Tree: tree, Hub: hub, Memory: p.budget.Memory()})
}

// Compaction returns what a compactor needs in order to run jobs in the given lane.
func (p *Parts) Compaction(lane budget.Lane) compaction.Config {
	return compaction.Config{Conn: p.Conn, Hooks: p.Hooks, Prepare: p.Prepare, Output: p.Output(), Lane: lane}
}
