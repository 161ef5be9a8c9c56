package percore

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

func TestNothingIsFreedWhileInUseAndAllIsFreedOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	type thing struct {
		Refs
		frees atomic.Int32
	}
	things := make([]thing, 20_000)
	for i := range things {
		things[i].Init()
	}
	var current atomic.Int32
	var users sync.WaitGroup
	for range 8 {
		users.Go(func() {
			for i := 0; i < len(things); i = int(current.Load()) {
				each := &things[i]
				first := each.Acquire()
				if first == nil {
					continue
				}
				runtime.Gosched()
				for _, ref := range []*Ref{first, each.Share(first)} {
					if each.frees.Load() != 0 {
						t.Error("a thing in use has been freed")
					}
					if each.Release(ref) {
						each.frees.Add(1)
					}
				}
			}
		})
	}
	for i := range things {
		runtime.Gosched()
		current.Add(1)
		if things[i].Retire() {
			things[i].frees.Add(1)
		}
	}
	users.Wait()
	for i := range things {
		if n := things[i].frees.Load(); n != 1 || things[i].Acquire() != nil {
			t.Fatalf("thing %d was freed %d times, or can still be acquired", i, n)
		}
	}
}
