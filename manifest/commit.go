package manifest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// ErrUnchanged is what an edit returns when the state is already as it should
// be. The commit then succeeds without a write.
var ErrUnchanged = errors.New("nothing to change")

const (
	// maxPause caps the pause between commits that lets slower processes in.
	maxPause = 500 * time.Millisecond
	// looksPerGap is how often a process that waits for its turn reads the manifest, on
	// a store that needs a gap between two writes.
	looksPerGap = 10
)

// A request is one call of Commit.
type request struct {
	id    layout.ID
	epoch layout.Epoch
	edit  func(*State) error

	done  bool // guarded by Object.mu, as are the next two
	state *State
	err   error
}

// Commit applies edit to a copy of the stored state and swaps it in, starting
// again whenever a rival gets there first. The copy already has its new version.
// Commit returns the state that it stored, or a later one.
//
// With an epoch, it fails with kv.ErrFenced unless that role is still held, and
// applies the edit at most once. With epoch zero the edit must be idempotent.
// After an error the edit may still have been applied.
//
// Edits that wait at the same time share one version, so one may run on the goroutine
// of another.
func (o *Object) Commit(ctx context.Context, epoch layout.Epoch, edit func(*State) error) (*State, error) {
	r := &request{id: layout.NewID(), epoch: epoch, edit: edit}
	o.mu.Lock()
	o.waiting = append(o.waiting, r)
	o.mu.Unlock()

	err := o.lead(ctx, r)

	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting = slices.DeleteFunc(o.waiting, func(each *request) bool { return each == r })
	if r.done {
		return r.state, r.err
	}
	return nil, err
}

// lead commits r, along with the requests that can share its swap, unless an earlier
// leader has done so. If it fails, those others go on waiting for their own turns.
func (o *Object) lead(ctx context.Context, r *request) error {
	if err := o.turn.Acquire(ctx, 1); err != nil {
		return context.Cause(ctx)
	}
	defer o.turn.Release(1)
	for !r.done { // only the holder of the turn sets it
		if err := o.commitGroup(ctx, r); err != nil {
			return err
		}
	}
	return nil
}

// commitGroup makes one swap, which leaves r out if an older request has its epoch.
func (o *Object) commitGroup(ctx context.Context, r *request) error {
	for losses := 0; ; losses++ {
		if wait := time.Until(o.quietUntil); wait > 0 {
			if err := kv.Sleep(ctx, wait, nil); err != nil {
				return err
			}
		}
		base, start, err := o.readWhenWritable(ctx)
		if err != nil {
			return err
		}
		next, outcomes := o.editAll(base.state, r)
		if next != base.state {
			err = o.swap(ctx, next, base.state, objstore.Condition{Match: base.version})
		}
		pause := rand.N(min(time.Since(start), maxPause) + 1)
		if errors.Is(err, objstore.ErrCondition) || o.crowdedOut(ctx, base, err) {
			if losses > 0 {
				o.quietUntil = time.Now().Add(pause)
			}
			continue
		} else if err != nil {
			return err
		}
		if next != base.state {
			o.quietUntil = time.Now().Add(o.store.Traits().RewriteGap + pause)
		}
		o.finish(next, outcomes)
		return nil
	}
}

// crowdedOut reports whether a swap failed because rivals kept writing. A store that needs a
// gap between writes then turns it away without looking at its condition.
func (o *Object) crowdedOut(ctx context.Context, base *reading, err error) bool {
	if o.store.Traits().RewriteGap == 0 || !errors.Is(err, kv.ErrUnavailable) || errors.Is(err, objstore.ErrFull) {
		return false
	}
	now, err := o.read(ctx)
	return err == nil && now.version != base.version
}

// readWhenWritable reads the manifest once the store will take another write to it, and
// says when that read began. Until then it keeps looking, so that it learns closely when
// a rival commits, and is first in line after that.
//
// Reading first also keeps a store that accepts If-Match on a missing object from
// bringing a removed manifest back.
func (o *Object) readWhenWritable(ctx context.Context) (*reading, time.Time, error) {
	gap := o.store.Traits().RewriteGap
	// Rivals that take turns could keep this one waiting for ever, so it tries now and then.
	for giveUp := time.Now().Add(3 * gap); ; {
		start := time.Now()
		base, err := o.read(ctx)
		if err != nil {
			return nil, start, err
		}
		wait := gap - time.Since(base.stored)
		if base.ours { // a quarter of a gap more lets any rival who is waiting go first
			wait = max(wait, time.Until(o.quietUntil)+gap/4)
		}
		if wait > gap/looksPerGap && start.Before(giveUp) {
			if err := kv.Sleep(ctx, gap/looksPerGap, nil); err != nil {
				return nil, start, err
			}
			continue
		}
		if wait > 0 {
			err = kv.Sleep(ctx, wait, nil)
		}
		return base, start, err
	}
}

// editAll returns the state that follows base, which is base itself if nothing changes,
// and what each request that took part will have come to once that is stored.
func (o *Object) editAll(base *State, leader *request) (*State, map[*request]error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	state, outcomes := base, map[*request]error{}
	for _, r := range o.group(leader) {
		next, err := r.apply(state, base.Version+1)
		if err == nil {
			err = o.CheckFormat(next)
		}
		if err == nil {
			state = next
		} else if errors.Is(err, ErrUnchanged) {
			err = nil
		}
		outcomes[r] = err
	}
	return state, outcomes
}

// group returns the requests that share the leader's swap: the oldest of each epoch, and
// then one that has none. That one comes last, because it may record what its version holds.
//
// A role remembers only its last commit, so a second request of an epoch must wait until
// the first knows its fate.
func (o *Object) group(leader *request) (group []*request) {
	var last *request
	for _, r := range o.waiting {
		switch {
		case r.done:
		case r.epoch != 0:
			if !slices.ContainsFunc(group, func(older *request) bool { return older.epoch == r.epoch }) {
				group = append(group, r)
			}
		case last == nil || r == leader:
			last = r
		}
	}
	if last != nil {
		group = append(group, last)
	}
	return group
}

func (o *Object) finish(state *State, outcomes map[*request]error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for r, err := range outcomes {
		r.done, r.err = true, err
		if err == nil {
			r.state = state
		}
	}
}

// apply returns a copy of base with the request's edit, and the given version.
func (r *request) apply(base *State, version layout.Version) (*State, error) {
	role := base.Role(r.epoch)
	switch {
	case base.Commit == r.id || role != nil && role.Commit == r.id:
		return nil, ErrUnchanged // an attempt whose reply was lost had landed
	case r.epoch != 0 && role == nil:
		return nil, fmt.Errorf("%w: another process has taken over", kv.ErrFenced)
	}
	next := base.Clone()
	next.Version, next.Commit = version, r.id
	if role != nil {
		next.Role(r.epoch).Commit = r.id
	}
	return next, r.edit(next)
}
