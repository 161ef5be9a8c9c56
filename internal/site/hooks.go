package site

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/builtin"
	"github.com/slatekv/slatekv/internal/frame"
	"github.com/slatekv/slatekv/internal/hook"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// Hooks are the code that stands behind the names in a database's settings.
// Each is nil if there is no such name, or if this process lacks the code.
type Hooks struct {
	hook.Set

	loaded layout.ID        // the hash of the operator's code, if it came from the store
	stored kv.MergeOperator // that operator, unguarded
	absent kv.MergeOperator // stands in for an Operator that the settings name
}

// ForReads returns the operator or, if this process lacks it, one whose error names it.
func (h *Hooks) ForReads() kv.MergeOperator {
	if h.Operator == nil {
		return h.absent
	}
	return h.Operator
}

type absentOperator string

func (a absentOperator) Name() string { return string(a) }

func (a absentOperator) Merge(_, _ []byte, _ [][]byte) ([]byte, error) {
	return nil, errors.New(lacking("merge operator", string(a)))
}

// Hooks returns what the last call of Equip found.
func (s *Site) Hooks() *Hooks { return s.hooks.Load() }

// Equip attaches state and makes ready to read its rows. It refuses a missing
// encryption key, and any merge operator but the database's own.
func (s *Site) Equip(ctx context.Context, state *manifest.State) (err error) {
	want := state.Settings
	if state.Locked() {
		return Locked(state)
	}
	if err := s.Attach(ctx, state); err != nil {
		return err
	}
	h := Hooks{Set: hook.Set{Operator: s.Operator, Prefixes: builtin.Extractor(want.Prefixes)}}
	if want.Operator != "" {
		h.absent = absentOperator(want.Operator)
	}
	if s.Filter != nil && s.Filter.Name() == want.Filter {
		h.Filter = s.Filter
	}
	if s.Prefixes != nil && s.Prefixes.Name() == want.Prefixes {
		h.Prefixes = s.Prefixes
	}
	switch old := s.Hooks(); {
	case s.Operator != nil:
		if want.Operator != "" && s.Operator.Name() != want.Operator {
			return OtherOperator(want.Operator, s.Operator.Name())
		}
	case want.OperatorHash == layout.ID{} || builtin.LoadStored == nil:
		h.Operator = builtin.Operator(want.Operator)
	case want.OperatorHash == old.loaded:
		h.Operator, h.stored, h.loaded = old.stored, old.stored, old.loaded
	default:
		if h.Operator, err = s.loadOperator(ctx, state); err != nil {
			return err
		}
		h.stored, h.loaded = h.Operator, want.OperatorHash
	}
	h.Set = h.Guarded()
	s.hooks.Store(&h)
	return nil
}

// Locked is the error for needing the keys of a state that is locked.
func Locked(state *manifest.State) error {
	return fmt.Errorf("%w: the database is encrypted with key %q, which was not supplied", kv.ErrInvalid, state.Settings.KeyID)
}

// OtherOperator is the error for supplying the wrong merge operator.
func OtherOperator(stored, supplied string) error {
	return fmt.Errorf("%w: the database's merge operator is %q, not %q", kv.ErrInvalid, stored, supplied)
}

// Lacking names a hook that the settings call for and h does not have.
func (h *Hooks) Lacking(want manifest.Settings) error {
	if want.Operator != "" && h.Operator == nil {
		return fmt.Errorf("%w: %s", kv.ErrInvalid, lacking("merge operator", want.Operator))
	}
	return h.LackingForTables(want)
}

// LackingForTables is like Lacking for the hooks that only shape new tables.
func (h *Hooks) LackingForTables(want manifest.Settings) error {
	switch {
	case want.Filter != "" && h.Filter == nil:
		return fmt.Errorf("%w: %s", kv.ErrInvalid, lacking("compaction filter", want.Filter))
	case want.Prefixes != "" && h.Prefixes == nil:
		return fmt.Errorf("%w: %s", kv.ErrInvalid, lacking("prefix extractor", want.Prefixes))
	}
	return nil
}

func lacking(what, name string) string {
	return fmt.Sprintf("the database uses the %s %q, which this program lacks", what, name)
}

func hashOf(module []byte) layout.ID {
	sum := sha256.Sum256(module)
	return layout.ID(sum[:len(layout.ID{})])
}

// StoreModule stores an operator's code with database id, and returns its hash.
func (s *Site) StoreModule(ctx context.Context, id layout.ID, module []byte) (layout.ID, error) {
	hash := hashOf(module)
	if state := s.Manifest.Latest(); state != nil && state.Status == manifest.Live && state.Settings.OperatorHash == hash {
		return hash, nil
	}
	_, err := s.Store.Put(ctx, id.Operator(hash), frame.Wrap(frame.Operator, module), objstore.Condition{})
	return hash, err
}

// Module returns the stored code of the operator that state names.
func (s *Site) Module(ctx context.Context, state *manifest.State) ([]byte, error) {
	name := state.ID.Operator(state.Settings.OperatorHash)
	object, err := s.Store.Get(ctx, name, "")
	if errors.Is(err, objstore.ErrNotExist) {
		return nil, kv.Corrupt(name, errors.New("it is missing"))
	} else if err != nil {
		return nil, err
	}
	module, err := frame.Open(name, frame.Operator, object.Data)
	if err == nil && hashOf(module) != state.Settings.OperatorHash {
		return nil, kv.Corrupt(name, errors.New("it holds another operator's code"))
	}
	return module, err
}

func (s *Site) loadOperator(ctx context.Context, state *manifest.State) (kv.MergeOperator, error) {
	module, err := s.Module(ctx, state)
	if err != nil {
		return nil, err
	}
	op, err := builtin.LoadStored(ctx, state.Settings.Operator, module)
	if err != nil {
		return nil, fmt.Errorf("load the merge operator %q: %w", state.Settings.Operator, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closers = append(s.closers, op.Close)
	return op, nil
}
