package storetest_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var absent = objstore.Condition{Absent: true}

// scene runs a story in a bubble. stored returns what the real store has in "a".
func scene(t *testing.T, faults storetest.Faults, story func(t *testing.T, f *storetest.Faulty, stored func() string)) {
	synctest.Test(t, func(t *testing.T) {
		s := objstore.NewMemory()
		f := storetest.NewFaulty(s, 1)
		f.SetFaults(faults)
		story(t, f, func() string {
			o, _ := s.Get(t.Context(), "a", "")
			return string(o.Data)
		})
	})
}

func TestFaultyConformsBehindRetries(t *testing.T) {
	storetest.Run(t, func(*testing.T) objstore.Store {
		f := storetest.NewFaulty(objstore.NewMemory(), 1)
		f.SetFaults(storetest.Faults{Conflict: 0.02, CutBody: 0.02, PageSize: 100})
		return f
	})
}

func TestEachFaultFailsAWriteInItsOwnWay(t *testing.T) {
	for name, c := range map[string]struct {
		faults     storetest.Faults
		now, later string
	}{
		"outage":     {storetest.Faults{Outage: true}, "", ""},
		"503":        {storetest.Faults{Unavailable: 1}, "", ""},
		"409":        {storetest.Faults{Conflict: 1}, "", ""},
		"lost reply": {storetest.Faults{LostReply: 1}, "x", "x"},
		"late write": {storetest.Faults{Late: 1}, "", "x"},
	} {
		scene(t, c.faults, func(t *testing.T, f *storetest.Faulty, stored func() string) {
			data := []byte("x")
			_, err := f.Put(t.Context(), "a", data, absent)
			data[0] = 'y'
			now := stored()
			f.Wait()
			if !errors.Is(err, objstore.ErrUnavailable) || now != c.now || stored() != c.later || !strings.Contains(f.Trace(), name) {
				t.Errorf("%s: got %v, then %q, then %q\n%s", name, err, now, stored(), f.Trace())
			}
		})
	}
}

func TestCutBodyLeavesJunk(t *testing.T) {
	scene(t, storetest.Faults{CutBody: 1}, func(t *testing.T, f *storetest.Faulty, _ func() string) {
		_, put := f.Put(t.Context(), "a", []byte("abcd"), absent)
		dst := make([]byte, 4)
		if err := f.ReadAt(t.Context(), "a", dst, 0); put != nil || !errors.Is(err, objstore.ErrUnavailable) || string(dst) == "abcd" {
			t.Errorf("got %q, %v, %v", dst, put, err)
		}
	})
}

func TestFrozenWriteLandsOnThawHoweverStale(t *testing.T) {
	scene(t, storetest.Faults{}, func(t *testing.T, f *storetest.Faulty, stored func() string) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		f.Freeze()
		go f.Put(ctx, "a", []byte("x"), absent) //nolint:errcheck // only its effect matters
		time.Sleep(time.Hour)
		before := stored()
		f.Thaw()
		synctest.Wait()
		if before != "" || stored() != "x" {
			t.Errorf("stored %q while frozen and %q after", before, stored())
		}
	})
}

func TestKillEndsEveryRequestAndAppliesNone(t *testing.T) {
	for _, faults := range []storetest.Faults{{Late: 1}, {Hang: 1}, {Latency: time.Hour}} {
		scene(t, faults, func(t *testing.T, f *storetest.Faulty, stored func() string) {
			time.AfterFunc(time.Nanosecond, f.Kill)
			_, err := objstore.NewClient(f, objstore.ClientOptions{}).Put(t.Context(), "a", []byte("x"), absent)
			f.Wait()
			if !errors.Is(err, storetest.ErrKilled) || stored() != "" {
				t.Errorf("%+v: got %v and stored %q", faults, err, stored())
			}
		})
	}
}

func TestHookCanCrashEitherSideOfARequest(t *testing.T) {
	for after, want := range map[bool]string{false: "", true: "x"} {
		scene(t, storetest.Faults{}, func(t *testing.T, f *storetest.Faulty, stored func() string) {
			f.SetHook(func(_ context.Context, e storetest.Event) error {
				if e.N == 1 && e.Op == storetest.Put && e.Name == "a" && e.After == after {
					f.Kill()
				}
				return nil
			})
			if _, err := f.Put(t.Context(), "a", []byte("x"), absent); !errors.Is(err, storetest.ErrKilled) || stored() != want {
				t.Errorf("after=%v: got %v and stored %q", after, err, stored())
			}
		})
	}
}

func TestASeedRepeatsItsBoundedTrace(t *testing.T) {
	var traces []string
	for range 2 {
		scene(t, storetest.Faults{Delay: time.Second, Unavailable: 0.3}, func(t *testing.T, f *storetest.Faulty, _ func() string) {
			for range 1500 {
				_, _ = f.Get(t.Context(), "a", "")
			}
			if f.Requests() != 1500 || f.Requests(storetest.Put) != 0 || strings.Count(f.Trace(), "\n") != 1000 {
				t.Errorf("counted %d requests in %d lines", f.Requests(), strings.Count(f.Trace(), "\n"))
			}
			traces = append(traces, f.Trace())
		})
	}
	if len(slices.Compact(traces)) != 1 {
		t.Error("the traces differ")
	}
}
