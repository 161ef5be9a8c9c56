package hook

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/slatekv/slatekv/internal/base/kv"
)

// Int64Add sums eight-byte big-endian integers, wrapping on overflow.
type Int64Add struct{}

// Name implements kv.MergeOperator.
func (Int64Add) Name() string { return "slatekv.int64-add" }

// CheckOperand implements kv.OperandChecker.
func (Int64Add) CheckOperand(operand []byte) error {
	if len(operand) != 8 {
		return fmt.Errorf("an int64 has 8 bytes, not %d", len(operand))
	}
	return nil
}

// Merge implements kv.MergeOperator.
func (a Int64Add) Merge(dst, _ []byte, parts [][]byte) ([]byte, error) {
	var sum uint64
	for _, part := range parts {
		if err := a.CheckOperand(part); err != nil {
			return nil, err
		}
		sum += binary.BigEndian.Uint64(part)
	}
	return binary.BigEndian.AppendUint64(dst, sum), nil
}

// Append concatenates.
type Append struct{}

// Name implements kv.MergeOperator.
func (Append) Name() string { return "slatekv.append" }

// Merge implements kv.MergeOperator.
func (Append) Merge(dst, _ []byte, parts [][]byte) ([]byte, error) {
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return dst, nil
}

// builtIn reports whether a hook is one of this package's, which never panic or dawdle.
func builtIn(hook interface{ Name() string }) bool {
	switch hook.(type) {
	case Int64Add, Append, FixedPrefix, DelimitedPrefix:
		return true
	}
	return false
}

// Operator returns the built-in operator with this name, or nil.
func Operator(name string) kv.MergeOperator {
	for _, op := range []kv.MergeOperator{Int64Add{}, Append{}} {
		if op.Name() == name {
			return op
		}
	}
	return nil
}

// A LoadedOperator is an operator made from stored code, which its loader closes.
type LoadedOperator interface {
	kv.MergeOperator
	Close() error
}

// LoadStored makes an operator from the code stored with a database. It is nil
// unless package wasm is linked in, whose init sets it.
var LoadStored func(ctx context.Context, name string, module []byte) (LoadedOperator, error)

const (
	fixedName     = "slatekv.fixed-"
	delimitedName = "slatekv.delimited-"
)

// FixedPrefix takes that many leading bytes as a key's prefix.
type FixedPrefix int

// Name implements kv.PrefixExtractor.
func (n FixedPrefix) Name() string { return fixedName + strconv.Itoa(int(n)) }

// Prefix implements kv.PrefixExtractor.
func (n FixedPrefix) Prefix(key []byte) int {
	if n < 0 || len(key) < int(n) {
		return 0
	}
	return int(n)
}

// DelimitedPrefix takes a key up to and including the first such byte.
type DelimitedPrefix byte

// Name implements kv.PrefixExtractor.
func (d DelimitedPrefix) Name() string { return delimitedName + strconv.Itoa(int(d)) }

// Prefix implements kv.PrefixExtractor.
func (d DelimitedPrefix) Prefix(key []byte) int { return bytes.IndexByte(key, byte(d)) + 1 }

// Extractor returns the built-in extractor with this name, or nil.
func Extractor(name string) kv.PrefixExtractor {
	n, _ := strconv.Atoi(name[strings.LastIndexByte(name, '-')+1:])
	for _, e := range []kv.PrefixExtractor{FixedPrefix(n), DelimitedPrefix(n)} {
		if e.Name() == name {
			return e
		}
	}
	return nil
}
