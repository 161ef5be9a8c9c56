package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// maxForeign is how many objects Find looks through for the remains of a database. Any
// that it misses come to no harm, because a new database has a folder of its own.
const maxForeign = 2000

// Find returns the stored state, whatever its status, or kv.ErrNoDatabase where
// none has ever been. A database's objects without a manifest are corruption.
func (conn *Conn) Find(ctx context.Context) (*manifest.State, error) {
	state, err := conn.Manifest.Read(ctx)
	if !errors.Is(err, objstore.ErrNotExist) {
		return state, err
	}
	seen := 0
	for attrs, err := range conn.Store.ListAll(ctx, "") {
		if err != nil {
			return nil, err
		}
		seen++
		if seen >= maxForeign {
			break
		}
		if _, ours := layout.Parse(attrs.Name); !ours {
			continue
		}
		// A rival may have created the database since the first look.
		if state, err = conn.Manifest.Read(ctx); errors.Is(err, objstore.ErrNotExist) {
			err = kv.Corrupt(layout.Manifest, fmt.Errorf("it is missing, though %s exists; restore it, or empty the location", attrs.Name))
		}
		return state, err
	}
	return nil, kv.ErrNoDatabase
}

// Load returns the state of a live database.
func (conn *Conn) Load(ctx context.Context) (*manifest.State, error) {
	state, err := conn.Find(ctx)
	if err != nil {
		return nil, err
	}
	return state, CheckLive(state)
}

// CheckLive returns an error unless the database can be served.
func CheckLive(state *manifest.State) error {
	switch state.Status {
	case manifest.Live:
		return nil
	case manifest.Destroyed:
		return fmt.Errorf("%w: it was destroyed", kv.ErrNoDatabase)
	}
	return fmt.Errorf("%w: this is an unfinished clone or backup; repeat the command that began it, or destroy it", kv.ErrInvalid)
}

// Create stores a database's first state, where Find or Load has reported that
// there is none, after proving that the store enforces its conditions. If a
// rival came first, Create returns the rival's state.
func (conn *Conn) Create(ctx context.Context, first *manifest.State) (*manifest.State, error) {
	if err := objstore.Probe(ctx, conn.Store, layout.NewID().Probe()); err != nil {
		return nil, err
	}
	return conn.Manifest.Create(ctx, first)
}

// ClaimWALStore proves that store can hold the WAL of database id, and marks it
// as doing so.
func ClaimWALStore(ctx context.Context, store objstore.Store, id layout.ID) error {
	if err := objstore.Probe(ctx, store, layout.NewID().Probe()); err != nil {
		return fmt.Errorf("the WAL's store: %w", err)
	}
	_, err := store.Put(ctx, id.Marker(), frame.Wrap(frame.Marker, id[:]), objstore.Condition{})
	return err
}

// checkMarker keeps a wrong or emptied store from passing for an empty WAL.
func checkMarker(ctx context.Context, store objstore.Store, id layout.ID) error {
	object, err := store.Get(ctx, id.Marker(), "")
	if errors.Is(err, objstore.ErrNotExist) {
		return kv.Corrupt(id.Marker(), fmt.Errorf("it is missing from %s", store.Traits().URL))
	} else if err != nil {
		return err
	}
	payload, err := frame.Open(id.Marker(), frame.Marker, object.Data)
	if err == nil && !bytes.Equal(payload, id[:]) {
		return kv.Corrupt(id.Marker(), errors.New("it belongs to another database"))
	}
	return err
}

// LoadUnlocked is like Load, but refuses a database whose encryption key is missing.
func (conn *Conn) LoadUnlocked(ctx context.Context) (*manifest.State, error) {
	state, err := conn.Load(ctx)
	if err == nil && state.Locked() {
		return nil, Locked(state)
	}
	return state, err
}

// Locked is the error for needing the keys of a state that is locked.
func Locked(state *manifest.State) error {
	return fmt.Errorf("%w: the database is encrypted with key %q, which was not supplied", kv.ErrInvalid, state.Settings.KeyID)
}
