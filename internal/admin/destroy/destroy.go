// Package destroy erases a database.
//
// One commit fences the writer and turns the manifest into a marker, which says
// where the remains lie until they are gone. So the database vanishes at once, and
// anybody can finish the work.
package destroy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/internal/write"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// Terms say which writers may be fenced.
type Terms struct {
	RefuseLive bool
	Generation uint64 // zero for whichever the database has
}

// Run destroys the database, or finishes doing so.
func Run(ctx context.Context, conn *store.Conn, terms Terms) error {
	state, err := conn.Find(ctx)
	if err != nil {
		return err
	}
	if state.Status != manifest.Live {
		return Unfinished(ctx, conn, state)
	}
	err = withRoom(ctx, conn, func() error { return markDestroyed(ctx, conn, state, terms) })
	if err != nil && conn.Manifest.Latest().Status != manifest.Destroyed {
		return err
	}
	return sweep(ctx, conn, conn.Manifest.Latest())
}

func markDestroyed(ctx context.Context, conn *store.Conn, state *manifest.State, terms Terms) error {
	edit := func(state *manifest.State) error {
		for _, c := range checkpoint.List(conn, state) {
			if checkpoint.Held(&c) {
				return fmt.Errorf("%w: its tables are in use by the %s; detach or destroy that first, or release it if it is gone", kv.ErrConflict, c.Name)
			}
		}
		state.MarkDestroyed()
		return nil
	}
	t := write.Takeover{Pin: layout.NewID(), Generation: cmp.Or(terms.Generation, state.Generation), RefuseLive: terms.RefuseLive, Amend: edit}
	_, err := t.Run(ctx, conn)
	if damage, ok := errors.AsType[*kv.CorruptError](err); ok {
		// A damaged stream may not be sealed. Its writer then stops at its next poll.
		if object, _ := layout.Parse(damage.Object); object.Kind == layout.SlotObject {
			_, err = conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
				if err := edit(state); err != nil || state.OpenStream() == nil {
					return err
				}
				state.EndStream(manifest.Ending{})
				return nil
			})
		}
	}
	return err
}

// Unfinished destroys seen, a half-made or half-destroyed database that is or was
// at conn. It refuses if that has become live.
func Unfinished(ctx context.Context, conn *store.Conn, seen *manifest.State) error {
	edit := func(state *manifest.State) error {
		switch state.Status {
		case manifest.Live:
			return fmt.Errorf("%w: the clone or backup there has just been finished", kv.ErrConflict)
		case manifest.Destroyed:
			return manifest.ErrUnchanged
		}
		state.MarkDestroyed()
		return nil
	}
	err := withRoom(ctx, conn, func() error {
		_, err := conn.Manifest.Commit(ctx, 0, edit)
		return err
	})
	if err != nil && !errors.Is(err, kv.ErrFenced) {
		return err
	}
	return sweep(ctx, conn, seen)
}

// sweep removes the remains of a database that is no longer served.
func sweep(ctx context.Context, conn *store.Conn, dead *manifest.State) error {
	errs := make([]error, 2+len(dead.Ancestors))
	var tasks sync.WaitGroup
	tasks.Go(func() { errs[0] = erase(ctx, conn.Store, dead) })
	if url := dead.Settings.WALStore; url != "" {
		tasks.Go(func() {
			log, err := conn.OpenStore(ctx, url)
			errs[1] = err
			if err == nil {
				errs[1] = erase(ctx, log, dead)
			}
		})
	}
	for i, a := range dead.Ancestors {
		tasks.Go(func() {
			errs[2+i] = conn.Attach(ctx, &manifest.State{ID: dead.ID, Ancestors: []manifest.Ancestor{a}})
			if errs[2+i] == nil {
				errs[2+i] = collection.Disown(ctx, conn, dead.ID, a)
			}
		})
	}
	tasks.Wait()
	if err := cmp.Or(errs...); err != nil {
		return fmt.Errorf("the database there is destroyed, but no other can take its place until its remains are removed; mend the cause and try again, or empty the location by hand: %w", err)
	}
	if _, err := conn.Manifest.Commit(ctx, 0, (*manifest.State).ForgetRemains); !errors.Is(err, kv.ErrFenced) {
		return err
	}
	return nil // a new database has taken the marker's place
}

// erase deletes the database's objects from one store, but for the seals that keep
// a sleeping writer stopped.
func erase(ctx context.Context, store *objstore.Client, dead *manifest.State) error {
	var names []string
	for attrs, err := range store.ListAll(ctx, dead.ID.String()+"/") {
		if err != nil {
			return err
		}
		object, ours := layout.Parse(attrs.Name)
		stream := dead.Stream(object.Position.Epoch)
		ending := object.Kind == layout.SlotObject && wal.IsSeal(attrs.Size) &&
			(stream == nil || !stream.Sealed || stream.End == object.Position.Slot)
		if ours && !ending {
			names = append(names, attrs.Name)
		}
		if len(names) == objstore.MaxDelete {
			if err := store.Delete(ctx, names); err != nil {
				return err
			}
			names = nil
		}
	}
	return store.Delete(ctx, names)
}
