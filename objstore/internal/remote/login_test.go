package remote

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
)

// An issuer takes 4.5 seconds to give out the next numbered token, good for an hour.
type issuer struct {
	asked atomic.Int64
	down  atomic.Bool
}

func (i *issuer) issue(ctx context.Context) (int64, time.Time, error) {
	token := i.asked.Add(1)
	if i.down.Load() {
		return 0, time.Time{}, errors.New("the issuer is down")
	}
	select {
	case <-time.After(4500 * time.Millisecond):
		return token, time.Now().Add(time.Hour), nil
	case <-ctx.Done():
		return 0, time.Time{}, ctx.Err()
	}
}

func withLogin(t *testing.T, story func(*testing.T, *Login[int64], *issuer)) {
	synctest.Test(t, func(t *testing.T) {
		i := new(issuer)
		l := NewLogin(i.issue)
		defer l.Close()
		story(t, l, i)
	})
}

func wantToken(ctx context.Context, t *testing.T, l *Login[int64], want int64, wantErr error) {
	t.Helper()
	if got, err := l.Get(ctx); got != want || !errors.Is(err, wantErr) {
		t.Fatalf("got token %d and %v, want %d and %v", got, err, want, wantErr)
	}
}

func TestSlowLoginOutlastsTheAttemptThatBeganIt(t *testing.T) {
	withLogin(t, func(t *testing.T, l *Login[int64], _ *issuer) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		wantToken(ctx, t, l, 0, context.DeadlineExceeded)
		wantToken(t.Context(), t, l, 1, nil)
	})
}

func TestTokenIsRenewedOnceAndHoldsUpNobody(t *testing.T) {
	withLogin(t, func(t *testing.T, l *Login[int64], _ *issuer) {
		wantToken(t.Context(), t, l, 1, nil)
		time.Sleep(time.Hour - 50*time.Second)
		for range 100 {
			wantToken(t.Context(), t, l, 1, nil)
		}
		time.Sleep(time.Minute)
		wantToken(t.Context(), t, l, 2, nil)
	})
}

func TestOnlyTheRetryOfARefusalWaitsForANewToken(t *testing.T) {
	withLogin(t, func(t *testing.T, l *Login[int64], i *issuer) {
		retry := transfer.Watch(t.Context(), &transfer.Attempt{Failure: Answer(objstore.ErrDenied)})
		wantToken(t.Context(), t, l, 1, nil)
		l.Refused()
		wantToken(t.Context(), t, l, 1, nil)
		for range 100 {
			wantToken(retry, t, l, 2, nil)
			l.Refused()
		}
		if i.asked.Load() != 2 {
			t.Errorf("a burst of refusals made %d logins", i.asked.Load())
		}
	})
}

func TestFailedLoginIsFinalOnlyIfNoneHasWorked(t *testing.T) {
	withLogin(t, func(t *testing.T, l *Login[int64], i *issuer) {
		i.down.Store(true)
		wantToken(t.Context(), t, l, 0, objstore.ErrDenied)
		i.down.Store(false)
		time.Sleep(LoginGap)
		wantToken(t.Context(), t, l, 2, nil)
		i.down.Store(true)
		time.Sleep(LoginGap)
		l.Refused()
		synctest.Wait()
		wantToken(t.Context(), t, l, 2, nil)
		time.Sleep(time.Hour)
		wantToken(t.Context(), t, l, 0, objstore.ErrUnavailable)
	})
}
