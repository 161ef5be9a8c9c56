// Package checkpoint keeps moments of a database from GC.
//
// A checkpoint is made in two commits. The first lists it, unready and with a
// short lifetime, which keeps that version's tables and all later WAL. The second
// makes it ready, once the end of the WAL is found and a copy of the state is
// stored. Neither takes a role or needs a key.
package checkpoint

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const (
	// MaxName is the most bytes that a checkpoint's name may have.
	MaxName = 128
	// Provisional is how long an entry outlives a process that died while using it.
	Provisional = 10 * time.Minute
)

// Now returns the time by which checkpoints expire, as of the last read of the manifest.
func Now(conn *store.Conn) kv.Time { return cmp.Or(conn.Manifest.StoreTime(), conn.Clock.Now()) }

func expiry(conn *store.Conn, lifetime time.Duration) kv.Time {
	if lifetime == 0 {
		return 0
	}
	return Now(conn) + kv.Time(max(lifetime.Milliseconds(), 1))
}

func check(name string, lifetime time.Duration) error {
	if name == "" || len(name) > MaxName || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("%w: a checkpoint's name must be 1 to %d bytes of printable text", kv.ErrInvalid, MaxName)
	}
	if lifetime < 0 {
		return fmt.Errorf("%w: a checkpoint's lifetime must not be negative", kv.ErrInvalid)
	}
	return nil
}

// Held reports whether a clone holds c. Such an entry keeps tables only, and has
// no copy of the state.
func Held(c *manifest.Checkpoint) bool { return c.Holder != layout.ID{} }

// Released reports whether c is the hold of a clone that is said to be gone. It lasts
// a while longer, in case the clone turns up.
func Released(c *manifest.Checkpoint) bool { return Held(c) && c.Ready && c.Expires != 0 }

// ListReleased returns the released holds of state that have not ended.
func ListReleased(conn *store.Conn, state *manifest.State) []manifest.Checkpoint {
	return slices.DeleteFunc(slices.Clone(state.Checkpoints), func(c manifest.Checkpoint) bool { return c.Expires.Passed(Now(conn)) || !Released(&c) })
}

// List returns the checkpoints of state that are in force, oldest first: those
// that can be opened, and those of clones.
func List(conn *store.Conn, state *manifest.State) []manifest.Checkpoint {
	return slices.DeleteFunc(slices.Clone(state.Checkpoints), func(c manifest.Checkpoint) bool {
		return c.Expires.Passed(Now(conn)) || !c.Ready && !Held(&c) || Released(&c)
	})
}

// named returns the user's entry of this name, whether or not it is in force.
func named(state *manifest.State, name string) (*manifest.Checkpoint, error) {
	err := fmt.Errorf("%w: there is no checkpoint %q", kv.ErrInvalid, name)
	for i := range state.Checkpoints {
		if c := &state.Checkpoints[i]; c.Name == name && !Held(c) {
			return c, nil
		} else if c.Name == name {
			err = fmt.Errorf("%w: checkpoint %q belongs to a clone; it goes when that is detached, destroyed or released", kv.ErrInvalid, name)
		}
	}
	return nil, err
}

// Find returns the entry in state of a checkpoint that can be opened.
func Find(conn *store.Conn, state *manifest.State, name string) (*manifest.Checkpoint, error) {
	if err := check(name, 0); err != nil {
		return nil, err
	}
	c, err := named(state, name)
	switch {
	case err != nil:
		return nil, err
	case !c.Ready:
		return nil, fmt.Errorf("%w: checkpoint %q was never finished; create it again", kv.ErrInvalid, name)
	case c.Expires.Passed(Now(conn)):
		return nil, fmt.Errorf("%w: the lifetime of checkpoint %q ended at %s", kv.ErrExpired, name, c.Expires.Std().UTC().Format(time.RFC3339))
	}
	return c, nil
}

