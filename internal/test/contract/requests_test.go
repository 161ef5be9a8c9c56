package contract

import (
	"context"
	"maps"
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
	manifest = "MANIFEST"
	slots    = "/wal/"
	tables   = "/tables/"
	pins     = "/pins/"
	anything = ""
)

// A request picks out some of a process's requests, on their way to the store.
type request func(storetest.Event) bool

func asks(kind string, ops ...storetest.Op) request {
	return func(e storetest.Event) bool {
		return !e.After && slices.Contains(ops, e.Op) && strings.Contains(e.Name, kind)
	}
}

func puts(kind string) request    { return asks(kind, storetest.Put) }
func gets(kind string) request    { return asks(kind, storetest.Get, storetest.ReadAt) }
func lists(kind string) request   { return asks(kind, storetest.List) }
func changes(kind string) request { return asks(kind, storetest.Put, storetest.Delete) }

// replies picks the same requests on their way back.
func (r request) replies() request {
	return func(e storetest.Event) bool {
		e.After = !e.After
		return r(e)
	}
}

// nth picks only one of the requests, counting from 1.
func (r request) nth(n int) request {
	var seen atomic.Int64
	return func(e storetest.Event) bool { return r(e) && seen.Add(1) == int64(n) }
}

// firstObject picks the first of the requests, and its retries.
func (r request) firstObject() request {
	var name atomic.Pointer[string]
	return func(e storetest.Event) bool {
		return r(e) && (name.CompareAndSwap(nil, &e.Name) || *name.Load() == e.Name)
	}
}

// count returns a function that tells how many such requests have been made since.
func (p *process) count(r request) func() int {
	var n atomic.Int64
	p.at(r, func() { n.Add(1) })
	return func() int { return int(n.Load()) }
}

// peak makes such requests take a round trip longer, and returns a function that
// tells the most that were in flight at once.
func (p *process) peak(r request) func() int {
	var mu sync.Mutex
	var now, most int
	add := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		now += n
		most = max(most, now)
		return most
	}
	p.at(r, func() {
		add(1)
		time.Sleep(roundTrip)
		add(-1)
	})
	return func() int { return add(0) }
}

// refuse fails such requests with err.
func (p *process) refuse(r request, err error) {
	p.on(func(_ context.Context, e storetest.Event) error {
		if r(e) {
			return err
		}
		return nil
	})
}

// at runs f at each such request, which waits for it.
func (p *process) at(r request, f func()) {
	p.on(func(_ context.Context, e storetest.Event) error {
		if r(e) {
			f()
		}
		return nil
	})
}

// dieAt kills the process at the first such request.
func (p *process) dieAt(r request) { p.at(r, p.link.Kill) }

// A hold parks requests until it is released.
type hold struct {
	w       *world
	reached chan struct{}
	release func()
}

// hold parks such requests, each for as long as its sender waits.
func (p *process) hold(r request) *hold {
	return p.park(r, func(ctx context.Context) context.Context { return ctx })
}

// holding parks such requests for good.
func (p *process) holding(r request) *process {
	p.hold(r)
	return p
}

// strand parks such requests in the network, where they outlast their sender's patience.
func (p *process) strand(r request) *hold {
	return p.park(r, func(context.Context) context.Context { return p.w.ctx })
}

func (p *process) park(r request, patience func(context.Context) context.Context) *hold {
	released := make(chan struct{})
	h := &hold{w: p.w, reached: make(chan struct{}), release: sync.OnceFunc(func() { close(released) })}
	reach := sync.OnceFunc(func() { close(h.reached) })
	p.on(func(ctx context.Context, e storetest.Event) error {
		if !r(e) {
			return nil
		}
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

// await returns once a request is parked.
func (h *hold) await() {
	h.w.Helper()
	select {
	case <-h.reached:
	case <-h.w.ctx.Done():
		h.w.Fatal("the request that was to be held never came")
	}
}

// objects returns the sorted names of the stored objects of a kind.
func (w *world) objects(kind string) []string {
	w.Helper()
	return slices.Sorted(maps.Keys(w.sizes(kind)))
}

// stored returns the bytes in the objects of a kind.
func (w *world) stored(kind string) (bytes int64) {
	w.Helper()
	for _, size := range w.sizes(kind) {
		bytes += size
	}
	return bytes
}

func (w *world) sizes(kind string) map[string]int64 {
	w.Helper()
	sizes := map[string]int64{}
	for attrs, err := range objstore.NewClient(w.bucket, objstore.ClientOptions{}).ListAll(context.WithoutCancel(w.ctx), "") {
		w.ok(err)
		if strings.Contains(attrs.Name, kind) {
			sizes[attrs.Name] = attrs.Size
		}
	}
	return sizes
}

// contents returns every stored object.
func (w *world) contents() map[string]string {
	w.Helper()
	all := map[string]string{}
	for _, name := range w.objects(anything) {
		all[name] = string(w.read(name))
	}
	return all
}

// copied returns a world whose bucket holds the given objects.
func (w *world) copied(contents map[string]string) *world {
	w.Helper()
	twin := w.elsewhere()
	for name, data := range contents {
		twin.overwrite(name, []byte(data))
	}
	return twin
}

func (w *world) read(name string) []byte {
	w.Helper()
	object, err := w.bucket.Get(w.ctx, name, "")
	w.ok(err)
	return object.Data
}

func (w *world) overwrite(name string, data []byte) {
	w.Helper()
	w.ok(failure(w.bucket.Put(w.ctx, name, data, objstore.Condition{})))
}

func (w *world) remove(names ...string) {
	w.Helper()
	w.ok(objstore.NewClient(w.bucket, objstore.ClientOptions{}).Delete(context.WithoutCancel(w.ctx), names))
}

// flip inverts one byte of an object.
func (w *world) flip(name string, at int) {
	w.Helper()
	data := w.read(name)
	data[at] ^= 0xff
	w.overwrite(name, data)
}

// damages are the ways in which a store spoils an object.
var damages = map[string]func(w *world, name string){
	"a flipped byte": func(w *world, name string) { w.flip(name, len(w.read(name))/2) },
	"cut in half":    func(w *world, name string) { w.overwrite(name, w.read(name)[:len(w.read(name))/2]) },
	"emptied":        func(w *world, name string) { w.overwrite(name, nil) },
	"deleted":        func(w *world, name string) { w.remove(name) },
}
