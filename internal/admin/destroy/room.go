package destroy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// withRoom repeats mark, which refuses whatever it must before it writes, for as
// long as the store is full and deleting something may help.
//
// Garbage goes first. If that is not enough, objects that the database needs must go
// while it is still served, but only those whose loss every read would report.
func withRoom(ctx context.Context, conn *store.Conn, mark func() error) (err error) {
	damaged := false
	defer func() {
		if damaged && err != nil {
			err = fmt.Errorf("some of its data has been deleted to make room, so the database is damaged; mend the cause and destroy it again: %w", err)
		}
	}()
	err = mark()
	if errors.Is(err, objstore.ErrFull) && conn.Manifest.Latest().Status == manifest.Live {
		if err := collection.MakeRoom(ctx, conn, layout.ID{}); err != nil {
			conn.Monitor.Report("make room by collecting garbage", err)
		}
		err = mark()
	}
	for _, expendable := range []func(context.Context, *store.Conn) (*objstore.Client, []string, error){tables, durableSlots} {
		if !errors.Is(err, objstore.ErrFull) {
			break
		}
		store, names, listErr := expendable(ctx, conn)
		if listErr != nil {
			return listErr
		}
		for n := 1; errors.Is(err, objstore.ErrFull) && len(names) > 0; n *= 2 {
			n, damaged = min(n, len(names)), true
			if err := store.Delete(ctx, names[:n]); err != nil {
				return err
			}
			if _, err := conn.Manifest.Read(ctx); err != nil {
				return err
			}
			names, err = names[n:], mark()
		}
	}
	return err
}

// tables names the database's own tables, the largest first.
func tables(ctx context.Context, conn *store.Conn) (store *objstore.Client, names []string, err error) {
	sizes := map[string]int64{}
	for attrs, err := range conn.Store.ListAll(ctx, conn.Manifest.Latest().ID.Tables()) {
		if err != nil {
			return nil, nil, err
		}
		if object, ours := layout.Parse(attrs.Name); ours && object.Kind == layout.TableObject {
			names, sizes[attrs.Name] = append(names, attrs.Name), attrs.Size
		}
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(sizes[b], sizes[a]) })
	return conn.Store, names, nil
}

// durableSlots names the slots that the manifest, or a later slot, shows to be durable.
func durableSlots(ctx context.Context, conn *store.Conn) (store *objstore.Client, names []string, err error) {
	state := conn.Manifest.Latest()
	add := func(p layout.Position, end layout.Slot) {
		for ; p.Slot < end; p.Slot++ {
			names = append(names, state.ID.Slot(p))
		}
	}
	for _, segment := range state.Segments {
		add(layout.Position{Epoch: segment.Epoch, Slot: segment.From}, segment.To)
	}
	for _, stream := range state.Unflushed() {
		start := state.StreamStart(stream.Epoch)
		if stream.Open {
			if stream.End, err = durableEnd(ctx, conn, start); err != nil && !errors.Is(err, kv.ErrCorrupt) {
				return nil, nil, err
			}
		}
		add(start, stream.End)
	}
	return conn.WAL().Store, names, nil
}

// durableEnd returns how many slots of an open stream its last one calls durable.
func durableEnd(ctx context.Context, conn *store.Conn, start layout.Position) (layout.Slot, error) {
	end, err := conn.WAL().Survey(ctx, start)
	if err != nil || end.Slot == start.Slot {
		return 0, err
	}
	last, err := conn.WAL().Get(ctx, layout.Position{Epoch: start.Epoch, Slot: end.Slot - 1})
	if last == nil {
		return 0, err
	}
	return last.Durable, nil
}
