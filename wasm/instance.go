package wasm

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	// pairSize is the size of a part's address and size.
	pairSize  = 8
	minBuffer = 4 << 10
)

// checkExports refuses a module that lacks the interface, and reports whether it has check.
func checkExports(module wazero.CompiledModule) (checks bool, err error) {
	const i32, i64 = api.ValueTypeI32, api.ValueTypeI64
	if module.ExportedMemories()["memory"] == nil {
		return false, errors.New(`it must export its memory as "memory"`)
	}
	functions := module.ExportedFunctions()
	has := func(name string, result api.ValueType, params int) bool {
		f := functions[name]
		return f != nil && slices.Equal(f.ResultTypes(), []api.ValueType{result}) &&
			slices.Equal(f.ParamTypes(), slices.Repeat([]api.ValueType{i32}, params))
	}
	switch checks = functions["check"] != nil; {
	case !has("buffer", i32, 1):
		return false, errors.New("it must export buffer(i32) i32")
	case !has("merge", i64, 4):
		return false, errors.New("it must export merge(i32, i32, i32, i32) i64")
	case checks && !has("check", i32, 2):
		return false, errors.New("its check must be check(i32, i32) i32")
	}
	return checks, nil
}

// An instance runs one call at a time. A module that traps, overruns or breaks the
// interface is discarded, and the next call starts another.
type instance struct {
	op  *Operator
	ctx context.Context // leads refuel back to the instance

	mu      sync.Mutex
	running // zero if there is no module
	stack   [4]uint64
	watch   stopwatch
}

type running struct {
	module                     api.Module
	memory                     api.Memory
	bufferFn, mergeFn, checkFn api.Function
	buffer, capacity           uint32
}

type instanceKey struct{}

func newInstance(op *Operator) *instance {
	in := &instance{op: op}
	in.ctx = context.WithValue(context.Background(), instanceKey{}, in)
	return in
}

func (in *instance) start(ctx context.Context) error {
	if in.op.closed.Load() {
		return kv.ErrClosed
	}
	in.watch = stopwatch{}
	module, err := in.op.runtime.InstantiateModule(context.WithValue(ctx, instanceKey{}, in), in.op.compiled,
		wazero.NewModuleConfig().WithName("").WithStartFunctions("_initialize"))
	if err != nil {
		return in.fail(err)
	}
	in.running = running{
		module: module, memory: module.Memory(),
		bufferFn: module.ExportedFunction("buffer"), mergeFn: module.ExportedFunction("merge"), checkFn: module.ExportedFunction("check"),
	}
	return nil
}

func (in *instance) discard() {
	if in.module != nil {
		_ = in.module.Close(in.ctx) // it holds no file, so this cannot fail
	}
	in.running = running{}
}

// fail discards the module, and returns err without wazero's stack trace.
func (in *instance) fail(err error) error {
	in.discard()
	if h, ok := errors.AsType[halt](err); ok {
		return h.error
	}
	reason, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(reason)
}

func (in *instance) call(f api.Function, key []byte, args ...uint64) (uint64, error) {
	in.watch = stopwatch{key: key}
	copy(in.stack[:], args)
	err := f.CallWithStack(in.ctx, in.stack[:])
	in.watch.key = nil
	if err != nil {
		return 0, in.fail(err)
	}
	return in.stack[0], nil
}

// input returns the first size bytes of the module's buffer.
func (in *instance) input(size int64) ([]byte, error) {
	if size > in.op.limits.Memory {
		return nil, fmt.Errorf("%d bytes of input exceed its memory limit of %d", size, in.op.limits.Memory)
	}
	if in.module == nil {
		if err := in.start(in.ctx); err != nil {
			return nil, err
		}
	}
	if in.capacity == 0 || size > int64(in.capacity) {
		capacity := uint32(max(minBuffer, size+size/4))
		address, err := in.call(in.bufferFn, nil, uint64(capacity))
		if err != nil {
			return nil, fmt.Errorf("buffer(%d): %w", capacity, err)
		}
		in.buffer, in.capacity = uint32(address), capacity
	}
	buffer, ok := in.memory.Read(in.buffer, in.capacity)
	if !ok {
		return nil, in.fail(fmt.Errorf("buffer(%d) returned an address outside its memory", in.capacity))
	}
	return buffer[:size], nil
}

func (in *instance) merge(dst, key []byte, parts [][]byte) ([]byte, error) {
	size := int64(len(key))
	for _, part := range parts {
		size += pairSize + int64(len(part))
	}
	input, err := in.input(size)
	if err != nil {
		return nil, err
	}
	at := pairSize * len(parts)
	for i, part := range parts {
		binary.LittleEndian.PutUint64(input[pairSize*i:], uint64(len(part))<<32|uint64(in.buffer+uint32(at)))
		at += copy(input[at:], part)
	}
	copy(input[at:], key)

	packed, err := in.call(in.mergeFn, key, uint64(in.buffer+uint32(at)), uint64(len(key)), uint64(in.buffer), uint64(len(parts)))
	if err != nil {
		return nil, err
	} else if code := int64(packed); code < 0 {
		return nil, fmt.Errorf("merge refused with code %d", code)
	}
	result, ok := in.memory.Read(uint32(packed>>32), uint32(packed))
	if !ok {
		return nil, in.fail(errors.New("merge returned a result outside its memory"))
	} else if len(result) > kv.MaxValue {
		return nil, fmt.Errorf("merge returned %d bytes, and a value may have %d", len(result), kv.MaxValue)
	}
	return append(dst, result...), nil
}

func (in *instance) check(operand []byte) error {
	input, err := in.input(int64(len(operand)))
	if err != nil {
		return err
	}
	copy(input, operand)
	code, err := in.call(in.checkFn, nil, uint64(in.buffer), uint64(len(operand)))
	if err == nil && int32(code) != 0 {
		return fmt.Errorf("check refused %d bytes with code %d", len(operand), int32(code))
	}
	return err
}
