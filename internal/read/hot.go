package read

import (
	"context"
	"errors"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/hotlist"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// HotTerms say when the hot list is worth a request. A miss is a request that a point read
// had to wait for.
type HotTerms struct {
	Misses           int64         // before the list is read, and between two stores of it
	ReadAfter        time.Duration // the age of a handle that is not short-lived
	StoreAfter       time.Duration // the pause before the first store, which then doubles
	MissesPerRequest int64         // that pay for each request for hot rows
	BytesPerRow      int64         // the most that is read for the sake of one hot row
}

// HotTermsOf returns the terms for a database. Tests replace it, so that tiny ones take part.
var HotTermsOf = func(manifest.Settings) HotTerms {
	return HotTerms{Misses: 1000, ReadAfter: 10 * time.Second, StoreAfter: time.Minute, MissesPerRequest: 4, BytesPerRow: 64 << 10}
}

const (
	longestHotPause = 15 * time.Minute
	// closingStore bounds the time that the hot list adds to a Close.
	closingStore = 3 * time.Second
	// rowsPerMiss is how many cached rows one miss pays for listing.
	rowsPerMiss = 64
	// A stored list is safe from one of under half its size until it is this old.
	richerFor = time.Hour
)

// A hotKeeper carries the content of the row cache from one process to the next, by way of
// the hot list. It reads the list once and restores its rows, and then replaces the list from
// time to time. One goroutine uses it at a time.
type hotKeeper struct {
	tree   *Tree
	conn   *store.Conn
	opened time.Time
	mute   bool // the handle may not write

	// When the handle last saw to the stored list, and its counts by then.
	stored       time.Time
	misses, gets int64
	took         time.Duration // to make the last list
}

// ShareHotRows makes the tree start warm and, if it has a pin, help its successors to. It must
// be called before the first read.
func (t *Tree) ShareHotRows(conn *store.Conn) {
	if t.remote && t.rows != nil {
		t.warmer.hot = &hotKeeper{tree: t, conn: conn, opened: time.Now(), stored: time.Now(), mute: t.pins == nil}
	}
}

// StoreHotRows ends the tree's life, and stores the hot list if the handle has something to tell.
func (t *Tree) StoreHotRows(ctx context.Context) {
	t.fail(kv.ErrClosed)
	t.warmer.wait()
	if k := t.warmer.hot; k != nil && errors.Is(t.Err(), kv.ErrClosed) && ctx.Err() == nil && k.took < closingStore {
		ctx, cancel := context.WithTimeout(ctx, closingStore)
		defer cancel()
		k.offer(ctx, 0)
	}
}

func (k *hotKeeper) terms() HotTerms { return HotTermsOf(k.tree.State().Settings) }

func (k *hotKeeper) run(ctx context.Context) {
	terms := k.terms()
	if k.tree.tables.Limits().Misses.Await(ctx, terms.Misses) != nil || kv.Sleep(ctx, terms.ReadAfter-time.Since(k.opened), nil) != nil {
		return
	}
	k.note(ctx, "restore the hot rows", k.restore(ctx, terms))
	for pause := terms.StoreAfter; !k.mute && kv.Sleep(ctx, pause, nil) == nil; {
		k.offer(ctx, pause/2)
		pause = min(2*pause, longestHotPause, k.tree.State().Settings.HotListLife()/4)
	}
}

// note logs a failure, which costs nothing but speed.
func (k *hotKeeper) note(ctx context.Context, what string, err error) {
	if err != nil && ctx.Err() == nil {
		k.conn.Monitor.Logger.Info("cannot "+what+", so a cache will fill more slowly", "error", err)
	}
}

func (k *hotKeeper) restore(ctx context.Context, terms HotTerms) error {
	id := k.tree.State().ID
	object, err := k.conn.Store.Get(ctx, id.HotList(), "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	list, err := hotlist.Decode(id, k.conn.Keyring, object.Data)
	if err != nil {
		return err
	}
	if err := k.tree.restoreRows(ctx, list, terms); err != nil {
		return k.tree.Explain(ctx, err)
	}
	return nil
}

// offer stores the list if that is due, unless another process has within the given time.
func (k *hotKeeper) offer(ctx context.Context, within time.Duration) {
	misses, gets := k.tree.tables.Limits().Misses.Load(), k.conn.Monitor.Gets.Load().Count+k.conn.Monitor.GetManys.Load().Count
	if k.mute || gets == k.gets || !k.due(misses) {
		return
	}
	err := k.store(ctx, within)
	if err == nil {
		k.stored, k.misses, k.gets = time.Now(), misses, gets
	}
	k.note(ctx, "store the list of hot rows", err)
}

// due reports whether the cache may have changed much, or the stored list will soon be deleted.
// A handle that has fallen behind might list keys that have been erased, and so is never due.
// Nor is one on a database of an earlier format, whose programs would never delete the list.
func (k *hotKeeper) due(misses int64) bool {
	state := k.tree.State()
	terms, life := k.terms(), state.Settings.HotListLife()
	if !state.Current() || misses < terms.Misses || time.Since(k.opened) < terms.StoreAfter || k.tree.Freshness.Age() > life/4 {
		return false
	}
	return misses-k.misses >= max(terms.Misses, k.tree.rows.PoolRows()/rowsPerMiss) || time.Since(k.stored) > life/2
}

func (k *hotKeeper) store(ctx context.Context, within time.Duration) error {
	state := k.tree.State()
	name := state.ID.HotList()
	page, err := k.conn.Store.List(ctx, name, "")
	if err != nil {
		return err
	}
	var old objstore.Attrs
	if len(page.Objects) > 0 {
		old = page.Objects[0]
	}
	age := k.conn.Manifest.StoreTime().Std().Sub(old.Modified)
	if within > 0 && age < within {
		return nil
	}
	began := time.Now()
	list := hotlist.Build(k.tree.rows.Hot(ctx, k.tree.clock.Now()))
	k.took = time.Since(began)
	data, err := list.Encode(state.ID, k.conn.Keyring, state.Settings.KeyID)
	if err != nil || ctx.Err() != nil || list.Len() == 0 || 2*int64(len(data)) < old.Size && age < richerFor {
		return errors.Join(err, ctx.Err())
	}
	if _, err := k.conn.Store.Put(ctx, name, data, objstore.Condition{}); err != nil {
		k.mute = errors.Is(err, objstore.ErrDenied) && !errors.Is(err, kv.ErrUnavailable)
		return err
	}
	return k.retract(ctx, state)
}

// retract deletes a list that was just stored if the database has been destroyed meanwhile,
// has had a range erased, or has gone on to another key.
func (k *hotKeeper) retract(ctx context.Context, listed *manifest.State) error {
	state, err := k.conn.Manifest.Read(ctx)
	if errors.Is(err, kv.ErrFenced) || errors.Is(err, kv.ErrNoDatabase) || errors.Is(err, objstore.ErrNotExist) ||
		err == nil && (state.Status != manifest.Live || state.ID != listed.ID ||
			state.Erasures != listed.Erasures || state.Settings.KeyID != listed.Settings.KeyID) {
		return k.conn.Store.Delete(ctx, []string{listed.ID.HotList()})
	}
	return err
}
