package manifest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/crypt"
	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/layout"
	"github.com/slatekv/slatekv/objstore"
)

// ErrUnchanged is what an edit returns when the state is already as it should
// be. The commit then succeeds without a write.
var ErrUnchanged = errors.New("nothing to change")

// maxGap caps the pause between commits that lets slower processes in.
const maxGap = 500 * time.Millisecond

// An Object is one process's handle on the stored manifest. It is safe for
// concurrent use, and the states that it returns never go back.
type Object struct {
	store objstore.Store
	keys  *crypt.Keyring
	clock *kv.Clock

	latest   atomic.Pointer[reading]
	changed  kv.Signal
	observer atomic.Pointer[func(*State)]
	readAt   atomic.Int64 // a kv.Time

	turn       chan struct{} // held for the length of a commit
	quietUntil time.Time     // guarded by turn
}

type reading struct {
	state   *State
	version objstore.Version
}

// Open returns a handle that has read nothing yet. It sets clock by the store's.
func Open(store objstore.Store, keys *crypt.Keyring, clock *kv.Clock) *Object {
	return &Object{store: store, keys: keys, clock: clock, turn: make(chan struct{}, 1)}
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
func (o *Object) Observe(f func(*State)) { o.observer.Store(&f) }

// Read returns the stored state, at the cost of one conditional GET. Until a
// state has been seen, a missing manifest is [objstore.ErrNotExist].
func (o *Object) Read(ctx context.Context) (*State, error) {
	r, err := o.read(ctx)
	if err != nil {
		return nil, err
	}
	return r.state, nil
}

func (o *Object) read(ctx context.Context) (*reading, error) {
	known := o.latest.Load()
	var unless objstore.Version
	if known != nil {
		unless = known.version
	}
	start := time.Now()
	reply, err := o.store.Get(ctx, layout.Manifest, unless)
	o.clock.Calibrate(reply.Now, time.Since(start))
	if !reply.Now.IsZero() {
		o.readAt.Store(int64(kv.TimeOf(reply.Now)))
	}
	switch {
	case known != nil && errors.Is(err, objstore.ErrNotModified):
		return o.adopt(known)
	case known != nil && errors.Is(err, objstore.ErrNotExist):
		return nil, kv.Corrupt(layout.Manifest, errors.New("it has been removed"))
	case err != nil:
		return nil, err
	}
	state, err := Decode(layout.Manifest, reply.Data, o.keys)
	if err != nil {
		return nil, err
	}
	if known != nil && state.ID == known.state.ID && state.Version < known.state.Version {
		return nil, kv.Corrupt(layout.Manifest, fmt.Errorf("it went back from version %d to %d", known.state.Version, state.Version))
	}
	return o.adopt(&reading{state, reply.Version})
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
	if f := o.observer.Load(); f != nil {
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
	if err := o.swap(ctx, s, cond); errors.Is(err, objstore.ErrCondition) {
		return o.Read(ctx)
	} else if err != nil {
		return nil, err
	}
	return s, nil
}

func (o *Object) swap(ctx context.Context, s *State, cond objstore.Condition) error {
	if err := s.Validate(); err != nil {
		return fmt.Errorf("%w: refusing to store a broken %s: %w", kv.ErrInvalid, layout.Manifest, err)
	}
	data, err := Encode(s, o.keys)
	if err != nil {
		return err
	}
	version, err := o.store.Put(ctx, layout.Manifest, data, cond)
	if err == nil {
		_, err = o.adopt(&reading{s, version})
	}
	return err
}

// Commit applies edit to a copy of the stored state and swaps it in, starting
// again whenever a rival gets there first. The copy already has its new version.
// Commit returns the state that it stored, or a later one.
//
// With an epoch, it fails with kv.ErrFenced unless that role is still held, and
// applies the edit at most once. With epoch zero the edit must be idempotent.
// After an error the edit may still have been applied.
func (o *Object) Commit(ctx context.Context, epoch layout.Epoch, edit func(*State) error) (*State, error) {
	select {
	case o.turn <- struct{}{}:
		defer func() { <-o.turn }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if wait := time.Until(o.quietUntil); wait > 0 {
		if err := kv.Sleep(ctx, wait, nil); err != nil {
			return nil, err
		}
	}
	id := layout.NewID()
	for losses := 0; ; losses++ {
		start := time.Now()
		// Reading first also keeps a store that accepts If-Match on a missing
		// object from bringing a removed manifest back.
		base, err := o.read(ctx)
		if err != nil {
			return nil, err
		}
		next, err := edited(base.state, id, epoch, edit)
		if errors.Is(err, ErrUnchanged) {
			return base.state, nil
		} else if err != nil {
			return nil, err
		}
		err = o.swap(ctx, next, objstore.Condition{Match: base.version})
		if err == nil {
			o.quietUntil = time.Now().Add(o.gap(time.Since(start)))
			return next, nil
		} else if !errors.Is(err, objstore.ErrCondition) {
			return nil, err
		}
		if losses > 0 {
			if err := kv.Sleep(ctx, o.gap(time.Since(start)), nil); err != nil {
				return nil, err
			}
		}
	}
}

func (o *Object) gap(took time.Duration) time.Duration {
	return o.store.Traits().RewriteGap + rand.N(min(took, maxGap)+1)
}

// edited returns the state that follows base in commit id.
func edited(base *State, id layout.ID, epoch layout.Epoch, edit func(*State) error) (*State, error) {
	role := base.Role(epoch)
	switch {
	case base.Commit == id || role != nil && role.Commit == id:
		return nil, ErrUnchanged // an attempt whose reply was lost had landed
	case epoch != 0 && role == nil:
		return nil, fmt.Errorf("%w: another process has taken over", kv.ErrFenced)
	}
	next := base.Clone()
	next.Version, next.Commit = base.Version+1, id
	if role != nil {
		next.Role(epoch).Commit = id
	}
	return next, edit(next)
}
