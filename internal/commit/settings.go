package commit

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/manifest"
)

// Wanted is the settings that a new writer brings. Most replace the stored ones.
// The operator, the key, the retention and the WAL's store stay unless it names
// others, because forgetting one would lose data.
type Wanted struct{ manifest.Settings }

// Prepare adds the names of the site's hooks, and stores what the settings refer to.
func (w *Wanted) Prepare(ctx context.Context, s *site.Site) (err error) {
	state := s.Manifest.Latest()
	if s.Filter != nil {
		w.Filter = s.Filter.Name()
	}
	if s.Prefixes != nil {
		w.Prefixes = s.Prefixes.Name()
	}
	if s.Keyring != nil {
		w.KeyID = s.Keyring.Current
	}
	if s.Operator != nil {
		w.Operator = s.Operator.Name()
	}
	if stored, ok := s.Operator.(kv.StoredOperator); ok {
		if w.OperatorHash, err = s.StoreModule(ctx, state.ID, stored.Module()); err != nil {
			return err
		}
	}
	if w.WALStore == "" {
		return nil
	}
	store, err := s.OpenStore(ctx, w.WALStore)
	if err != nil {
		return fmt.Errorf("the WAL's store: %w", err)
	}
	if w.WALStore = store.Traits().URL; w.WALStore == state.Settings.WALStore {
		return nil
	}
	if err := w.Amend(state.Clone()); err != nil {
		return err
	}
	return site.ClaimWALStore(ctx, store, state.ID)
}

// Amend puts the settings into state, or refuses.
func (w *Wanted) Amend(state *manifest.State) error {
	have := &state.Settings
	if state.Locked() {
		return site.Locked(state)
	}
	if w.Operator != "" {
		if have.Operator != "" && have.Operator != w.Operator {
			return site.OtherOperator(have.Operator, w.Operator)
		}
		have.Operator, have.OperatorHash = w.Operator, w.OperatorHash
	}
	if w.WALStore != "" && w.WALStore != have.WALStore {
		if len(state.Streams) > 0 || state.Replay.Epoch != 0 {
			return fmt.Errorf("%w options: WALStore differs from where this database keeps its WAL; to move the WAL, clone the database", kv.ErrInvalid)
		}
		have.WALStore = w.WALStore
	}
	if w.Retention != 0 {
		have.Retention = max(w.Retention, 0)
	}
	if w.KeyID != "" {
		have.KeyID = w.KeyID
	}
	have.Filter, have.Prefixes = w.Filter, w.Prefixes
	have.Uncompressed, have.BlockSize, have.TableSize = w.Uncompressed, w.BlockSize, w.TableSize
	state.Origin.Backup = false // it has a life of its own now, which a later backup must not erase
	return nil
}
