package kv

import (
	"testing"
	"testing/synctest"
	"time"
)

// withClock runs a test on a clock that has one reading. Changing skew sets the local clock.
func withClock(t *testing.T, test func(t *testing.T, c *Clock, skew *time.Duration)) {
	synctest.Test(t, func(t *testing.T) {
		var skew time.Duration
		c := NewClock(func() time.Time { return time.Now().Add(skew) })
		c.Calibrate(time.Now(), 0)
		test(t, c, &skew)
	})
}

func shows(t *testing.T, c *Clock, want time.Time) {
	t.Helper()
	if got := c.Now().Std(); !got.Equal(want) {
		t.Fatalf("the clock shows %v, want %v", got, want)
	}
}

func TestSettingTheLocalClockOnlyRaisesADoubt(t *testing.T) {
	withClock(t, func(t *testing.T, c *Clock, skew *time.Duration) {
		jumped := c.Watch()
		time.Sleep(time.Hour)
		if c.Doubtful(time.Now()) || jumped() {
			t.Fatal("the passing of time raised a doubt")
		}
		*skew = 24 * time.Hour
		shows(t, c, time.Now())
		if !c.Doubtful(time.Now()) || !jumped() {
			t.Fatal("the jump went unnoticed")
		}
		c.Calibrate(time.Now(), 0)
		shows(t, c, time.Now())
		if c.Doubtful(time.Now()) || c.Jumps() != 1 {
			t.Fatalf("a reading did not settle the doubt, or counted %d jumps", c.Jumps())
		}
	})
}

func TestClockCatchesUpAfterTheMachineSlept(t *testing.T) {
	withClock(t, func(t *testing.T, c *Clock, skew *time.Duration) {
		*skew = time.Hour
		woke := time.Now().Add(time.Hour)
		c.Calibrate(woke.Add(-time.Second), 0) // the store is less exact than the local clock
		shows(t, c, woke)
	})
}

func TestClockRunsBackwardsOnlyWhenReset(t *testing.T) {
	withClock(t, func(t *testing.T, c *Clock, _ *time.Duration) {
		ahead := time.Now().Add(time.Hour)
		c.Raise(TimeOf(ahead))
		c.Calibrate(time.Now(), 0)
		shows(t, c, ahead)
		if c.Lead() != time.Hour {
			t.Fatalf("the clock leads by %v", c.Lead())
		}
		c.Reset()
		shows(t, c, time.Now())
	})
}
