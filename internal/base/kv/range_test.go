package kv

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func randomRange(r *rand.Rand) Range {
	bound := func() []byte { return []byte{byte('a' + r.IntN(12))}[:min(r.IntN(8), 1)] }
	return Range{bound(), bound()}
}

func TestRangeSetsAgreeWithTestingEachKey(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		ranges, window := make([]Range, r.IntN(5)), randomRange(r)
		for i := range ranges {
			ranges[i] = randomRange(r)
		}
		set := Union(slices.Clone(ranges))
		within, gaps, overlaps := set.Within(window), set.Gaps(window), false
		for c := byte('a' - 1); c < 'a'+13; c++ {
			key := []byte{c}
			want := slices.ContainsFunc(ranges, func(r Range) bool { return r.Contains(key) })
			_, inSet := set.Find(key)
			_, inWithin := within.Find(key)
			_, inGap := gaps.Find(key)
			if inSet != want || inWithin != (want && window.Contains(key)) || inGap != (!want && window.Contains(key)) {
				t.Fatalf("%q within %q, key %q: set %v, within %v, gap %v", ranges, window, key, inSet, inWithin, inGap)
			}
			overlaps = overlaps || inWithin
		}
		if set.Overlaps(window) != overlaps {
			t.Fatalf("%q overlaps %q: want %v", ranges, window, overlaps)
		}
	}
}

func TestPrefixCarriesPastFullBytes(t *testing.T) {
	for prefix, end := range map[string]string{"ab": "ac", "a\xff\xff": "b", "\xff": "", "": ""} {
		if got := Prefix([]byte(prefix)); string(got.Start) != prefix || string(got.End) != end {
			t.Errorf("Prefix(%q) = %q, want end %q", prefix, got, end)
		}
	}
}

func TestClockFollowsTheStoreButNeverGoesBack(t *testing.T) {
	store := time.UnixMilli(1e12)
	local := store.Add(time.Hour)
	c := NewClock(func() time.Time { return local })
	c.Calibrate(store, time.Millisecond)
	if got := c.Now(); got != TimeOf(store) {
		t.Errorf("a fast clock shows %d, want the store's %d", got, TimeOf(store))
	}
	local = local.Add(-time.Minute)
	if got := c.Now(); got != TimeOf(store) {
		t.Errorf("a clock that was set back shows %d, want %d", got, TimeOf(store))
	}
}
