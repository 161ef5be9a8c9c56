// Package wasm runs merge operators that are written in WebAssembly.
//
// The module is stored with the database, so any program that imports this package,
// such as the stock compactor, can merge without a custom build:
//
//	import _ "github.com/slatekv/slatekv/wasm"
//
// A module has no imports, and so no access to its host. It exports:
//
//	memory
//	buffer(size i32) i32
//	merge(key, key_size, parts, count i32) i64
//	check(operand, size i32) i32               // optional
//
// buffer returns the address of size bytes, in which the host puts the input of every
// later call until it asks for more. parts is the address of count pairs of 32-bit
// address and size, oldest first. merge returns address<<32 | size of its result, or
// a negative code to refuse. check returns 0 to accept an operand.
//
// An instance serves many calls, for any keys, and keeps its memory and globals
// between them. A result must not depend on what an earlier call left there.
package wasm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
)

func init() {
	hook.LoadStored = func(ctx context.Context, name string, module []byte) (hook.LoadedOperator, error) {
		op, err := New(ctx, name, module, nil)
		if err != nil {
			return nil, err
		}
		return op, nil
	}
}

// MaxModuleSize is the size in bytes of the largest module.
const MaxModuleSize = 4 << 20

const (
	pageSize  = 64 << 10
	maxMemory = 1 << 30
)

// Options limit an operator in this process. The zero value of a field is its default,
// and a process that loads the stored module by itself uses the defaults.
type Options struct {
	// Memory limits the linear memory of each instance, which holds a call's input and
	// result. The default is 64 MiB, taken only as the module asks for it.
	Memory int64
	// Timeout limits each call. The default is a second. Once a key's merge has
	// timed out, that key gets a hundredth as long, for the length of 60 timeouts.
	Timeout time.Duration
}

// An Operator is a db.MergeOperator that runs a module. It is safe for concurrent
// use, and starts no goroutine.
type Operator struct {
	name     string
	module   []byte
	limits   Options
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
	checks   bool // whether the module exports check

	instances []*instance // each is started when calls first overlap that much
	recent    sync.Pool   // of those, a hint at the one that this CPU used last
	slowKeys  slowKeys
	closed    atomic.Bool
}

// New compiles a module, and starts it once to see that it can run. The name is
// stored with the database, which then refuses any other; a writer that brings new
// code under the same name replaces the stored module. The caller closes the operator
// after the databases that use it.
func New(ctx context.Context, name string, module []byte, o *Options) (*Operator, error) {
	op := &Operator{name: name, limits: *cmp.Or(o, &Options{})}
	op.limits.Memory = cmp.Or(op.limits.Memory, 64<<20)
	op.limits.Timeout = cmp.Or(op.limits.Timeout, time.Second)
	err := op.load(ctx, module)
	if err == nil {
		return op, nil
	}
	if op.runtime != nil {
		_ = op.Close() // the first error says more
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("%w WebAssembly operator %q: %w", kv.ErrInvalid, name, err)
}

func (op *Operator) load(ctx context.Context, module []byte) (err error) {
	defer func() {
		if r := recover(); r != nil { // wazero's validator does not survive every malformed module
			err = fmt.Errorf("it is malformed: %v", r)
		}
	}()
	switch {
	case op.name == "" || hook.Operator(op.name) != nil:
		return errors.New("it needs a name of its own")
	case op.limits.Memory < pageSize || op.limits.Memory > maxMemory:
		return errors.New("the Memory option must be between 64 KiB and 1 GiB")
	case op.limits.Timeout < 0:
		return errors.New("the Timeout option is negative")
	case len(module) > MaxModuleSize:
		return fmt.Errorf("it has %d bytes, and the limit is %d", len(module), MaxModuleSize)
	case ctx.Err() != nil:
		return ctx.Err()
	}
	op.module = bytes.Clone(module)
	code, err := metered(op.module)
	if err != nil {
		return err
	}
	op.runtime = wazero.NewRuntimeWithConfig(ctx, wazero.NewRuntimeConfig().
		WithCoreFeatures(api.CoreFeaturesV2.SetEnabled(api.CoreFeatureSIMD, false)).
		WithMemoryLimitPages(uint32(op.limits.Memory/pageSize)))
	if _, err := op.runtime.NewHostModuleBuilder(hostModule).NewFunctionBuilder().
		WithGoFunction(api.GoFunc(refuel), nil, []api.ValueType{api.ValueTypeI32}).
		Export(hostRefuel).Instantiate(ctx); err != nil {
		return err
	}
	if op.compiled, err = op.runtime.CompileModule(ctx, code); err != nil {
		return err
	}
	if op.checks, err = checkExports(op.compiled); err != nil {
		return err
	}
	// Twice the CPUs, so that a few slow calls leave room for the rest.
	for range 2 * runtime.GOMAXPROCS(0) {
		op.instances = append(op.instances, newInstance(op))
	}
	return op.instances[0].start(ctx)
}

// Name returns the name that New was given.
func (op *Operator) Name() string { return op.name }

// Module returns a copy of the code, which a writer stores with its database.
func (op *Operator) Module() []byte { return bytes.Clone(op.module) }

// Merge appends to dst what the module's merge makes of parts. After a trap or a
// timeout it returns an error, and later calls get a fresh instance.
func (op *Operator) Merge(dst, key []byte, parts [][]byte) ([]byte, error) {
	in := op.acquire()
	dst, err := in.merge(dst, key, parts)
	return dst, op.release(in, err)
}

// CheckOperand returns an error if the module exports check, and that refuses operand.
func (op *Operator) CheckOperand(operand []byte) error {
	if !op.checks {
		return nil
	}
	in := op.acquire()
	return op.release(in, in.check(operand))
}

// Close stops the calls that are running, and frees the operator. It may be called
// more than once.
func (op *Operator) Close() error {
	op.closed.Store(true)
	for _, in := range op.instances {
		in.mu.Lock()
		in.discard()
		in.mu.Unlock()
	}
	return op.runtime.Close(context.Background())
}

func (op *Operator) acquire() *instance {
	if in, ok := op.recent.Get().(*instance); ok && in.mu.TryLock() {
		return in
	}
	for _, in := range op.instances {
		if in.mu.TryLock() {
			return in
		}
	}
	in := op.instances[rand.IntN(len(op.instances))]
	in.mu.Lock()
	return in
}

// release returns err, with the operator's name.
func (op *Operator) release(in *instance, err error) error {
	in.mu.Unlock()
	op.recent.Put(in)
	if err != nil {
		return fmt.Errorf("WebAssembly operator %q: %w", op.name, err)
	}
	return nil
}
