package harness

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// What the name of each kind of object contains.
const (
	Manifest = "MANIFEST"
	Slots    = "/wal/"
	Tables   = "/tables/"
	Pins     = "/pins/"
	Anything = ""
)

// A Request picks out some of a process's requests, on their way to the store.
type Request func(storetest.Event) bool

// Asks picks the given operations on a kind of object.
func Asks(kind string, ops ...storetest.Op) Request {
	return func(e storetest.Event) bool {
		return !e.After && slices.Contains(ops, e.Op) && strings.Contains(e.Name, kind)
	}
}

// Puts picks the writes of a kind of object.
func Puts(kind string) Request { return Asks(kind, storetest.Put) }

// Gets picks the reads, whole or in part.
func Gets(kind string) Request { return Asks(kind, storetest.Get, storetest.ReadAt) }

// Lists picks the listings.
func Lists(kind string) Request { return Asks(kind, storetest.List) }

// Changes picks the writes and deletes.
func Changes(kind string) Request { return Asks(kind, storetest.Put, storetest.Delete) }

// Replies picks the same requests on their way back.
func (r Request) Replies() Request {
	return func(e storetest.Event) bool {
		e.After = !e.After
		return r(e)
	}
}

// Nth picks only one of the requests, counting from 1.
func (r Request) Nth(n int) Request {
	var seen atomic.Int64
	return func(e storetest.Event) bool { return r(e) && seen.Add(1) == int64(n) }
}

// FirstObject picks the first of the requests, and its retries.
func (r Request) FirstObject() Request {
	var name atomic.Pointer[string]
	return func(e storetest.Event) bool {
		return r(e) && (name.CompareAndSwap(nil, &e.Name) || *name.Load() == e.Name)
	}
}

// A Link is one process's way to the store.
type Link struct {
	*storetest.Faulty
	world *World

	mu    sync.Mutex
	hooks []storetest.Hook
}

// NewLink returns a link to store, which is the world's or a wrapper of it.
func (w *World) NewLink(store objstore.Store, seed uint64) *Link {
	l := &Link{Faulty: storetest.NewFaulty(store, seed), world: w}
	l.SetHook(func(ctx context.Context, e storetest.Event) error {
		for i := 0; i < len(l.installed()); i++ { // a parked request also meets later hooks
			if err := l.installed()[i](ctx, e); err != nil {
				return err
			}
		}
		return nil
	})
	return l
}

func (l *Link) installed() []storetest.Hook {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.hooks
}

// On adds a hook to those that see each request.
func (l *Link) On(hook storetest.Hook) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hooks = append(l.hooks, hook)
}

// when runs hook at each such request.
func (l *Link) when(r Request, hook func(context.Context) error) {
	l.On(func(ctx context.Context, e storetest.Event) error {
		if !r(e) {
			return nil
		}
		return hook(ctx)
	})
}

// Refuse fails such requests with err.
func (l *Link) Refuse(r Request, err error) { l.when(r, func(context.Context) error { return err }) }

// At runs f at each such request, which waits for it.
func (l *Link) At(r Request, f func()) {
	l.when(r, func(context.Context) error {
		f()
		return nil
	})
}

// Once runs f at the first such request, which must come before the test ends.
func (l *Link) Once(r Request, f func()) {
	seen := l.Count(r)
	l.At(r.Nth(1), f)
	l.world.Cleanup(func() { l.world.Expect(seen() > 0, "the request that was awaited never came") })
}

// DieAt kills the process at the first such request.
func (l *Link) DieAt(r Request) { l.At(r, l.Kill) }

// Count returns a function that tells how many such requests have been made since.
func (l *Link) Count(r Request) func() int {
	var n atomic.Int64
	l.At(r, func() { n.Add(1) })
	return func() int { return int(n.Load()) }
}

// Peak makes such requests take a round trip longer, and returns a function that
// tells the most that were in flight at once.
func (l *Link) Peak(r Request) func() int {
	var mu sync.Mutex
	var now, most int
	add := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		now += n
		most = max(most, now)
		return most
	}
	l.At(r, func() {
		add(1)
		time.Sleep(RoundTrip)
		add(-1)
	})
	return func() int { return add(0) }
}

// A Hold parks requests until it is released.
type Hold struct {
	Release func()
	world   *World
	reached chan struct{}
}

// Hold parks such requests, each for as long as its sender waits.
func (l *Link) Hold(r Request) *Hold {
	return l.park(r, func(ctx context.Context) context.Context { return ctx })
}

// Strand parks such requests in the network, where they outlast their sender's patience.
func (l *Link) Strand(r Request) *Hold {
	return l.park(r, func(context.Context) context.Context { return l.world.Ctx })
}

func (l *Link) park(r Request, patience func(context.Context) context.Context) *Hold {
	released := make(chan struct{})
	h := &Hold{world: l.world, reached: make(chan struct{}), Release: sync.OnceFunc(func() { close(released) })}
	reach := sync.OnceFunc(func() { close(h.reached) })
	l.when(r, func(ctx context.Context) error {
		reach()
		select {
		case <-released:
			return nil
		case <-patience(ctx).Done():
			return ctx.Err()
		}
	})
	return h
}

// Await returns once a request is parked.
func (h *Hold) Await() {
	h.world.Helper()
	select {
	case <-h.reached:
	case <-h.world.Ctx.Done():
		h.world.Fatal("the request that was to be held never came")
	}
}
