package wasm

import (
	"testing"
	"time"
)

func TestAKeyThatTimedOutIsStoppedEarlyForAWhile(t *testing.T) {
	var s slowKeys
	now := time.Now()
	spin := func(key string, want time.Duration) {
		t.Helper()
		w, start := stopwatch{key: []byte(key)}, now
		for w.lap(now, time.Second, &s) == nil {
			now = now.Add(time.Millisecond)
		}
		if got := now.Sub(start); got != want+time.Millisecond {
			t.Errorf("%s ran for %v, want %v", key, got, want)
		}
	}
	spin("bad", time.Second)
	spin("bad", 10*time.Millisecond)
	spin("other", time.Second)
	now = now.Add(time.Minute)
	spin("bad", time.Second)
	if len(s.until) != 1 {
		t.Errorf("%d keys are remembered", len(s.until))
	}
}

func TestAPauseOfTheProcessFailsNoCall(t *testing.T) {
	w, now := stopwatch{key: []byte("key")}, time.Now()
	for _, lap := range []time.Duration{0, time.Millisecond, time.Hour, time.Millisecond} {
		now = now.Add(lap)
		if err := w.lap(now, time.Second, new(slowKeys)); err != nil {
			t.Fatal(err)
		}
	}
}
