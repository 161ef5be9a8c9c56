package inspect

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// parallel is how many small objects are read at once.
	parallel = 16
	// slotTries is how many slots of one stream are tried before its key counts as unknown.
	slotTries = 3
)

// A KeyUse is all that needs one encryption key or, with an empty ID, is in clear.
type KeyUse struct {
	ID           crypt.KeyID
	Current      bool     // new objects get it
	Bytes        int64    // in the tables that the runs use
	UnflushedWAL bool     // writes that no table holds yet
	RetainedWAL  bool     // flushed writes, kept for feeds or waiting for GC
	History      bool     // the tables of the oldest moment
	Checkpoints  []string // their names
}

// KeyUses returns the uses of each key, the current one first. It needs no key, and
// makes no request for a database that was never encrypted. It goes on past an object
// that cannot be read, and then also returns the error for it.
func KeyUses(ctx context.Context, conn *store.Conn, state *manifest.State) ([]KeyUse, error) {
	c := keyFinder{conn: conn, state: state, uses: map[crypt.KeyID]*KeyUse{}, streams: map[layout.Epoch]crypt.KeyID{}}
	c.use(state.Settings.KeyID, func(u *KeyUse) { u.Current = true })
	seen := map[layout.TableID]bool{}
	for t := range state.Objects() {
		if !seen[t.ID] {
			seen[t.ID] = true
			c.use(t.KeyID, func(u *KeyUse) { u.Bytes += t.Size })
		}
	}
	if state.Settings.KeyID != "" && len(state.Streams) > 0 {
		c.attachErr = conn.Attach(ctx, &manifest.State{ID: state.ID, Settings: state.Settings})
	}
	var group errgroup.Group
	group.SetLimit(parallel)
	group.Go(func() error { return c.unflushed(ctx, state, func(u *KeyUse) { u.UnflushedWAL = true }) })
	for _, segment := range state.Segments {
		group.Go(func() error {
			return c.slots(ctx, layout.Position{Epoch: segment.Epoch, Slot: segment.From}, segment.To, func(u *KeyUse) { u.RetainedWAL = true })
		})
	}
	for _, entry := range checkpoint.List(conn, state) {
		if !checkpoint.Held(&entry) {
			group.Go(func() error { return c.checkpoint(ctx, &entry) })
		}
	}
	group.Go(func() error { return c.history(ctx) })
	err := group.Wait()
	var uses []KeyUse
	for _, id := range slices.Sorted(maps.Keys(c.uses)) {
		use := *c.uses[id]
		slices.Sort(use.Checkpoints)
		if use.Current {
			uses = slices.Insert(uses, 0, use)
		} else {
			uses = append(uses, use)
		}
	}
	return uses, err
}

// A keyFinder finds the uses of keys. It is safe for concurrent use.
type keyFinder struct {
	conn      *store.Conn
	state     *manifest.State
	attachErr error // why the WAL cannot be read

	mu      sync.Mutex
	uses    map[crypt.KeyID]*KeyUse
	streams map[layout.Epoch]crypt.KeyID // a writer keeps to one key
}

func (c *keyFinder) use(id crypt.KeyID, note func(*KeyUse)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.uses[id] = cmp.Or(c.uses[id], &KeyUse{ID: id})
	note(c.uses[id])
}

func (c *keyFinder) checkpoint(ctx context.Context, entry *manifest.Checkpoint) error {
	note := func(u *KeyUse) {
		if !slices.Contains(u.Checkpoints, entry.Name) {
			u.Checkpoints = append(u.Checkpoints, entry.Name)
		}
	}
	if c.state.Settings.KeyID == "" {
		c.use("", note)
		return nil
	}
	frozen, err := checkpoint.Peek(ctx, c.conn, entry)
	if errors.Is(err, kv.ErrExpired) {
		return nil
	} else if err != nil {
		return err
	}
	c.use(frozen.Settings.KeyID, note)
	for t := range frozen.Objects() {
		c.use(t.KeyID, note)
	}
	return c.unflushed(ctx, frozen, note)
}

// history notes the keys of the oldest base. Any key that came later has WAL or tables of its own,
// unless its writer had no WAL.
func (c *keyFinder) history(ctx context.Context) error {
	start := c.state.HistoryStart()
	if start == nil || c.state.Settings.KeyID == "" {
		return nil
	}
	oldest, err := c.conn.Manifest.ReadBases(ctx, c.state.ID, []manifest.Base{*start})
	if err != nil {
		return err
	}
	note := func(u *KeyUse) { u.History = true }
	c.use(oldest.Settings.KeyID, note)
	for t := range oldest.Objects() {
		c.use(t.KeyID, note)
	}
	return nil
}

// unflushed notes the keys of the slots that a reader of state replays.
func (c *keyFinder) unflushed(ctx context.Context, state *manifest.State, note func(*KeyUse)) error {
	for _, stream := range state.Unflushed() {
		if stream.Open {
			c.use(state.Settings.KeyID, note)
		} else if err := c.slots(ctx, state.StreamStart(stream.Epoch), stream.End, note); err != nil {
			return err
		}
	}
	return nil
}

// slots notes the key of the slots from start up to end, unless GC has taken them.
func (c *keyFinder) slots(ctx context.Context, start layout.Position, end layout.Slot, note func(*KeyUse)) (err error) {
	if start.Slot >= end {
		return nil
	}
	c.mu.Lock()
	id, known := c.streams[start.Epoch]
	c.mu.Unlock()
	if c.state.Settings.KeyID == "" || start.Epoch == c.state.Writer.Epoch {
		id, known = c.state.Settings.KeyID, true
	}
	for tries := 0; !known && tries < slotTries && start.Slot < end; tries++ {
		if c.attachErr != nil {
			return c.attachErr
		}
		end--
		slot, failure := c.conn.WAL().Get(ctx, layout.Position{Epoch: start.Epoch, Slot: end})
		if slot != nil {
			id, known = slot.KeyID, true
		}
		err = cmp.Or(err, failure)
	}
	if !known {
		return err
	}
	c.mu.Lock()
	c.streams[start.Epoch] = id
	c.mu.Unlock()
	c.use(id, note)
	return nil
}
