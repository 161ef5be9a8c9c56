package objstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/slatekv/slatekv/objstore/internal/address"
)

// refusalTries is how often a kind of request that has never worked is refused
// before the refusal is believed.
const refusalTries = 3

// refused reports whether the store, and not a check of the arguments, turned a
// request down.
func refused(err error) bool {
	if err == nil || retryable(err) || errors.Is(err, address.ErrMalformed) {
		return false
	}
	return errors.Is(err, ErrDenied) || errors.Is(err, ErrInvalid)
}

// An opSet holds the kinds of request that a store has carried out. Stores
// refuse good requests while they restart, or when a token or a clock slips, so a
// refusal of one of these kinds says nothing about the caller's settings.
type opSet [opCount]atomic.Bool

func (r *opSet) of(o op) *atomic.Bool {
	if o == opRead {
		o = opGet
	}
	return &r[o]
}

// has takes a read that has worked as proof of listing too. A reader lists only when it
// falls behind, so it may have run for days before its first listing.
func (r *opSet) has(o op) bool { return r.of(o).Load() || o == opList && r.has(opGet) }

func (r *opSet) add(o op) {
	if !r.has(o) { // a write for each request would slow reads on other cores
		r.of(o).Store(true)
	}
}

type probingKey struct{}

// whileProbing returns a context for requests that test what a store supports, and
// whose refusal is therefore believed whatever has worked before.
func whileProbing(ctx context.Context) context.Context {
	return context.WithValue(ctx, probingKey{}, true)
}

// isTransient counts a refusal, and reports whether to take it for a passing fault.
func (t *retrier) isTransient(ctx context.Context) bool {
	c := t.client
	t.refusals++
	if c.worked.has(t.op) && ctx.Value(probingKey{}) == nil {
		return true
	}
	// A store that now refuses reads as well is not objecting to this kind of request.
	if t.refusals == refusalTries-1 && c.worked.has(opGet) {
		t.refusesAll = !answered(c.ping(ctx, absentName, firstTimeout))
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