// commit applies an idempotent edit to a live database.
func commit(ctx context.Context, conn *store.Conn, edit func(*manifest.State) error) (*manifest.State, error) {
	return conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if err := store.CheckLive(state); err != nil {
			return err
		}
		return edit(state)
	})
}

// Create keeps every write that is durable now, for lifetime, or for ever if that
// is zero. It replaces an entry of the same name that is unready or has expired.
func Create(ctx context.Context, conn *store.Conn, name string, lifetime time.Duration) (manifest.Checkpoint, error) {
	return create(ctx, conn, name, lifetime, func(entry manifest.Checkpoint, prepare func(*manifest.State) error) (*manifest.State, error) {
		return freeze(ctx, conn, entry, prepare)
	})
}

// CreateAt is like Create for a moment of history. It needs the database's keys.
func CreateAt(ctx context.Context, conn *store.Conn, at replica.Moment, name string, lifetime time.Duration) (manifest.Checkpoint, error) {
	return create(ctx, conn, name, lifetime, func(entry manifest.Checkpoint, prepare func(*manifest.State) error) (*manifest.State, error) {
		return freezePast(ctx, conn, at, entry, prepare)
	})
}

// A freezer lists an entry, and returns the state that it keeps.
type freezer func(entry manifest.Checkpoint, prepare func(*manifest.State) error) (*manifest.State, error)

func create(ctx context.Context, conn *store.Conn, name string, lifetime time.Duration, freeze freezer) (c manifest.Checkpoint, err error) {
	if err := check(name, lifetime); err != nil {
		return c, err
	}
	id, listed := layout.NewID(), false
	defer func() {
		if err != nil && listed {
			Drop(ctx, conn, id)
		}
	}()
	frozen, err := freeze(manifest.Checkpoint{ID: id, Name: name}, func(state *manifest.State) error {
		if _, err := Find(conn, state, name); err == nil {
			return fmt.Errorf("%w: checkpoint %q already exists; delete it, or choose another name", kv.ErrInvalid, name)
		}
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.Name == name && !Held(&c) })
		listed = true
		return nil
	})
	if err != nil {
		return c, err
	}
	if err := storeCopy(ctx, conn, frozen, id); err != nil {
		return c, err
	}
	_, err = commit(ctx, conn, func(state *manifest.State) error {
		entry := state.Checkpoint(id)
		if entry == nil {
			return fmt.Errorf("%w: checkpoint %q was deleted or replaced before it was finished", kv.ErrConflict, name)
		} else if entry.Ready {
			c = *entry
			return manifest.ErrUnchanged
		}
		entry.Ready, entry.Seq, entry.Expires = true, frozen.Last(), expiry(conn, lifetime)
		c = *entry
		return nil
	})
	return c, err
}

func storeCopy(ctx context.Context, conn *store.Conn, frozen *manifest.State, id layout.ID) error {
	data, err := manifest.Encode(frozen, conn.Keyring)
	if err != nil {
		return err
	}
	_, err = conn.Store.Put(ctx, frozen.ID.Checkpoint(id), data, objstore.Condition{})
	return err
}

// Read returns the state that a ready checkpoint keeps. All its streams have ended.
func Read(ctx context.Context, conn *store.Conn, c *manifest.Checkpoint) (*manifest.State, error) {
	state, err := Peek(ctx, conn, c)
	if err == nil && state.Locked() {
		return nil, store.Locked(state)
	}
	return state, err
}

// Peek is like Read, but needs no key: the state may be locked.
func Peek(ctx context.Context, conn *store.Conn, c *manifest.Checkpoint) (*manifest.State, error) {
	database := conn.Manifest.Latest().ID
	name := database.Checkpoint(c.ID)
	object, err := conn.Store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil, Explain(ctx, conn, c, kv.Corrupt(name, fmt.Errorf("%w; if checkpoint %q was being deleted, delete it again", objstore.ErrNotExist, c.Name)))
	} else if err != nil {
		return nil, err
	}
	state, err := manifest.Decode(name, object.Data, conn.Keyring)
	switch {
	case err != nil:
		return nil, err
	case state.ID != database || state.Version != c.Version || state.Checkpoint(c.ID) == nil || state.OpenStream() != nil:
		return nil, kv.Corrupt(name, errors.New("it is not the state that the manifest describes"))
	}
	return state, nil
}

