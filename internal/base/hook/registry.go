package hook

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Names are how a database's settings refer to its hooks. Any may be empty.
type Names struct {
	Operator, Filter, Prefixes string
	// OperatorCode is the hash of the operator's code, if that is stored with the database.
	OperatorCode [16]byte
}

// Loaded is the guarded hooks that stand behind some names. Each is nil if there is no
// such name, or if this process lacks the code.
type Loaded struct {
	Set
	// ForReads is the operator or, if this process lacks it, one whose error names it.
	ForReads kv.MergeOperator

	code   [16]byte
	stored kv.MergeOperator // made from that code, and unguarded
}

// A Registry finds the hooks that a database names: among those that the program has
// supplied, the built-in ones, and stored code. It is safe for concurrent use.
type Registry struct {
	Supplied   Set
	Supervisor Supervisor

	current atomic.Pointer[Loaded]
	onClose func(closer func() error)
}

// NewRegistry returns a registry that passes failures to report, and hands to onClose
// the closing of each operator that it makes from stored code.
func NewRegistry(supplied Set, report func(what string, err error), onClose func(closer func() error)) *Registry {
	r := &Registry{Supplied: supplied, Supervisor: Supervisor{Report: report}, onClose: onClose}
	first := Set{Operator: supplied.Operator, Prefixes: supplied.Prefixes}.Guarded()
	r.current.Store(&Loaded{Set: first, ForReads: first.Operator})
	return r
}

// Current returns what the last call of Load found.
func (r *Registry) Current() *Loaded { return r.current.Load() }

// Load finds the named hooks. It refuses any merge operator but the database's own, and
// calls fetch if it needs the stored code.
func (r *Registry) Load(ctx context.Context, want Names, fetch func() ([]byte, error)) error {
	have, h := r.Supplied, Loaded{Set: Set{Prefixes: Extractor(want.Prefixes)}}
	if have.Filter != nil && have.Filter.Name() == want.Filter {
		h.Filter = have.Filter
	}
	if have.Prefixes != nil && have.Prefixes.Name() == want.Prefixes {
		h.Prefixes = have.Prefixes
	}
	switch old := r.Current(); {
	case have.Operator != nil:
		if want.Operator != "" && have.Operator.Name() != want.Operator {
			return OtherOperator(want.Operator, have.Operator.Name())
		}
		h.Operator = have.Operator
	case want.OperatorCode == [16]byte{} || LoadStored == nil:
		h.Operator = Operator(want.Operator)
	case want.OperatorCode == old.code:
		h.Operator, h.stored, h.code = old.stored, old.stored, old.code
	default:
		module, err := fetch()
		if err != nil {
			return err
		}
		op, err := LoadStored(ctx, want.Operator, module)
		if err != nil {
			return fmt.Errorf("load the merge operator %q: %w", want.Operator, err)
		}
		r.onClose(op.Close)
		h.Operator, h.stored, h.code = op, op, want.OperatorCode
	}
	h.Set = h.Guarded()
	h.ForReads = h.Operator
	if h.Operator == nil && want.Operator != "" {
		h.ForReads = absentOperator(want.Operator)
	}
	r.current.Store(&h)
	return nil
}

type absentOperator string

func (a absentOperator) Name() string { return string(a) }

func (a absentOperator) Merge(_, _ []byte, _ [][]byte) ([]byte, error) {
	return nil, errors.New(lacking("merge operator", string(a)))
}

// OtherOperator is the error for supplying the wrong merge operator.
func OtherOperator(stored, supplied string) error {
	return fmt.Errorf("%w: the database's merge operator is %q, not %q", kv.ErrInvalid, stored, supplied)
}

// Lacking names a hook that is wanted and that s does not have.
func (s Set) Lacking(want Names) error {
	if want.Operator != "" && s.Operator == nil {
		return fmt.Errorf("%w: %s", kv.ErrInvalid, lacking("merge operator", want.Operator))
	}
	return s.LackingForTables(want)
}

// LackingForTables is like Lacking for the hooks that only shape new tables.
func (s Set) LackingForTables(want Names) error {
	switch {
	case want.Filter != "" && s.Filter == nil:
		return fmt.Errorf("%w: %s", kv.ErrInvalid, lacking("compaction filter", want.Filter))
	case want.Prefixes != "" && s.Prefixes == nil:
		return fmt.Errorf("%w: %s", kv.ErrInvalid, lacking("prefix extractor", want.Prefixes))
	}
	return nil
}

func lacking(what, name string) string {
	return fmt.Sprintf("the database uses the %s %q, which this program lacks", what, name)
}
