package write

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// NewSettings is the settings that a new writer brings. One that it leaves zero stays as it
// is stored, so a tool that knows nothing of the program's choices changes none. Only
// the size of tables always follows the writer, whose memory must hold them.
type NewSettings struct {
	manifest.Settings
	// Reset first forgets the filter, the extractor and the form of blocks.
	Reset bool

	defaultRetention time.Duration
}

// Prepare adds the names of the hooks, and stores what the settings refer to.
func (w *NewSettings) Prepare(ctx context.Context, conn *store.Conn, hooks hook.Set) (err error) {
	state := conn.Manifest.Latest()
	if !strings.HasPrefix(conn.URL(), "mem://") { // whose history would fill the process's own memory
		w.defaultRetention = manifest.DefaultRetention
	}
	if hooks.Filter != nil {
		w.Filter = hooks.Filter.Name()
	}
	if hooks.Prefixes != nil {
		w.Prefixes = hooks.Prefixes.Name()
	}
	if conn.Keyring != nil {
		w.KeyID = conn.Keyring.Current
	}
	if hooks.Operator != nil {
		w.Operator = hooks.Operator.Name()
	}
	if stored, ok := hooks.Operator.(kv.StoredOperator); ok {
		if w.OperatorHash, err = conn.StoreModule(ctx, state.ID, stored.Module()); err != nil {
			return err
		}
	}
	if w.WALStore == "" {
		return nil
	}
	log, err := conn.OpenStore(ctx, w.WALStore)
	if err != nil {
		return fmt.Errorf("the WAL's store: %w", err)
	}
	w.WALStore = log.Traits().URL
	if w.WALStore == state.Settings.WALStore {
		return nil
	}
	if err := w.Amend(state.Clone()); err != nil {
		return err
	}
	return store.ClaimWALStore(ctx, log, state.ID)
}

// Amend puts the settings into state, or refuses.
func (w *NewSettings) Amend(state *manifest.State) error {
	have := &state.Settings
	if state.Locked() {
		return store.Locked(state)
	}
	if w.Operator != "" {
		if have.Operator != "" && have.Operator != w.Operator {
			return hook.OtherOperator(have.Operator, w.Operator)
		}
		have.Operator, have.OperatorHash = w.Operator, w.OperatorHash
	}
	if w.WALStore != "" && w.WALStore != have.WALStore {
		if len(state.Streams) > 0 || state.Replay.Epoch != 0 {
			return fmt.Errorf("%w options: WALStore differs from where this database keeps its WAL; to move the WAL, clone the database", kv.ErrInvalid)
		}
		have.WALStore = w.WALStore
	}
	have.Retention = cmp.Or(w.Retention, have.Retention, w.defaultRetention)
	if w.DefaultTTL != 0 {
		have.DefaultTTL = max(w.DefaultTTL, 0)
	}
	have.EraseWithin = cmp.Or(w.EraseWithin, have.EraseWithin)
	if w.Reset {
		have.Filter, have.Prefixes, have.Uncompressed, have.BlockSize = "", "", false, 0
	}
	have.KeyID, have.Filter, have.Prefixes = cmp.Or(w.KeyID, have.KeyID), cmp.Or(w.Filter, have.Filter), cmp.Or(w.Prefixes, have.Prefixes)
	have.Uncompressed, have.BlockSize, have.TableSize = w.Uncompressed || have.Uncompressed, cmp.Or(w.BlockSize, have.BlockSize), w.TableSize
	if !state.Origin.Backup {
		return nil
	}
	state.Origin.Backup = false // it has a life of its own now, which a later backup must not erase
	return state.Diverge()
}
