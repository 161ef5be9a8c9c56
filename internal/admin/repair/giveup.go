package repair

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

const (
	// maxLease bounds how long the writer leaves compaction to a repair that was killed.
	maxLease = 30 * time.Second
	// heartbeat is how often the role commits. A writer that is short of compaction,
	// as one with a damaged table soon is, removes a compactor that has gone silent.
	heartbeat = 2 * time.Second
)

// giveUp replaces each use of the tables. It begins with the oldest run, so that the
// rows beneath each table can be read when its turn comes.
func giveUp(ctx context.Context, parts *engine.Parts, tables []*Damage, lease time.Duration) error {
	pins, err := pin.Keep(ctx, parts.Store, parts.Manifest.Latest(), pin.Reader, min(lease, maxLease), parts.Monitor.Logger)
	if err != nil {
		return err
	}
	defer pins.Drop(ctx)
	var ids []layout.TableID
	for _, t := range tables {
		ids = append(ids, t.ID)
	}
	losses := make([]Loss, len(tables))
	for done := false; !done; {
		err := retry(ctx, parts, func(state *manifest.State) error {
			places, listed := placesOf(state, ids...), state.Listed()
			for i, t := range tables {
				if !listed[t.ID] && !t.GivenUp {
					t.GivenUp, t.Loss, t.Holders = true, losses[i], holders(parts.Conn, state, &t.TableMeta)
				}
			}
			if done = len(places) == 0; done {
				return nil
			}
			loss, err := places[0].replace(ctx, parts, pins.ID())
			if err == nil {
				losses[slices.Index(ids, places[0].damaged[0].ID)].add(loss)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// replace rewrites the table at p under a compactor's role, and commits the result.
//
// That is right as long as the run still has the table for the same keys: compaction
// may take rows out of the older runs meanwhile, but can put no new key beneath it.
func (p place) replace(ctx context.Context, parts *engine.Parts, holder layout.ID) (Loss, error) {
	remains, err := salvage(ctx, parts.Conn, p.table)
	if err != nil {
		return Loss{}, err
	}
	epoch, leave, err := join(ctx, parts.Conn, holder)
	defer leave()
	if err != nil {
		return Loss{}, err
	}
	out := build.New(ctx, build.Options{
		Output: parts.Output(), Hooks: parts.Hooks.Current().Set, Namer: build.NewNamer(p.state.ID, epoch), Settings: p.state.Settings, Expect: p.table.Size, Uploads: 2,
	})
	defer out.Release()
	loss, err := p.rewrite(ctx, parts, remains, out)
	if err != nil {
		return Loss{}, err
	}
	tables, err := out.Finish()
	if err != nil {
		return Loss{}, err
	}
	out.Measure(ctx, p.state.Runs[p.run+1:])
	for i := range tables {
		tables[i].Date(p.table.Decay.Since)
	}
	_, err = parts.Manifest.Commit(ctx, epoch, func(state *manifest.State) error {
		if state.Locked() {
			return store.Locked(state)
		}
		index, listed := state.Listing(p.state.Runs[p.run].ID, p.table)
		if !listed || state.Settings.KeyID != p.state.Settings.KeyID {
			return errMoved
		}
		for _, t := range p.damaged {
			state.GiveUp(t.ID)
		}
		return state.Replace(state.Role(epoch), index, p.table, tables)
	})
	if !errors.Is(err, kv.ErrFenced) {
		return loss, err
	}
	// Somebody took the role for dead, perhaps after a commit whose reply was lost.
	if _, listed := parts.Manifest.Latest().Listing(p.state.Runs[p.run].ID, p.table); listed {
		return Loss{}, errMoved
	}
	return loss, nil
}

// join takes a compactor's role for the holder of a pin, and keeps it until leave is
// called. The caller calls that even after an error.
func join(ctx context.Context, conn *store.Conn, holder layout.ID) (epoch layout.Epoch, leave func(), err error) {
	held := func(r manifest.Role) bool { return r.Pin == holder }
	beating, stop := context.WithCancel(ctx)
	var heart sync.WaitGroup
	leave = func() {
		stop()
		heart.Wait()
		ctx, cancel := kv.Cleanup(ctx)
		defer cancel()
		_, err := conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
			if !slices.ContainsFunc(state.Compactors, held) {
				return manifest.ErrUnchanged
			}
			state.Compactors = slices.DeleteFunc(state.Compactors, held)
			return nil
		})
		if err != nil {
			conn.Monitor.Report("give up the compactor's role", err)
		}
	}
	// The role is always a new one, so that no table's name is used twice.
	_, err = conn.Manifest.Commit(ctx, 0, func(state *manifest.State) error {
		epoch = state.AddCompactor(holder, false)
		return store.CheckLive(state)
	})
	if err != nil {
		return 0, leave, err
	}
	heart.Go(func() {
		for kv.Sleep(beating, heartbeat, nil) == nil {
			_, _ = conn.Manifest.Commit(beating, epoch, func(*manifest.State) error { return nil }) // the last commit meets any failure that lasts
		}
	})
	return epoch, leave, nil
}
