package wasm_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/wasm"
	"github.com/slatekv/slatekv/wasm/example"
)

//go:generate sh -c "cd testdata && for f in *.wat; do wat2wasm $DOLLAR{f}; done"

// The keys that choose the behaviour of testdata/moods.wat.
const (
	countCalls  = "a"
	trap        = "b"
	spin        = "c"
	fork        = "d"
	sink        = "e"
	hog         = "f"
	wipe        = "g"
	stray       = "h"
	refuse      = "i"
	concatenate = "j"
	greet       = "k"
)

func module(t testing.TB, name string) []byte {
	t.Helper()
	code, err := os.ReadFile(filepath.Join("testdata", name+".wasm"))
	if err != nil {
		t.Fatal(err)
	}
	return code
}

func merge(op *wasm.Operator, key string, parts ...string) (string, error) {
	var list [][]byte
	for _, part := range parts {
		list = append(list, []byte(part))
	}
	result, err := op.Merge(nil, []byte(key), list)
	return string(result), err
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, text)
	}
}

func TestExampleAgreesWithTheBuiltInOperatorUnderConcurrentUse(t *testing.T) {
	op := load(t, example.Module(), nil)
	var wg sync.WaitGroup
	for seed := range uint64(32) {
		wg.Go(func() {
			r := rand.New(rand.NewPCG(seed, 0))
			for range 50 {
				parts := make([][]byte, 1+r.IntN(1<<r.IntN(14)))
				for i := range parts {
					parts[i] = db.EncodeInt64(int64(r.Uint64()))
				}
				want, _ := db.Int64Add().Merge([]byte("before"), nil, parts)
				if got, err := op.Merge([]byte("before"), []byte("key"), parts); !bytes.Equal(got, want) {
					t.Errorf("%d parts: got %x, %v; want %x", len(parts), got, err, want)
				}
			}
		})
	}
	wg.Wait()
}

