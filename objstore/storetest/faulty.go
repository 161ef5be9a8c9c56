package storetest

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/objstore"
)

// Faults says what goes wrong. A float64 is the share of requests, from 0 to 1,
// that meet the fault. The zero Faults is a perfect store.
type Faults struct {
	// Latency is added to every request, half on the way there and half back.
	Latency time.Duration
	// Delay is the most that is added at random to each way, which reorders requests.
	Delay time.Duration

	Unavailable float64 // refused, as by a 503
	Refused     float64 // refused with ErrDenied or ErrInvalid, as by a stray 403 or 400
	Conflict    float64 // a conditional Put is refused, as by a 409
	LostReply   float64 // applied, and then fails
	Late        float64 // a Put or Delete fails, and is applied up to LateBy afterwards, or at once if the store appends
	CutBody     float64 // a read breaks off, and leaves junk in its buffer
	Hang        float64 // never applied, and not answered until its context ends

	// LateBy is the longest that a late write takes to land. The default is 10 seconds.
	LateBy time.Duration
	// Outage refuses every request.
	Outage bool
	// Full fails every Put with ErrFull.
	Full bool
	// Link, if set, carries the bodies of objects.
	Link *Link
	// PageSize, if set, cuts listings into shuffled pages of this many objects.
	PageSize int
	// Skew is added to every time that the store reports, which is how its clock
	// looks to a process whose own is wrong.
	Skew time.Duration
}

// ErrKilled is what every request gets after [Faulty.Kill]. No retry mends it.
var ErrKilled = errors.New("the process was killed")

// A Hook is called before a request is applied, and again afterwards. It may
// block to park the request. If it returns an error, the request fails with it.
type Hook func(ctx context.Context, e Event) error

// A Faulty is one process's unreliable way to a store, which others may share.
// It works inside a synctest bubble, if it was made there.
type Faulty struct {
	store   objstore.Store
	appends bool
	killed  chan struct{}
	late    sync.WaitGroup

	mu       sync.Mutex
	changed  sync.Cond // of frozen, dead or applying
	rand     *rand.Rand
	faults   Faults
	hook     Hook
	frozen   bool
	dead     bool
	applying int
	log      log
}

// NewFaulty wraps s, at first with no faults. The seed fixes the series of draws.
func NewFaulty(s objstore.Store, seed uint64) *Faulty {
	f := &Faulty{store: s, appends: objstore.CanAppend(s), killed: make(chan struct{}), rand: rand.New(rand.NewPCG(seed, 0)), log: log{byOp: map[Op]int{}}}
	f.changed.L = &f.mu
	return f
}

func (f *Faulty) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	f.changed.Broadcast()
}

// SetFaults applies to the requests that start from now on.
func (f *Faulty) SetFaults(faults Faults) { f.update(func() { f.faults = faults }) }

// SetHook replaces the hook. Nil removes it.
func (f *Faulty) SetHook(h Hook) { f.update(func() { f.hook = h }) }

// Freeze holds every request and reply where it is, as if the process were
// stopped, until Thaw or Kill. They heed no context meanwhile, and a held request
// is then applied however stale. For a store that is silent, use [Faults.Hang].
func (f *Faulty) Freeze() { f.update(func() { f.frozen = true }) }

// Thaw ends a Freeze.
func (f *Faulty) Thaw() { f.update(func() { f.frozen = false }) }

// Kill fails all requests with [ErrKilled], for good. Once it returns nothing
// more is applied, not even a late write. A hook may call it.
func (f *Faulty) Kill() {
	f.update(func() {
		if !f.dead {
			f.dead = true
			close(f.killed)
		}
		for f.applying > 0 {
			f.changed.Wait()
		}
	})
}

// Wait returns when no late write is still to land.
func (f *Faulty) Wait() { f.late.Wait() }

// Traits are those of the wrapped store, except that a Faulty is never Local.
func (f *Faulty) Traits() objstore.Traits {
	t := f.store.Traits()
	t.Local, t.Appends = false, f.appends
	return t
}

// Room is that of the wrapped store, or none while [Faults.Full] is set.
func (f *Faulty) Room() (free int64, known bool) {
	var full bool
	f.update(func() { full = f.faults.Full })
	if full {
		return 0, true
	}
	return objstore.Room(f.store)
}

