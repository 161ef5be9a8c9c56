package objstore_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// refuse fails the requests that picks chooses.
func (g *rig) refuse(err error, picks func(storetest.Event) bool) {
	g.store.SetHook(func(_ context.Context, e storetest.Event) error {
		if picks(e) {
			return err
		}
		return nil
	})
}

func (g *rig) put(ctx context.Context) error {
	_, err := g.Put(ctx, "b", nil, always)
	return err
}

func TestARefusalIsBelievedOnlyOfWhatHasNeverWorked(t *testing.T) {
	for _, refusal := range []error{objstore.ErrDenied, objstore.ErrInvalid} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t, storetest.Faults{}, nil)
			believed := func(call func(context.Context) error) {
				t.Helper()
				takes(t, 0, 100*time.Millisecond, func() {
					err := call(t.Context())
					if !errors.Is(err, refusal) || errors.Is(err, objstore.ErrUnavailable) {
						t.Errorf("got %v, want a plain %v", err, refusal)
					}
				})
			}
			doubted := func(call func(context.Context) error) {
				t.Helper()
				err := call(t.Context())
				wantError(t, err, objstore.ErrUnavailable, refusal.Error())
				if errors.Is(err, objstore.ErrInvalid) || errors.Is(err, objstore.ErrDenied) != errors.Is(refusal, objstore.ErrDenied) {
					t.Errorf("%v matches the wrong errors", err)
				}
			}
			everything := func(storetest.Event) bool { return true }
			puts := func(e storetest.Event) bool { return e.Op == storetest.Put }

			g.refuse(refusal, everything)
			believed(g.read)
			g.refuse(refusal, puts)
			must(g.Get(t.Context(), "a", ""))
			believed(g.put)

			g.refuse(refusal, everything)
			doubted(g.read)
			doubted(g.put)

			g.store.SetHook(nil)
			wantError(t, g.put(t.Context()), nil, "")
			g.refuse(refusal, puts)
			doubted(g.put)
		})
	}
}

func TestStrayRefusalsAreHiddenAndToldToTheNextAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{}, nil)
		g.store.SetHook(func(ctx context.Context, _ storetest.Event) error {
			if errors.Is(transfer.Failure(ctx), objstore.ErrDenied) {
				return nil
			}
			return objstore.ErrDenied
		})
		wantError(t, g.put(t.Context()), nil, "")
		g.store.SetHook(nil)
		g.store.SetFaults(storetest.Faults{Refused: 0.3})
		for range 200 {
			wantError(t, g.put(t.Context()), nil, "")
		}
		if n := g.meter.Usage().Retries; n < 50 {
			t.Errorf("only %d requests were refused", n)
		}
	})
}

func TestABadNameStaysInvalidOnAStoreThatHasWorked(t *testing.T) {
	g := newRig(t, storetest.Faults{}, nil)
	wantError(t, g.put(t.Context()), nil, "")
	_, err := g.Put(t.Context(), "../b", nil, always)
	wantError(t, err, objstore.ErrInvalid, "name")
}

func TestProbeBelievesAStoreThatRefusesACondition(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{}, nil)
		g.refuse(objstore.ErrInvalid, func(e storetest.Event) bool { return e.Cond.Match != "" })
		wantError(t, objstore.Probe(t.Context(), g, "probe"), objstore.ErrInvalid, "If-Match")
	})
}

func TestAStoreThatHangsOnlyWritesIsReportedSoon(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{}, nil)
		g.delay(false, func(e storetest.Event) time.Duration {
			if e.Op == storetest.Put {
				return time.Hour
			}
			return 0
		})
		takes(t, 9*time.Second, 11*time.Second, func() { wantError(t, g.put(t.Context()), objstore.ErrUnavailable, "gave up") })
	})
}
