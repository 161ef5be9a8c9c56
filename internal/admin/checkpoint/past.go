package checkpoint

import (
	"context"
	"sync"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/replica"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// freezePast is like freeze for a moment of history.
func freezePast(ctx context.Context, conn *store.Conn, at replica.Moment, entry manifest.Checkpoint, prepare func(*manifest.State) error) (*manifest.State, error) {
	state, err := conn.LoadUnlocked(ctx)
	if err != nil {
		return nil, err
	}
	past, err := replica.Rewind(ctx, conn, state, at)
	if err != nil {
		return nil, err
	}
	entry.Version, entry.Through, entry.Flushed = past.Versions[0], past.Version, past.Flushed
	entry.Created, entry.Expires = Now(conn), expiry(conn, Provisional)
	_, err = commit(ctx, conn, func(state *manifest.State) error {
		if state.Checkpoint(entry.ID) != nil {
			return manifest.ErrUnchanged
		} else if !state.Remembers(entry.Version) || state.Overdue(Now(conn)) && state.Outlasted(past.Time, Now(conn)) {
			return manifest.ErrForgotten
		} else if err := prepare(state); err != nil {
			return err
		}
		state.Checkpoints = append(state.Checkpoints, entry)
		return nil
	})
	past.Version, past.Checkpoints = entry.Version, []manifest.Checkpoint{entry}
	return past.State, err
}

// Borrow makes a checkpoint of a moment for the length of one task, and returns its name.
// If the process dies before it calls release, the checkpoint expires.
func Borrow(ctx context.Context, conn *store.Conn, at replica.Moment) (name string, release func(), err error) {
	c, err := CreateAt(ctx, conn, at, "moment "+layout.NewID().String(), Provisional)
	if err != nil {
		return "", nil, err
	}
	stop := Renew(ctx, conn, c)
	return c.Name, func() {
		stop()
		Drop(ctx, conn, c.ID)
	}, nil
}

// Renew keeps a provisional checkpoint from expiring until stop is called.
func Renew(ctx context.Context, conn *store.Conn, c manifest.Checkpoint) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var renewal sync.WaitGroup
	renewal.Go(func() {
		for kv.Sleep(ctx, Provisional/4, nil) == nil {
			if _, err := Extend(ctx, conn, c, Provisional); err != nil && ctx.Err() == nil {
				conn.Monitor.Report("renew a temporary checkpoint", err)
			}
		}
	})
	return func() {
		cancel()
		renewal.Wait()
	}
}
