package manifest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// An Object is one process's handle on the stored manifest. It is safe for
// concurrent use, and the states that it returns never go back.
type Object struct {
	store objstore.Store
	keys  *crypt.Keyring
	clock *kv.Clock
	seed  layout.ID // makes the names of its pages differ from those of any other handle

	keepFormat bool

	latest   atomic.Pointer[reading]
	changed  kv.Signal
	observer atomic.Pointer[func(*State)]
	readAt   atomic.Int64 // a kv.Time

	turn       *semaphore.Weighted // held for the length of a commit
	quietUntil time.Time           // guarded by turn
	mu         sync.Mutex          // held while edits run
	waiting    []*request          // oldest first
}

type reading struct {
	state   *State
	version objstore.Version
	stored  time.Time // a local time by which this version had been stored
	ours    bool      // this handle stored it
}

// Open returns a handle that has read nothing yet. The keyring may be nil, and so
// may the clock, which each read sets by the store's.
func Open(store objstore.Store, keys *crypt.Keyring, clock *kv.Clock) *Object {
	return &Object{store: store, keys: keys, clock: cmp.Or(clock, kv.NewClock(nil)), seed: layout.NewID(), turn: semaphore.NewWeighted(1)}
}

// Latest returns the newest state that this handle has seen, or nil.
func (o *Object) Latest() *State {
	if r := o.latest.Load(); r != nil {
		return r.state
	}
	return nil
}

// StoreTime returns what the store's own clock showed at the last read. It is
// never ahead of the store, whatever the local clock does.
func (o *Object) StoreTime() kv.Time { return kv.Time(o.readAt.Load()) }

// Changed returns a channel that is closed when Latest next changes.
func (o *Object) Changed() <-chan struct{} { return o.changed.Next() }

// Observe has each state passed to f before any call returns it. f must not
// block, and may be called concurrently, out of order and more than once.
// A nil f ends that.
func (o *Object) Observe(f func(*State)) { o.observer.Store(&f) }

// Read returns the stored state, at the cost of one conditional GET and one for each new
// page. Until a state has been seen, a missing manifest is [objstore.ErrNotExist].
func (o *Object) Read(ctx context.Context) (*State, error) {
	r, err := o.read(ctx)
	if err != nil {
		return nil, err
	}
	return r.state, nil
}

// read starts again if a page has gone, since GC may delete one as soon as the root no
// longer names it. The page is lost only if the same root is still there afterwards.
func (o *Object) read(ctx context.Context) (*reading, error) {
	pages := fetched{}
	for suspect := (layout.ID{}); ; {
		r, known, err := o.readRoot(ctx)
		if err != nil {
			return nil, err
		}
		if r == known {
			return o.adopt(known)
		}
		earlier := &State{}
		if known != nil {
			earlier = known.state
		}
		err = o.fetchPages(ctx, r.state, earlier, pages)
		if errors.Is(err, errNoPage) && r.state.Commit != suspect {
			suspect = r.state.Commit
			continue
		}
		if err == nil {
			err = r.state.assemble(layout.Manifest, o.keys, pages, earlier)
		}
		if err != nil {
			return nil, err
		}
		return o.adopt(r)
	}
}

// readRoot returns the stored root, and what the handle knew before it asked. The two are
// the same if nothing has changed.
func (o *Object) readRoot(ctx context.Context) (r, known *reading, err error) {
	known = o.latest.Load()
	var unless objstore.Version
	if known != nil {
		unless = known.version
	}
	start, jumped := time.Now(), o.clock.Watch()
	reply, err := o.store.Get(ctx, layout.Manifest, unless)
	if jumped() { // the reply, and the time in it, may be from before the machine slept
		start = time.Now()
		reply, err = o.store.Get(ctx, layout.Manifest, unless)
	}
	if err == nil || errors.Is(err, objstore.ErrNotModified) {
		o.clock.Calibrate(reply.Now, time.Since(start))
	}
	if !reply.Now.IsZero() {
		o.readAt.Store(int64(kv.TimeOf(reply.Now)))
	}
	switch {
	case known != nil && errors.Is(err, objstore.ErrNotModified):
		return known, known, nil
	case known != nil && errors.Is(err, objstore.ErrNotExist):
		return nil, nil, kv.Corrupt(layout.Manifest, errors.New("it has been removed"))
	case err != nil:
		return nil, nil, err
	}
	state, err := decodeRoot(layout.Manifest, reply.Data, o.keys)
	if err != nil {
		return nil, nil, err
	}
	if known != nil && state.ID == known.state.ID && state.Version < known.state.Version {
		return nil, nil, kv.Corrupt(layout.Manifest, fmt.Errorf("it went back from version %d to %d", known.state.Version, state.Version))
	}
	age := max(reply.Now.Sub(reply.Modified)-time.Second, 0) // stores round to the second
	return &reading{state: state, version: reply.Version, stored: time.Now().Add(-age)}, known, nil
}

// adopt returns the newer of r and what the handle knows.
func (o *Object) adopt(r *reading) (*reading, error) {
	for {
		known := o.latest.Load()
		if known != nil && known.state.ID != r.state.ID {
			return nil, fmt.Errorf("%w: the database was destroyed, and another has taken its place", kv.ErrFenced)
		}
		if known != nil && known.state.Version >= r.state.Version {
			r = known
			break
		}
		if o.latest.CompareAndSwap(known, r) {
			defer o.changed.Notify()
			break
		}
	}
	if f := o.observer.Load(); f != nil && *f != nil {
		(*f)(r.state)
	}
	return r, nil
}

// Create stores the first state of a database: where there is no manifest or,
// if this handle has read a destroyed one, over that. It returns the state that
// is then stored, which is a rival's if the rival came first. The handle must
// not be shared yet.
func (o *Object) Create(ctx context.Context, s *State) (*State, error) {
	cond := objstore.Condition{Absent: true}
	if known := o.latest.Swap(nil); known != nil && known.state.Status == Destroyed {
		cond = objstore.Condition{Match: known.version}
	}
	s.Version, s.Commit = max(s.Version, 1), layout.NewID()
	if err := o.swap(ctx, s, nil, cond); errors.Is(err, objstore.ErrCondition) {
		return o.Read(ctx)
	} else if err != nil {
		return nil, err
	}
	return s, nil
}

// swap stores s in the place of base, which is nil for a new database.
func (o *Object) swap(ctx context.Context, s, base *State, cond objstore.Condition) error {
	for i := range s.Runs {
		s.Runs[i].setTables(s.Runs[i].Tables)
	}
	if err := s.Validate(); err != nil {
		return fmt.Errorf("%w: refusing to store a broken %s: %w", kv.ErrInvalid, layout.Manifest, err)
	}
	// A marker must outlast the objects of its database, and a first state precede them.
	if base != nil && s.Current() && s.Status != Destroyed {
		if err := o.writePages(ctx, s, base); err != nil {
			return err
		}
	} else {
		for _, l := range s.pagedLists() {
			*s.pagesOf(l.list) = nil
		}
	}
	data, err := encodeRoot(s, o.keys, s.pagedLists(), false)
	if err != nil {
		return err
	}
	version, err := o.store.Put(ctx, layout.Manifest, data, cond)
	if err == nil {
		_, err = o.adopt(&reading{state: s, version: version, stored: time.Now(), ours: true})
	}
	return err
}