// Explain turns the error for an object that c should have kept into kv.ErrExpired,
// if c has gone meanwhile. Other errors pass through.
func Explain(ctx context.Context, conn *store.Conn, c *manifest.Checkpoint, err error) error {
	if !errors.Is(err, objstore.ErrNotExist) {
		return err
	}
	state, readErr := conn.Manifest.Read(ctx)
	if readErr != nil {
		return readErr
	} else if state.Checkpoint(c.ID) == nil {
		return gone(c)
	}
	return err
}

func gone(c *manifest.Checkpoint) error {
	return fmt.Errorf("%w: checkpoint %q has been deleted, or its lifetime has ended", kv.ErrExpired, c.Name)
}

// Extend gives a checkpoint a new lifetime, counted from now.
func Extend(ctx context.Context, conn *store.Conn, c manifest.Checkpoint, lifetime time.Duration) (manifest.Checkpoint, error) {
	if err := check(c.Name, lifetime); err != nil {
		return c, err
	}
	_, err := commit(ctx, conn, func(state *manifest.State) error {
		entry := state.Checkpoint(c.ID)
		if entry == nil || entry.Expires.Passed(Now(conn)) {
			return gone(&c)
		}
		entry.Expires = expiry(conn, lifetime)
		c = *entry
		return nil
	})
	return c, err
}

// Delete removes the checkpoint that has this name in state: the user's, or else those
// of a released clone.
//
// A full store gets room for the commit from garbage, and then from the checkpoint
// itself. Its copy of the state goes first, after which nothing can open or clone it.
func Delete(ctx context.Context, conn *store.Conn, state *manifest.State, name string) error {
	if c, err := named(state, name); err == nil {
		return removeWithRoom(ctx, conn, c)
	} else if !slices.ContainsFunc(ListReleased(conn, state), func(c manifest.Checkpoint) bool { return c.Name == name }) {
		return cmp.Or(check(name, 0), err)
	}
	_, err := conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.Name == name && Released(&c) })
		return nil
	})
	return err
}

func removeWithRoom(ctx context.Context, conn *store.Conn, c *manifest.Checkpoint) error {
	if err := remove(ctx, conn, c.ID); !errors.Is(err, objstore.ErrFull) {
		return err
	}
	if err := collection.MakeRoom(ctx, conn, layout.ID{}); err != nil {
		return err
	}
	if err := remove(ctx, conn, c.ID); !errors.Is(err, objstore.ErrFull) || !c.Ready {
		return err
	}
	if err := conn.Store.Delete(ctx, []string{conn.Manifest.Latest().ID.Checkpoint(c.ID)}); err != nil {
		return err
	}
	if err := collection.MakeRoom(ctx, conn, c.ID); err != nil {
		return err
	}
	if err := remove(ctx, conn, c.ID); err != nil {
		return fmt.Errorf("the checkpoint's objects are deleted, but it is still listed; delete it again once there is room: %w", err)
	}
	return nil
}

func remove(ctx context.Context, conn *store.Conn, id layout.ID) error {
	state, err := conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		if state.Checkpoint(id) == nil {
			return manifest.ErrUnchanged
		}
		state.Checkpoints = slices.DeleteFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.ID == id })
		return nil
	})
	if err == nil {
		_ = conn.Store.Delete(ctx, []string{state.ID.Checkpoint(id)}) // else GC finds it
	}
	return err
}

// Drop removes a checkpoint for a caller whose context may have ended, and who has
// no use for the error.
func Drop(ctx context.Context, conn *store.Conn, id layout.ID) {
	ctx, cancel := kv.Cleanup(ctx)
	defer cancel()
	if err := remove(ctx, conn, id); err != nil {
		conn.Monitor.Report("remove a temporary checkpoint", err)
	}
}
