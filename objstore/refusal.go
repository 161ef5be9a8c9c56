package objstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

// quickTries is how often a kind of request that has never worked is refused
// before the refusal is believed.
const quickTries = 3

// refused reports whether the store, and not a check of the arguments, turned a
// request down.
func refused(err error) bool {
	if err == nil || retryable(err) || errors.Is(err, address.ErrMalformed) {
		return false
	}
	return errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid)
}

// A record holds the kinds of request that a store has carried out. Stores
// refuse good requests while they restart, or when a token or a clock slips, so a
// refusal of one of these kinds says nothing about the caller's settings.
type record [opCount]atomic.Bool

func (r *record) of(o op) *atomic.Bool {
	if o == opRead {
		o = opGet
	}
	return &r[o]
}

func (r *record) has(o op) bool { return r.of(o).Load() }

func (r *record) add(o op) {
	if !r.has(o) { // a write for each request would slow reads on other cores
		r.of(o).Store(true)
	}
}

type trialKey struct{}

// onTrial returns a context for requests that test what a store supports, and
// whose refusal is therefore believed whatever has worked before.
func onTrial(ctx context.Context) context.Context { return context.WithValue(ctx, trialKey{}, true) }

// doubts counts a refusal, and reports whether to take it for a passing fault.
func (t *retrier) doubts(ctx context.Context) bool {
	c := t.client
	t.refusals++
	if c.worked.has(t.op) && ctx.Value(trialKey{}) == nil {
		return true
	}
	// A store that now refuses reads as well is not objecting to this kind of request.
	if t.refusals == quickTries-1 && c.worked.has(opGet) {
		t.refusesAll = !answered(c.ask(ctx, absentName, firstTimeout))
	}
	return t.refusesAll
}

// asUnavailable turns a refusal into an error that callers retry. It keeps the
// text, and ErrDenied, but not ErrInvalid.
func asUnavailable(refusal error) error {
	const format = "%w: the store refuses a request, though it has worked before: "
	if errors.Is(refusal, ErrInvalid) {
		return fmt.Errorf(format+"%s", ErrUnavailable, refusal.Error())
	}
	return fmt.Errorf(format+"%w", ErrUnavailable, refusal)
}
