// Package hook keeps the code that a program supplies from harming the engine.
//
// A hook is a merge operator, a compaction filter or a prefix extractor. Any of them may
// panic, fail or never return. [Set.Guarded] turns a panic into an error for one key.
// [Supervise] lets a flush or a compaction go on without a hook that is too slow, which
// is always correct: operands stay as they are, and rows stay unfiltered. No hook runs
// under a lock.
package hook

import (
	"fmt"
	"path"
	"runtime"
	"strings"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A Set is the hooks of one database. Any may be nil.
type Set struct {
	Operator kv.MergeOperator
	Filter   kv.CompactionFilter
	Prefixes kv.PrefixExtractor
}

// Guarded returns s with every hook that is not built in made safe to call.
func (s Set) Guarded() Set {
	if s.Operator != nil && !builtIn(s.Operator) {
		checker, _ := s.Operator.(kv.OperandChecker)
		s.Operator = operator{inner: s.Operator, checker: checker}
	}
	if s.Filter != nil {
		s.Filter = filter{inner: s.Filter}
	}
	if s.Prefixes != nil && !builtIn(s.Prefixes) {
		s.Prefixes = extractor{inner: s.Prefixes}
	}
	return s
}

// BuiltIn reports whether the operator and the extractor, if there are any, run none of
// the program's code.
func (s Set) BuiltIn() bool {
	return (s.Operator == nil || builtIn(s.Operator)) && (s.Prefixes == nil || builtIn(s.Prefixes))
}

// Catch is deferred to turn a panic into an error, which says where it began.
func Catch(err *error) {
	cause := recover()
	if cause == nil {
		return
	}
	var callers [8]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	frame, more := frames.Next()
	for more && strings.HasPrefix(frame.Function, "runtime.") {
		frame, more = frames.Next()
	}
	*err = fmt.Errorf("panic in %s (%s:%d): %v", frame.Function, path.Base(frame.File), frame.Line, cause)
}

func tooLarge(size int) error {
	return fmt.Errorf("it made a value of %d bytes, which is past the limit of %d", size, kv.MaxValue)
}

type operator struct {
	inner   kv.MergeOperator
	checker kv.OperandChecker // nil if inner is none
	watch   *watch            // nil outside Supervise
}

func (o operator) Name() string { return o.inner.Name() }

func (o operator) Merge(dst, key []byte, parts [][]byte) (merged []byte, err error) {
	defer o.watch.leave(o.watch.enter(operatorKind), key, &err)
	defer Catch(&err)
	merged, err = o.inner.Merge(dst, key, parts)
	if size := len(merged) - len(dst); err == nil && size > kv.MaxValue && size > total(parts) {
		return nil, tooLarge(size)
	}
	return merged, err
}

func total(parts [][]byte) (size int) {
	for _, part := range parts {
		size += len(part)
	}
	return size
}

func (o operator) CheckOperand(operand []byte) (err error) {
	if o.checker == nil {
		return nil
	}
	defer Catch(&err)
	return o.checker.CheckOperand(operand)
}

type filter struct {
	inner kv.CompactionFilter
	watch *watch
}

func (f filter) Name() string { return f.inner.Name() }

func (f filter) Filter(key, value []byte) (replacement []byte, keep bool, err error) {
	defer f.watch.leave(f.watch.enter(filterKind), key, &err)
	defer Catch(&err)
	replacement, keep, err = f.inner.Filter(key, value)
	if err == nil && keep && len(replacement) > max(kv.MaxValue, len(value)) {
		return nil, false, tooLarge(len(replacement))
	}
	return replacement, keep, err
}

type extractor struct {
	inner kv.PrefixExtractor
	watch *watch
}

func (x extractor) Name() string { return x.inner.Name() }

// Prefix returns kv.PrefixUnknown if the extractor fails.
func (x extractor) Prefix(key []byte) int {
	n, err := x.prefix(key)
	if err != nil {
		return kv.PrefixUnknown
	}
	return max(n, 0)
}

func (x extractor) prefix(key []byte) (n int, err error) {
	defer x.watch.leave(x.watch.enter(extractorKind), key, &err)
	defer Catch(&err)
	return x.inner.Prefix(key), nil
}
