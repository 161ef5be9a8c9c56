package hook

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// A sluggish filter takes this long over each row.
type sluggish time.Duration

func (sluggish) Name() string { return "sluggish" }

func (s sluggish) Filter(_, value []byte) ([]byte, bool, error) {
	time.Sleep(time.Duration(s))
	return value, true, nil
}

// filtering returns work that filters one row if it is given the filter, and says whether it was.
func filtering(f sluggish, urgent bool) Work[bool] {
	return Work[bool]{
		Hooks:  Set{Filter: f}.Guarded(),
		Urgent: func() bool { return urgent },
		Attempt: func(_ context.Context, hooks Set) (bool, error) {
			if hooks.Filter == nil {
				return false, nil
			}
			_, _, err := hooks.Filter.Filter([]byte("k"), nil)
			return true, err
		},
	}
}

func TestOnlyUrgentWorkGoesWithoutASlowHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var reports []string
		s := &Supervisor{Report: func(what string, _ error) { reports = append(reports, what) }}
		expect := func(work Work[bool], want bool, within time.Duration) {
			t.Helper()
			began := time.Now()
			if filtered, err := Supervise(t.Context(), s, work); filtered != want || err != nil || time.Since(began) > within {
				t.Fatalf("filtered is %v after %v, with the error %v", filtered, time.Since(began), err)
			}
		}
		expect(filtering(sluggish(time.Minute), false), true, time.Minute)
		expect(filtering(sluggish(time.Minute), true), false, 2*time.Second)
		expect(filtering(0, true), false, 0) // the abandoned call has not returned yet
		time.Sleep(time.Minute)
		expect(filtering(0, true), true, 0)
		if !slices.Equal(reports, []string{"wait for the compaction filter"}) {
			t.Fatalf("got the reports %q", reports)
		}
	})
}

func TestCancelledWorkWaitsOnlyBrieflyForAHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		_, err := Supervise(ctx, new(Supervisor), filtering(sluggish(time.Minute), false))
		if took := time.Since(began); !errors.Is(err, context.DeadlineExceeded) || took > time.Second+grace {
			t.Errorf("got %v after %v", err, took)
		}
		time.Sleep(time.Minute) // until the hook returns
	})
}
