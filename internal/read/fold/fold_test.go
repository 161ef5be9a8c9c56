package fold

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
)

func read(t *testing.T, entries []kv.Entry, now kv.Time) string {
	var s Stack
	for i := 0; i < len(entries) && !s.Complete(); i++ {
		s.Push(&entries[i])
	}
	e, err := s.Resolve(nil, hook.Append{}, now)
	if err != nil {
		t.Fatal(err)
	} else if e == nil {
		return "absent"
	}
	return string(e.Value)
}

type broken struct{ hook.Append }

func (broken) Merge(_, _ []byte, _ [][]byte) ([]byte, error) { return nil, errors.New("trap") }

func TestCompactingChangesNoLaterRead(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		entries := make([]kv.Entry, 1+r.IntN(6))
		for i := range entries {
			entries[i] = kv.Entry{Kind: min(kv.Kind(r.IntN(8)), kv.Operand), Value: fmt.Append(nil, i), Expires: kv.Time(r.IntN(4))}
		}
		n, now := 1+r.IntN(len(entries)), kv.Time(r.IntN(3))
		var s Stack
		for i := 0; i < n && !s.Complete(); i++ {
			s.Push(&entries[i])
		}
		e, err := s.Compact(nil, []kv.MergeOperator{hook.Append{}, broken{}, nil}[r.IntN(3)], now)
		if err != nil {
			t.Fatal(err)
		}
		compacted := entries[n:]
		if e != nil {
			compacted = append([]kv.Entry{*e}, compacted...)
		}
		for later := now; later < 5; later++ {
			if got, want := read(t, compacted, later), read(t, entries, later); got != want {
				t.Fatalf("%v with %d compacted at %d reads %q at %d, want %q", entries, n, now, got, later, want)
			}
		}
	}
}

func FuzzChain(f *testing.F) {
	f.Add([]byte{2, 5, 1, 'b', 0, 0, 1, 'a'})
	f.Fuzz(func(t *testing.T, chain []byte) {
		var s Stack
		s.Push(&kv.Entry{Kind: kv.Chain, Value: chain})
		if e, err := s.Resolve(nil, hook.Append{}, 1); err != nil && !errors.Is(err, kv.ErrCorrupt) || e != nil && len(e.Value) > len(chain) {
			t.Errorf("%x reads as %v, %v", chain, e, err)
		}
	})
}
