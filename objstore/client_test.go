package objstore_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A rig is a client of a faulty store that holds object "a".
type rig struct {
	*objstore.Client
	store *storetest.Faulty
	meter objstore.Meter
}

func newRig(t *testing.T, faults storetest.Faults, limiter *objstore.Limiter) *rig {
	memory := objstore.NewMemory()
	must(memory.Put(context.Background(), "a", []byte("0123456789"), absent))
	g := &rig{store: storetest.NewFaulty(memory, 1)}
	g.store.SetFaults(faults)
	g.Client = objstore.NewClient(g.store, objstore.ClientOptions{Limiter: limiter, Meter: &g.meter})
	t.Cleanup(func() { g.Close() })
	return g
}

// delay holds each request, before or after it is applied, as long as f says.
func (g *rig) delay(after bool, f func(storetest.Event) time.Duration) {
	g.store.SetHook(func(ctx context.Context, e storetest.Event) error {
		if e.After != after {
			return nil
		}
		select {
		case <-time.After(f(e)):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

func (g *rig) read(ctx context.Context) error {
	dst := make([]byte, 4)
	if err := g.ReadAt(ctx, "a", dst, 3); err != nil || string(dst) == "3456" {
		return err
	}
	return fmt.Errorf("read %q", dst)
}

func takes(t *testing.T, least, most time.Duration, f func()) {
	t.Helper()
	start := time.Now()
	f()
	if time.Since(start) < least || time.Since(start) > most {
		t.Errorf("took %v, want %v to %v", time.Since(start), least, most)
	}
}

func TestRetriesHideFaultsAndAreCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{Delay: 20 * time.Millisecond, Unavailable: 0.1, CutBody: 0.1, Hang: 0.01}, nil)
		for range 500 {
			wantError(t, g.read(t.Context()), nil, "")
		}
		g.Close()
		if u := g.meter.Usage(); u.Retries == 0 || u.Hedges == 0 || u.Get.Requests != 500+u.Retries+u.Hedges || int(u.Get.Requests) != g.store.Requests() {
			t.Errorf("counted %+v of %d requests", u, g.store.Requests())
		}
	})
}

func TestAnswersAndFinalErrorsAreNotRetried(t *testing.T) {
	for _, kind := range []error{objstore.ErrFull, objstore.ErrNotExist, storetest.ErrKilled} {
		g := newRig(t, storetest.Faults{}, nil)
		g.store.SetHook(func(context.Context, storetest.Event) error { return kind })
		wantError(t, g.read(t.Context()), kind, "read a in mem://")
		if g.store.Requests() != 1 {
			t.Errorf("%v was retried", kind)
		}
	}
}

func TestCallsEndWithPatienceOrContext(t *testing.T) {
	for _, faults := range []storetest.Faults{{Outage: true}, {Hang: 1}} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t, faults, nil)
			takes(t, 9*time.Second, 11*time.Second, func() { wantError(t, g.read(t.Context()), objstore.ErrUnavailable, "gave up") })
			if n := g.store.Requests(); n < 2 || n > 30 {
				t.Errorf("made %d requests", n)
			}
			takes(t, 9*time.Second, 11*time.Second, func() {
				_, err := g.Get(t.Context(), "a", "")
				wantError(t, err, objstore.ErrUnavailable, "gave up")
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			takes(t, time.Second, time.Second, func() { wantError(t, g.read(ctx), context.DeadlineExceeded, "") })
			g.store.SetFaults(storetest.Faults{})
			wantError(t, g.read(t.Context()), nil, "")
		})
	}
}

func TestCallsWaitForALockedNameWhileTheStoreAnswers(t *testing.T) {
	for lock, want := range map[time.Duration]error{time.Minute: nil, time.Hour: objstore.ErrUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			g, free := newRig(t, storetest.Faults{}, nil), time.Now().Add(lock)
			g.delay(false, func(e storetest.Event) time.Duration {
				if e.Name != "a" {
					return 0
				}
				return time.Until(free)
			})
			takes(t, time.Minute, 95*time.Second, func() {
				var wg sync.WaitGroup
				wg.Go(func() { _, err := g.Get(t.Context(), "a", ""); wantError(t, err, want, "") })
				wg.Go(func() { _, err := g.Put(t.Context(), "a", nil, objstore.Condition{}); wantError(t, err, want, "") })
				wg.Wait()
			})
		})
	}
}

func TestACallOutlivesAFreezeOfItsProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{Latency: time.Millisecond}, nil)
		g.store.Freeze()
		time.AfterFunc(time.Hour, g.store.Thaw)
		wantError(t, g.read(t.Context()), nil, "")
	})
}

func TestSlowLinksFinishLargeBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{}, nil)
		g.store.SetHook(func(ctx context.Context, e storetest.Event) error {
			if e.After {
				return nil
			}
			transfer.Announce(ctx, 16<<20)
			time.Sleep(time.Minute)
			if e.N == 1 {
				return objstore.ErrUnavailable
			}
			return ctx.Err()
		})
		must(g.Put(t.Context(), "large", make([]byte, 16<<20), absent))
		must(g.Get(t.Context(), "large", ""))
	})
}

// s3Latency draws from the measured times of small GETs in us-east-1.
func s3Latency(u float64) time.Duration {
	shares, millis := []float64{0, .5, .9, .97, .99, 1}, []float64{18.9, 24.3, 32.5, 42, 76.8, 126}
	i, _ := slices.BinarySearch(shares, u)
	i = max(i, 1)
	return time.Duration(1e6 * (millis[i-1] + (millis[i]-millis[i-1])*(u-shares[i-1])/(shares[i]-shares[i-1])))
}

func TestHedgingCutsTheTailOnABudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{}, nil)
		g.delay(false, func(e storetest.Event) time.Duration {
			return s3Latency(rand.New(rand.NewPCG(uint64(e.N), 7)).Float64())
		})
		took := make([]time.Duration, 10_000)
		for i := range took {
			start := time.Now()
			wantError(t, g.read(t.Context()), nil, "")
			took[i] = time.Since(start)
		}
		slices.Sort(took)
		p99, p999, hedges := took[9900], took[9990], g.meter.Usage().Hedges
		t.Logf("p99 %v, p99.9 %v, %d hedges", p99, p999, hedges)
		if p99 > 66*time.Millisecond || p999 > 80*time.Millisecond || hedges > 600 {
			t.Error("want at most 66ms, 80ms and 600; without hedges they are 77ms and 121ms")
		}
	})
}

func TestASlowingStoreIsNotSentTwiceTheLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{}, nil)
		g.delay(false, func(e storetest.Event) time.Duration { return time.Duration(10+e.N) * time.Millisecond })
		for range 1000 {
			wantError(t, g.read(t.Context()), nil, "")
		}
		if n := g.meter.Usage().Hedges; n == 0 || n > 90 {
			t.Errorf("sent %d hedges", n)
		}
	})
}

func TestHedgedPutSucceedsIfEitherRequestDoes(t *testing.T) {
	const usual, ms = 30 * time.Millisecond, time.Millisecond
	for name, c := range map[string]struct {
		applied, forbidden bool // the first request is applied before its delay; no hedge is allowed
		size               int
		delay, most        time.Duration
		want               error
		hedges             int64
	}{
		"the first is stuck":        {delay: time.Second, most: 61 * ms, hedges: 1},
		"its reply is a bit late":   {applied: true, delay: 80 * ms, most: 80 * ms, hedges: 1},
		"its reply is very late":    {applied: true, delay: time.Second, most: 91 * ms, want: objstore.ErrCondition, hedges: 1},
		"no twin is allowed":        {forbidden: true, delay: time.Second, most: time.Second},
		"it is slow for its size":   {size: 1 << 20, delay: time.Second, most: time.Second},
		"it is as fast as is usual": {delay: usual, most: usual},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				g := newRig(t, storetest.Faults{}, nil)
				g.delay(c.applied, func(e storetest.Event) time.Duration {
					if e.N == 33 {
						return c.delay
					}
					return usual
				})
				for i := range 32 {
					must(g.PutHedged(t.Context(), fmt.Sprint(i), nil, absent, nil))
				}
				takes(t, usual, c.most, func() {
					_, err := g.PutHedged(t.Context(), "slot", make([]byte, c.size), absent, func() bool { return !c.forbidden })
					wantError(t, err, c.want, "")
				})
				must(g.Get(t.Context(), "slot", ""))
				if g.meter.Usage().Hedges != c.hedges {
					t.Errorf("sent %d hedges", g.meter.Usage().Hedges)
				}
			})
		})
	}
}

// flood starts reads that run until the returned function is called.
func flood(g *rig, n int) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for range n {
		wg.Go(func() { _ = g.read(ctx) })
	}
	synctest.Wait()
	return func() { cancel(); wg.Wait() }
}