// Close does nothing, since the wrapped store is shared.
func (f *Faulty) Close() error { return nil }

// Get implements [objstore.Store].
func (f *Faulty) Get(ctx context.Context, name string, unless objstore.Version) (objstore.Object, error) {
	var o objstore.Object
	p := f.plan(Event{Op: Get, Name: name})
	p.download = func() int { return len(o.Data) }
	err := f.run(ctx, p, func(ctx context.Context) (err error) {
		o, err = f.store.Get(ctx, name, unless)
		return err
	})
	if err != nil && !errors.Is(err, objstore.ErrNotModified) {
		return objstore.Object{}, err
	}
	o.Now = o.Now.Add(p.Skew)
	if err == nil {
		o.Modified = o.Modified.Add(p.Skew)
	}
	return o, err
}

// ReadAt implements [objstore.Store].
func (f *Faulty) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	p := f.plan(Event{Op: ReadAt, Name: name})
	p.download = func() int { return len(dst) }
	err := f.run(ctx, p, func(ctx context.Context) error { return f.store.ReadAt(ctx, name, dst, off) })
	if err != nil {
		for i := len(dst) / 2; i < len(dst); i++ {
			dst[i] ^= 0xa5
		}
	}
	return err
}

// Put implements [objstore.Store].
func (f *Faulty) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	p := f.plan(Event{Op: Put, Name: name, Cond: cond})
	p.upload = len(data)
	if p.fault == late {
		data = bytes.Clone(data)
	}
	var v objstore.Version
	if err := f.run(ctx, p, func(ctx context.Context) (err error) {
		v, err = f.store.Put(ctx, name, data, cond)
		return err
	}); err != nil {
		return "", err
	}
	return v, nil
}

// Append implements [objstore.Appender]. Hooks and faults take it for a Put.
func (f *Faulty) Append(ctx context.Context, name string, data []byte, off int64) error {
	p := f.plan(Event{Op: Put, Name: name})
	p.upload = len(data)
	return f.run(ctx, p, func(ctx context.Context) error { return objstore.Append(ctx, f.store, name, data, off) })
}

// Tail implements [objstore.Appender]. Hooks and faults take it for a Get.
func (f *Faulty) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	var data []byte
	p := f.plan(Event{Op: Get, Name: name})
	p.download = func() int { return len(data) }
	if err := f.run(ctx, p, func(ctx context.Context) (err error) {
		data, err = objstore.Tail(ctx, f.store, name, off)
		return err
	}); err != nil {
		return nil, err
	}
	return data, nil
}

// Delete implements [objstore.Store].
func (f *Faulty) Delete(ctx context.Context, names []string) error {
	e := Event{Op: Delete, Names: slices.Clone(names)}
	if len(names) > 0 {
		e.Name = names[0]
	}
	return f.run(ctx, f.plan(e), func(ctx context.Context) error { return f.store.Delete(ctx, e.Names) })
}

// List implements [objstore.Store].
func (f *Faulty) List(ctx context.Context, prefix string, token objstore.PageToken) (objstore.Page, error) {
	var page objstore.Page
	p := f.plan(Event{Op: List, Name: prefix})
	err := f.run(ctx, p, func(ctx context.Context) error {
		// The token is the last name given out.
		all, err := listAll(ctx, f.store, prefix)
		page.Objects = slices.DeleteFunc(all, func(a objstore.Attrs) bool { return a.Name <= string(token) })
		return err
	})
	if err != nil {
		return objstore.Page{}, err
	}
	if p.PageSize > 0 {
		if len(page.Objects) > p.PageSize {
			page = objstore.Page{Objects: page.Objects[:p.PageSize], Next: objstore.PageToken(page.Objects[p.PageSize-1].Name)}
		}
		o := page.Objects
		f.update(func() { f.rand.Shuffle(len(o), func(i, j int) { o[i], o[j] = o[j], o[i] }) })
	}
	for i, a := range page.Objects {
		page.Objects[i].Modified = a.Modified.Add(p.Skew)
	}
	return page, nil
}
