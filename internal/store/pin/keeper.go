package pin

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

// narrowGap is the least time between two writes that only narrow a claim.
const narrowGap = time.Second

// readersPatience is how long a reader waits for its first pin to be written.
const readersPatience = 5 * time.Second

// A Keeper owns one process's pin. It counts what the process holds, narrows
// the stored claim when that frees something, and renews the lease. The nil
// Keeper keeps nothing.
type Keeper struct {
	store  objstore.Store
	logger *slog.Logger
	wake   chan struct{}
	stop   context.CancelFunc
	done   chan struct{}

	turn    *semaphore.Weighted // held for the length of a write; guards the next three
	version objstore.Version
	written time.Time
	vacate  func()

	mu       sync.Mutex
	stored   Pin
	renewed  time.Time // when the write of stored began
	holder   Holder
	state    *manifest.State  // the newest that the process uses; nil if it reads nothing
	past     []layout.Version // all that a reader of one moment holds
	versions map[layout.Version]int
	wal      map[kv.Seq]int
}

// Keep writes a new pin that holds state and all later ones, and keeps it alive
// until Close. The caller must then read the manifest again.
func Keep(ctx context.Context, store objstore.Store, state *manifest.State, holder Holder, lease time.Duration, logger *slog.Logger) (*Keeper, error) {
	k := newKeeper(store, state, holder, lease, logger)
	if err := k.write(ctx); err != nil {
		k.vacate()
		return nil, err
	}
	k.start(ctx)
	return k, nil
}

// KeepIfAble is like Keep for a process that only reads, and so must not depend on the
// store taking a write. If the store is full or failing, the keeper goes on trying in the
// background. If the credentials cannot write, it is nil.
func KeepIfAble(ctx context.Context, store objstore.Store, state *manifest.State, lease time.Duration, logger *slog.Logger) (*Keeper, error) {
	return newKeeper(store, state, Reader, lease, logger).startIfAble(ctx)
}

// KeepPast is like KeepIfAble for a process that reads only the tables of some earlier versions.
// The caller must then check that those were still kept.
func KeepPast(ctx context.Context, store objstore.Store, state *manifest.State, versions []layout.Version, lease time.Duration, logger *slog.Logger) (*Keeper, error) {
	k := newKeeper(store, state, Reader, lease, logger)
	k.state, k.past = nil, versions
	return k.startIfAble(ctx)
}

func (k *Keeper) startIfAble(ctx context.Context) (*Keeper, error) {
	brief, cancel := context.WithTimeout(ctx, readersPatience)
	defer cancel()
	if err := k.write(brief); ctx.Err() != nil {
		k.vacate()
		return nil, ctx.Err()
	} else if err != nil {
		k.logger.Warn("reading without a pin, so long scans and snapshots may expire", "error", err)
		if !errors.Is(err, kv.ErrUnavailable) && brief.Err() == nil {
			k.vacate()
			return nil, nil
		}
	}
	k.start(ctx)
	return k, nil
}

func newKeeper(store objstore.Store, state *manifest.State, holder Holder, lease time.Duration, logger *slog.Logger) *Keeper {
	k := &Keeper{
		store: store, logger: logger, wake: make(chan struct{}, 1), done: make(chan struct{}), turn: semaphore.NewWeighted(1),
		stored: Pin{Database: state.ID, Lease: lease}, holder: holder,
		versions: map[layout.Version]int{}, wal: map[kv.Seq]int{}, vacate: func() {},
	}
	if holder != Compactor {
		k.state = state
	}
	return k
}

func (k *Keeper) start(ctx context.Context) {
	ctx, k.stop = context.WithCancel(context.WithoutCancel(ctx))
	go k.run(ctx)
}

// Stored reports whether a pin has been written.
func (k *Keeper) Stored() bool { return k != nil && k.ID() != layout.ID{} }

// Assurance returns a function that reports whether the pin has been in force from now until
// that call. It trusts only half of the lease, and asks the wall clock too, since the monotonic
// one stands still while the machine sleeps.
func (k *Keeper) Assurance() (held func() bool) {
	var until time.Time
	if k != nil {
		k.mu.Lock()
		defer k.mu.Unlock()
		until = k.renewed.Add(k.stored.Lease / 2)
	}
	return func() bool {
		now := time.Now()
		return now.Before(until) && now.Round(0).Before(until)
	}
}

// Owns returns what the process needs at this moment, if id names its pin. That may be
// less than the stored pin says.
func (k *Keeper) Owns(id layout.ID) (Claim, bool) {
	if k == nil {
		return Claim{}, false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.claim(), id == k.stored.ID
}

// ID returns the pin's name. It changes if the pin is revoked.
func (k *Keeper) ID() layout.ID {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stored.ID
}

// Become changes the kind of holder that the pin reports, with the next Sync.
func (k *Keeper) Become(holder Holder) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holder = holder
}

