package inspect

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// CheckCurrentKey refuses a full compaction that would not write with the current key
// of conn's keyring. Only a writer changes the database's key, since it must have it.
func CheckCurrentKey(conn *store.Conn, state *manifest.State) error {
	if conn.Keyring == nil || conn.Keyring.Current == state.Settings.KeyID {
		return nil
	}
	return fmt.Errorf("%w: the current key here is %q, but the database writes %s; open its writer with the new key first, or compact with the writer's keys",
		kv.ErrInvalid, conn.Keyring.Current, under(state.Settings.KeyID))
}

// CheckRotated returns an error if, after a full compaction, the database still has
// rows that its current key does not protect.
func CheckRotated(ctx context.Context, conn *store.Conn) error {
	state, err := conn.Load(ctx)
	if err != nil || state.Settings.KeyID == "" {
		return err
	}
	present := state.Clone()
	present.Checkpoints, present.Segments, present.Bases, present.History = nil, nil, nil, manifest.History{}
	uses, err := KeyUses(ctx, conn, present)
	for _, use := range uses {
		if !use.Current {
			return fmt.Errorf("%w: some rows are still stored %s, since they were not yet in tables or the key changed meanwhile; let a writer flush, and compact again",
				kv.ErrConflict, under(use.ID))
		}
	}
	return err
}

func under(id crypt.KeyID) string {
	if id == "" {
		return "in clear"
	}
	return fmt.Sprintf("under key %q", id)
}
