// Package fold combines the entries that several layers hold for one key.
//
// Operands have expiries of their own, so only neighbours that expire together
// may be merged for good. What cannot be merged is stored as a kv.Chain: steps,
// newest first, each a kind, an expiry and bytes. A [Window] keeps reads of many such
// steps cheap.
package fold

import (
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// A step is a value, a tombstone or one operand.
type step struct {
	kind    kv.Kind
	expires kv.Time
	value   []byte
}

// A Stack gathers one key's entries, newest first, until it reaches a base: a
// value or a tombstone. What it returns is valid until the next Reset.
type Stack struct {
	steps []step
	buf   []byte // only appended to, so steps may point into earlier arrays
	parts [][]byte
	entry kv.Entry
	err   error

	expiring  bool // some step may have an expiry
	momentary bool // some steps are right only at the time of a Reading
}

// Reset empties the stack.
func (s *Stack) Reset() {
	if cap(s.buf) > 1<<19 {
		*s = Stack{}
	}
	s.steps, s.buf, s.err, s.expiring, s.momentary = s.steps[:0], s.buf[:0], nil, false, false
}

// Empty reports whether nothing has been pushed.
func (s *Stack) Empty() bool { return len(s.steps) == 0 && s.err == nil && !s.momentary }

// Complete reports whether older entries no longer matter.
func (s *Stack) Complete() bool {
	return s.err != nil || len(s.steps) > 0 && s.steps[len(s.steps)-1].kind != kv.Operand
}

// adopt gives the row the number and time of e, if that is its newest entry.
func (s *Stack) adopt(e *kv.Entry) {
	if len(s.steps) == 0 && !s.momentary {
		s.entry.Seq, s.entry.Written = e.Seq, e.Written
	}
}

// Push copies e in beneath what the stack holds.
func (s *Stack) Push(e *kv.Entry) {
	s.adopt(e)
	s.expiring = s.expiring || e.Expires != 0 || e.Kind == kv.Chain
	s.reserve(len(e.Value))
	start := len(s.buf)
	s.buf = append(s.buf, e.Value...)
	value := s.buf[start:len(s.buf):len(s.buf)]
	if e.Kind != kv.Chain {
		s.steps = append(s.steps, step{}) // filled in place, which is measurably faster than a copy
		last := &s.steps[len(s.steps)-1]
		last.kind, last.expires, last.value = e.Kind, e.Expires, value
		return
	}
	s.pushSteps(value)
}

// Floor records that nothing lies beneath.
func (s *Stack) Floor() {
	if !s.Complete() {
		s.steps = append(s.steps, step{kind: kv.Tombstone})
	}
}

// Uniform reports whether all steps expire together, so that the row is the same
// at all times until it goes.
func (s *Stack) Uniform() bool {
	for _, each := range s.steps {
		if each.kind != kv.Tombstone && each.expires != s.steps[0].expires {
			return false
		}
	}
	return !s.momentary
}

// expire drops the operands that have expired, and buries an expired value.
func (s *Stack) expire(now kv.Time) {
	if !s.expiring {
		return
	}
	live := s.steps[:0]
	for _, each := range s.steps {
		if !each.expires.Passed(now) {
			live = append(live, each)
		} else if each.kind != kv.Operand {
			live = append(live, step{kind: kv.Tombstone})
		}
	}
	s.steps = live
}

// reserve makes room in buf for size more bytes. It copies nothing, since the steps go on
// pointing into the old array.
func (s *Stack) reserve(size int) {
	if cap(s.buf)-len(s.buf) < size {
		s.buf = make([]byte, 0, size+min(size+2*len(s.buf), 1<<19))
	}
}

func (s *Stack) merge(key []byte, steps []step, op kv.MergeOperator) ([]byte, error) {
	if op == nil {
		return nil, errors.New("this program lacks the database's merge operator; see Options.MergeOperator")
	}
	s.parts = s.parts[:0]
	size := 0
	for i := len(steps) - 1; i >= 0; i-- {
		s.parts = append(s.parts, steps[i].value)
		size += len(steps[i].value)
	}
	s.reserve(size)
	room := s.buf[len(s.buf):]
	merged, err := op.Merge(room, key, s.parts)
	if err != nil {
		return nil, err
	}
	s.buf = s.buf[:len(s.buf)+min(len(merged), cap(room))]
	return merged[:len(merged):len(merged)], nil
}

// Resolve returns the row that a read sees at now, or nil if there is none. Its
// expiry is that of its longest-lived part.
func (s *Stack) Resolve(key []byte, op kv.MergeOperator, now kv.Time) (*kv.Entry, error) {
	s.expire(now)
	steps := s.steps
	if n := len(steps); n > 0 && steps[n-1].kind == kv.Tombstone {
		steps = steps[:n-1]
	}
	if len(steps) == 0 || s.err != nil {
		return nil, s.err
	}
	row := step{kv.Value, lastExpiry(steps), steps[0].value}
	if steps[0].kind == kv.Operand {
		var err error
		if row.value, err = s.merge(key, steps, op); err != nil {
			return nil, kv.ForKey(key, fmt.Errorf("%w: cannot merge the operands of a row, which a put or a delete would mend: %w", kv.ErrInvalid, err))
		}
	}
	return s.emit(key, row), nil
}

// Compact returns one entry that reads as the stack does at now and at every
// later time, or nil if that is no entry at all. Operands that op cannot merge,
// or all of them if op is nil, are kept as they are.
func (s *Stack) Compact(key []byte, op kv.MergeOperator, now kv.Time) (*kv.Entry, error) {
	if s.err != nil {
		return nil, s.err
	}
	s.expire(now)
	out := s.steps[:0]
	for rest := s.steps; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].kind != kv.Tombstone && rest[n].expires == rest[0].expires {
			n++
		}
		group := rest[:n]
		rest = rest[n:]
		onNothing := len(rest) > 0 && rest[0].kind == kv.Tombstone
		if op == nil || n == 1 && !onNothing {
			out = append(out, group...)
		} else if merged, err := s.merge(key, group, op); err != nil {
			out = append(out, group...)
		} else if onNothing {
			out, rest = append(out, step{kv.Value, group[0].expires, merged}), nil
		} else {
			out = append(out, step{group[n-1].kind, group[0].expires, merged})
		}
	}
	switch s.steps = out; len(out) {
	case 0:
		return nil, nil
	case 1:
		return s.emit(key, out[0]), nil
	}
	return s.emit(key, s.chain()), nil
}

// Shrink merges what the stack holds so far, to save memory, and returns the bytes left.
func (s *Stack) Shrink(key []byte, op kv.MergeOperator) int {
	e, err := s.Compact(key, op, 0)
	if e == nil || err != nil {
		return 0
	}
	whole := *e
	s.steps, s.buf = s.steps[:0], nil // whole points into the old buffer
	s.Push(&whole)
	return len(whole.Value)
}

func (s *Stack) emit(key []byte, from step) *kv.Entry {
	s.entry.Key, s.entry.Value, s.entry.Kind, s.entry.Expires = key, from.value, from.kind, from.expires
	return &s.entry
}