// Hold keeps the tables of state until release is called, and promises that no
// older state will be held from now on.
func (k *Keeper) Hold(state *manifest.State) (release func()) {
	if k == nil {
		return func() {}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if state.Version > k.state.Version {
		k.state = state
	}
	return hold(k, k.versions, state.Version)
}

// HoldWAL keeps the WAL after seq until release is called. If that reaches
// further back than the pin does, it takes effect with the next Sync.
func (k *Keeper) HoldWAL(seq kv.Seq) (release func()) {
	if k == nil {
		return func() {}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return hold(k, k.wal, seq)
}

func hold[K comparable](k *Keeper, counts map[K]int, key K) (release func()) {
	counts[key]++
	return func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		counts[key]--
		if counts[key] == 0 {
			delete(counts, key)
			kv.Poke(k.wake)
		}
	}
}

// claim returns what the process needs now. The caller holds mu.
func (k *Keeper) claim() Claim {
	if k.state == nil {
		return Claim{From: nothing.From, Versions: k.past, After: nothing.After}
	}
	c := Claim{From: k.state.Version, After: k.state.Flushed}
	c.Versions = slices.DeleteFunc(slices.Sorted(maps.Keys(k.versions)), func(v layout.Version) bool { return v >= c.From })
	for seq := range k.wal {
		c.After = min(c.After, seq)
	}
	return c
}

// stale reports whether a write would free some garbage, widen the claim, or name
// another kind of holder.
func (k *Keeper) stale() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	old, now := k.stored.Claim, k.claim()
	return k.holder != k.stored.Holder || k.state != nil && !old.equal(now) && (now.After < old.After ||
		slices.ContainsFunc(k.state.Retired, func(r manifest.Retired) bool {
			return old.Covers(r.Added, r.Removed) && !now.Covers(r.Added, r.Removed)
		}) ||
		slices.ContainsFunc(k.state.Segments, func(s manifest.Segment) bool { return old.After < s.Last && s.Last <= now.After }))
}

// Sync brings the stored pin up to date, if that matters or its lease is due.
func (k *Keeper) Sync(ctx context.Context) error {
	if k == nil {
		return nil
	}
	if k.turn.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer k.turn.Release(1)
	if time.Since(k.written) < k.renewal() && !k.stale() {
		return nil
	}
	return k.write(ctx)
}

func (k *Keeper) renewal() time.Duration {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.stored.Lease / 3
}

func (k *Keeper) run(ctx context.Context) {
	defer close(k.done)
	tick := k.renewal() / 4
	for kv.Sleep(ctx, tick, k.wake) == nil && kv.Sleep(ctx, min(narrowGap, tick), nil) == nil {
		if err := k.Sync(ctx); err != nil && ctx.Err() == nil {
			k.logger.Warn("cannot renew the pin", "error", err)
		}
	}
}

// write stores the present claim. After a revocation it takes a new name.
func (k *Keeper) write(ctx context.Context) error {
	k.mu.Lock()
	k.stored.Renewal++
	next := k.stored
	next.Holder, next.Claim = k.holder, k.claim()
	k.mu.Unlock()

	k.written = time.Time{} // a write that fails may land all the same, so the next is due

	for {
		cond := objstore.Condition{Match: k.version}
		if k.version == "" {
			next.ID, cond = layout.NewID(), objstore.Condition{Absent: true}
			vacate, err := objstore.Occupy(k.store, next.Name())
			if err != nil {
				return err
			}
			k.vacate()
			k.vacate = vacate
		}
		start := time.Now()
		version, err := k.store.Put(ctx, next.Name(), next.encode(), cond)
		if errors.Is(err, objstore.ErrCondition) {
			var found *Stored
			if found, err = Read(ctx, k.store, next.Database, next.ID); err != nil {
				return err
			} else if found == nil || found.Revoked {
				k.logger.Warn("the pin was revoked, so older snapshots and scans may expire")
				k.version = ""
				continue
			}
			version = found.version
			if found.Renewal != next.Renewal {
				k.version = version // an earlier write had landed after all
				continue
			}
		}
		if err != nil {
			return err
		}
		k.version, k.written = version, start
		k.mu.Lock()
		k.stored, k.renewed = next, start
		k.mu.Unlock()
		return nil
	}
}

// Lapse stops renewing the pin, for a process that will read no more.
func (k *Keeper) Lapse() {
	if k != nil {
		k.stop()
	}
}

// Close stops renewing the pin and deletes it. If that fails, it lapses. The
// context of every Sync, under way or to come, must have ended.
func (k *Keeper) Close(ctx context.Context) error {
	if k == nil {
		return nil
	}
	k.stop()
	<-k.done
	_ = k.turn.Acquire(context.WithoutCancel(ctx), 1) // kept for good, so that nothing writes the pin again
	defer k.vacate()
	if !k.Stored() {
		return nil
	}
	return k.store.Delete(ctx, []string{k.stored.Database.Pin(k.ID())})
}

// Drop is Close for a caller whose context may have ended, and who has no use
// for the error.
func (k *Keeper) Drop(ctx context.Context) {
	ctx, cancel := kv.Cleanup(ctx)
	defer cancel()
	if err := k.Close(ctx); err != nil {
		k.logger.Warn("cannot delete the pin, which will lapse instead", "error", err)
	}
}