func TestAFloodOfReadsIsBoundedAndDelaysNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{Latency: time.Second}, nil)
		defer flood(g, 2000)()
		if n := g.store.Requests(); n < 150 || n > 256 {
			t.Errorf("%d reads are in flight", n)
		}
		takes(t, 2*time.Second, 2*time.Second, func() {
			var writers sync.WaitGroup
			for i := range 50 {
				writers.Go(func() { must(g.Put(t.Context(), fmt.Sprint(i), nil, absent)) })
			}
			writers.Wait()
			must(g.Get(t.Context(), "a", ""))
		})
	})
}

func TestHungClientsCannotStarveOneThatSharesTheirLimiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, inFlight := objstore.NewLimiter(32), 0
		for range 5 {
			hung := newRig(t, storetest.Faults{Hang: 1}, limiter)
			defer flood(hung, 100)()
			inFlight += hung.store.Requests()
			takes(t, 0, 0, func() { wantError(t, newRig(t, storetest.Faults{}, limiter).read(t.Context()), nil, "") })
		}
		if inFlight > 32+5*2 {
			t.Errorf("%d reads are in flight", inFlight)
		}
	})
}

func TestAQueueIsGivenUpOnlyIfItDoesNotMove(t *testing.T) {
	for faults, want := range map[storetest.Faults]error{{Latency: time.Second}: nil, {Hang: 1}: objstore.ErrUnavailable} {
		synctest.Test(t, func(t *testing.T) {
			g := newRig(t, faults, objstore.NewLimiter(1))
			takes(t, 10*time.Second, 30*time.Second, func() {
				var wg sync.WaitGroup
				for range 60 {
					wg.Go(func() { wantError(t, g.read(t.Context()), want, "") })
				}
				wg.Wait()
			})
		})
	}
}

func TestListsAndDeletesOfAnySizeAreBilled(t *testing.T) {
	g := newRig(t, storetest.Faults{PageSize: 1000}, nil)
	before := g.meter.Usage()
	for i := range 2499 {
		must(g.Put(t.Context(), fmt.Sprint(i), []byte("xy"), absent))
	}
	wantError(t, g.read(t.Context()), nil, "")
	var names []string
	for a, err := range g.ListAll(t.Context(), "") {
		names = append(names, must(a, err).Name)
	}
	wantError(t, g.Delete(t.Context(), names), nil, "")
	used := g.meter.Usage().Sub(before)
	want := objstore.Usage{Get: objstore.Count{Requests: 1, Bytes: 4}, Put: objstore.Count{Requests: 2499, Bytes: 4998}, List: objstore.Count{Requests: 3}, Delete: objstore.Count{Requests: 3}}
	if used != want || math.Abs(used.Dollars()-0.0125104) > 1e-12 || used.Sub(want) != (objstore.Usage{}) || len(must(g.List(t.Context(), "", "")).Objects) > 0 {
		t.Errorf("used %+v, $%v", used, used.Dollars())
	}
}

func TestProbeToleratesItsOwnRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{Delay: 10 * time.Millisecond, LostReply: 0.2, Late: 0.1, LateBy: 100 * time.Millisecond, Conflict: 0.1}, nil)
		for i := range 200 {
			wantError(t, objstore.Probe(t.Context(), g, fmt.Sprint("probe", i)), nil, "")
		}
		g.store.Wait()
	})
}

// lax is a store that changes each condition before it obeys it.
type lax struct {
	objstore.Store
	change func(*objstore.Condition)
}

func (l lax) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	l.change(&cond)
	return l.Store.Put(ctx, name, data, cond)
}

func TestProbeNamesTheMissingGuarantee(t *testing.T) {
	for text, change := range map[string]func(*objstore.Condition){
		"ignores If-None-Match": func(c *objstore.Condition) { c.Absent = false },
		"ignores If-Match":      func(c *objstore.Condition) { c.Match = "" },
		"wrongly refuses If-Match": func(c *objstore.Condition) {
			if c.Match != "" {
				c.Match += "?"
			}
		},
	} {
		s := lax{objstore.NewMemory(), change}
		wantError(t, objstore.Probe(t.Context(), s, "probe"), objstore.ErrInvalid, text)
		if _, err := s.Get(t.Context(), "probe", ""); !errors.Is(err, objstore.ErrNotExist) {
			t.Error("the probe is left")
		}
	}
}