func TestMeteringKeepsAModulesMeaning(t *testing.T) {
	op := load(t, module(t, "moods"), nil)
	if got, err := merge(op, concatenate, "oldest ", "", "newest"); got != "oldest newest" {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := merge(op, greet, ""); got != "hello" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestABrokenInstanceIsReplaced(t *testing.T) {
	for name, c := range map[string]struct {
		key, want string
		timeout   time.Duration
	}{
		"trap":                  {trap, "unreachable", time.Minute},
		"endless loop":          {spin, "more than 20ms", 20 * time.Millisecond},
		"exponential recursion": {fork, "more than 20ms", 20 * time.Millisecond},
		"endless bulk writes":   {wipe, "more than 20ms", 20 * time.Millisecond},
		"endless recursion":     {sink, "stack overflow", time.Minute},
		"result out of bounds":  {stray, "outside its memory", time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			op := load(t, module(t, "moods"), &wasm.Options{Timeout: c.timeout})
			_, err := merge(op, c.key, "x")
			wantError(t, err, c.want)
			if calls, err := merge(op, countCalls, "x"); calls != "\x01" {
				t.Errorf("the next call was number %q of its instance: %v", calls, err)
			}
		})
	}
}

func TestOnlyTheFirstEndlessMergeOfAKeyGetsTheWholeTimeout(t *testing.T) {
	op := load(t, module(t, "moods"), &wasm.Options{Timeout: 100 * time.Millisecond})
	for _, want := range []string{"it ran for more than 100ms", "stopped after 1ms"} {
		_, err := merge(op, spin, "x")
		wantError(t, err, want)
	}
}

func TestARefusalCarriesItsCode(t *testing.T) {
	_, err := merge(load(t, module(t, "moods"), nil), refuse, "x")
	wantError(t, err, `"example.int64-add": merge refused with code -7`)
}

func TestMemoryStopsAtItsLimit(t *testing.T) {
	o := &wasm.Options{Memory: 1 << 20}
	if pages, err := merge(load(t, module(t, "moods"), o), hog, "x"); pages != "\x10" {
		t.Errorf("the module got %q pages: %v", pages, err)
	}
	op := load(t, example.Module(), o)
	_, err := merge(op, "key", strings.Repeat("x", 1<<20))
	wantError(t, err, "exceed its memory limit")
	_, err = merge(op, "key", strings.Repeat("x", 1<<20-100))
	wantError(t, err, "outside its memory")
}

func TestASpinningCallLetsTheCollectorRunAndCloseStopsIt(t *testing.T) {
	op := load(t, module(t, "moods"), &wasm.Options{Timeout: time.Hour})
	stopped := make(chan error)
	go func() {
		_, err := merge(op, spin, "x")
		stopped <- err
	}()
	time.Sleep(20 * time.Millisecond)
	runtime.GC()
	check(t, op.Close())
	if err := <-stopped; !errors.Is(err, db.ErrClosed) {
		t.Errorf("the running call: %v", err)
	}
	if _, err := merge(op, greet, "x"); !errors.Is(err, db.ErrClosed) {
		t.Errorf("a later call: %v", err)
	}
}

func TestNewRefusesWhatItCannotConfine(t *testing.T) {
	const header = "\x00asm\x01\x00\x00\x00"
	const oneFunction = header + "\x01\x04\x01\x60\x00\x00" + "\x03\x02\x01\x00"
	for want, code := range map[string][]byte{
		"not a binary WebAssembly": []byte("(module)"),
		"the limit is 4194304":     make([]byte, wasm.MaxModuleSize+1),
		"cut short":                example.Module()[:100],
		"no access to its host":    module(t, "import"),
		"tables cannot grow":       module(t, "table-grow"),
		"more than 65536 entries":  module(t, "big-table"),
		"over limit":               module(t, "big-memory"),
		"without SIMD":             module(t, "simd"),
		"must export merge":        module(t, "no-merge"),
		"must export its memory":   []byte(header),
		"ran for more than 20ms":   module(t, "endless-start"),
		"malformed number":         []byte(header + "\x03\x05\xff\xff\xff\xff\x0f"), // four billion functions
		"no type 9":                []byte(header + "\x03\x02\x01\x09"),
		"locals":                   []byte(oneFunction + "\x0a\x0a\x01\x08\x01\xff\xff\xff\xff\x0f\x7f\x0b"),
		"no global 0":              []byte(oneFunction + "\x0a\x08\x01\x06\x00\x41\x01\x24\x00\x0b"), // sets the fuel
	} {
		_, err := wasm.New(t.Context(), "bad", code, &wasm.Options{Timeout: 20 * time.Millisecond})
		wantError(t, err, want)
		if !errors.Is(err, db.ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
	}
}

func TestNewRefusesBadArguments(t *testing.T) {
	for _, name := range []string{"", db.Int64Add().Name()} {
		_, err := wasm.New(t.Context(), name, example.Module(), nil)
		wantError(t, err, "a name of its own")
	}
	for want, o := range map[string]*wasm.Options{"Memory": {Memory: 100}, "Timeout": {Timeout: -1}} {
		_, err := wasm.New(t.Context(), "add", example.Module(), o)
		wantError(t, err, want)
	}
}

func TestNewHonoursItsContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := wasm.New(ctx, "slow", module(t, "endless-start"), &wasm.Options{Timeout: time.Hour}); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func FuzzAnyModuleLoadsOrIsRefused(f *testing.F) {
	f.Add(example.Module())
	f.Add(module(f, "moods"))
	f.Fuzz(func(t *testing.T, code []byte) {
		op, err := wasm.New(t.Context(), "fuzz", code, &wasm.Options{Memory: 1 << 20, Timeout: 10 * time.Millisecond})
		if err != nil {
			if !errors.Is(err, db.ErrInvalid) {
				t.Fatal(err)
			}
			return
		}
		if result, _ := merge(op, concatenate, "12345678", "12345678"); len(result) > 1<<20 {
			t.Errorf("a result of %d bytes", len(result))
		}
		check(t, op.Close())
	})
}
