package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/admin/backup"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/objstore"
)

// restore puts back those of tables of which from has a sound copy. It needs no role:
// the bytes are the ones that the name always stood for, and if GC has just deleted
// the table, it will find this copy too.
func restore(ctx context.Context, conn, from *store.Conn, tables []*Damage) error {
	state, err := from.Find(ctx)
	if err != nil {
		return from.Name("read the backup", err)
	}
	// The listing also shows the copies that only the backup's own checkpoints keep.
	stored := map[layout.TableNumber][]layout.TableID{}
	for attrs, err := range from.Store.ListAll(ctx, state.ID.Tables()) {
		if err != nil {
			return from.Name("read the backup", err)
		}
		if object, ours := layout.Parse(attrs.Name); ours {
			stored[object.Table.Number] = append(stored[object.Table.Number], object.Table)
		}
	}
	for _, t := range tables {
		copies := slices.Clone(stored[backup.NumberOf(t.Tag)])
		for listed := range state.Objects() {
			if listed.Tag == t.Tag && listed.ID.Owner == state.ID && !slices.Contains(copies, listed.ID) {
				copies = append(copies, listed.ID)
			}
		}
		for _, id := range copies {
			err := t.restore(ctx, conn, from, id)
			if err == nil {
				break
			} else if !errors.Is(err, kv.ErrCorrupt) {
				return err
			}
			conn.Monitor.Report("use a copy in the backup", err)
		}
	}
	return nil
}

// restore stores the very bytes of a copy that it has verified.
func (t *Damage) restore(ctx context.Context, conn, from *store.Conn, id layout.TableID) error {
	reader := table.Open(table.Env{Store: from.Store, Keyring: conn.Keyring}, id.Name(), t.Info)
	defer reader.Close(false)
	data, err := reader.Verified(ctx)
	if err != nil {
		return from.Name("read the backup", err)
	}
	defer offheap.Free(data)
	owner := conn.StoreOf(t.ID.Owner)
	if owner == nil {
		return kv.Corrupt(t.ID.Name(), errors.New("its owner is no longer an ancestor"))
	}
	if _, err := owner.Put(ctx, t.ID.Name(), data, objstore.Condition{}); err != nil {
		return fmt.Errorf("put the table back: %w", err)
	}
	t.Restored = true
	return nil
}
