package objstore_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/internal/transfer"
	"github.com/slatekv/slatekv/objstore/storetest"
)

const mbit, mib = 1_000_000, 1 << 20

// needs returns how long a link takes for so many bytes.
func needs(bytes int, bitsPerSecond int64) time.Duration {
	return time.Duration(float64(bytes) * 8 / float64(bitsPerSecond) * float64(time.Second))
}

// inOrder starts n calls one after the other, and returns how long each took to end.
func inOrder(n int, call func(i int)) []time.Duration {
	began, took := time.Now(), make([]time.Duration, n)
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() {
			call(i)
			took[i] = time.Since(began)
		})
		time.Sleep(time.Microsecond)
	}
	group.Wait()
	return took
}

// A muted store reports no progress, as a user's own does not. If buffered is
// set it reports each upload at once, as one behind a proxy with large buffers does.
type muted struct {
	objstore.Store
	buffered bool
}

func mute(ctx context.Context) context.Context { return transfer.Watch(ctx, new(transfer.Attempt)) }

func (m muted) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	if m.buffered {
		transfer.Moved(ctx, len(data))
	}
	return m.Store.Put(mute(ctx), name, data, cond)
}

func (m muted) Get(ctx context.Context, name string, unless objstore.Version) (objstore.Object, error) {
	return m.Store.Get(mute(ctx), name, unless)
}

func (m muted) ReadAt(ctx context.Context, name string, dst []byte, off int64) error {
	return m.Store.ReadAt(mute(ctx), name, dst, off)
}

func thinLink(bitsPerSecond int64) storetest.Faults {
	return storetest.Faults{Latency: 25 * time.Millisecond, Link: storetest.NewLink(bitsPerSecond)}
}

func TestOnAThinLinkTheOldestFinishesFirstAndSmallRequestsGetThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, data := newRig(t, thinLink(mbit), nil), make([]byte, 4*mib)
		version := must(g.Put(t.Context(), "manifest", nil, absent))
		var swap sync.WaitGroup
		swap.Go(func() {
			time.Sleep(10 * time.Second)
			takes(t, 0, 4*time.Second, func() { must(g.Put(t.Context(), "manifest", data[:100<<10], objstore.Condition{Match: version})) })
		})
		took := inOrder(32, func(int) { must(g.Put(t.Context(), "slot", data, always)) })
		swap.Wait()
		// Three are in flight at a time, after a few seconds in which all were.
		for i, d := range took {
			if most := needs((i+3)*len(data), mbit) + 5*time.Second; d > most {
				t.Errorf("upload %d took %v, want at most %v", i, d, most)
			}
		}
	})
}

func TestTransfersFollowALinkThatSlowsAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, data := newRig(t, storetest.Faults{}, nil), make([]byte, mib)
		for _, speed := range []int64{1000 * mbit, mbit, 1000 * mbit, mbit / 8} {
			g.store.SetFaults(thinLink(speed))
			takes(t, 0, needs(64*mib, speed)*5/4, func() {
				inOrder(64, func(int) { must(g.Put(t.Context(), "large", data, always)) })
			})
			takes(t, 0, needs(64*mib, speed)*5/4, func() {
				inOrder(64, func(int) { wantError(t, g.ReadAt(t.Context(), "large", make([]byte, mib), 0), nil, "") })
			})
		}
	})
}

func TestAFastLinkCarriesEverythingAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = 100 * time.Millisecond
		g, data := newRig(t, storetest.Faults{Latency: latency}, nil), make([]byte, mib)
		for range 3 {
			takes(t, latency, latency+time.Millisecond, func() {
				inOrder(64, func(int) { must(g.Put(t.Context(), "large", data, always)) })
			})
		}
	})
}

func TestAStoreThatIsSlowAtAnyLoadGetsManyTransfersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const latency = 5 * time.Second
		g, data := newRig(t, storetest.Faults{Latency: latency}, nil), make([]byte, mib/2)
		takes(t, 0, 20*latency, func() {
			inOrder(32, func(int) {
				for range 10 {
					must(g.Put(t.Context(), "large", data, always))
				}
			})
		})
	})
}

func TestTransfersWhoseProgressIsHiddenFinishToo(t *testing.T) {
	type load struct {
		buffered    bool
		op          storetest.Op
		count, size int
	}
	for _, c := range []load{
		{true, storetest.Put, 32, 4 * mib}, {true, storetest.Put, 32, 60 << 10}, {false, storetest.Put, 32, 4 * mib},
		{false, storetest.ReadAt, 64, mib}, {false, storetest.ReadAt, 190, 32 << 10}, {false, storetest.Get, 16, 4 * mib},
	} {
		for _, speed := range []int64{mbit, 10 * mbit} {
			t.Run(fmt.Sprint(c, speed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					g, data := newRig(t, storetest.Faults{}, nil), make([]byte, c.size)
					must(g.Put(t.Context(), "large", data, always))
					g.store.SetFaults(thinLink(speed))
					client := objstore.NewClient(muted{g.store, c.buffered}, objstore.ClientOptions{})
					defer client.Close()
					takes(t, 0, 2*needs(c.count*c.size, speed), func() {
						inOrder(c.count, func(int) {
							var err error
							switch c.op {
							case storetest.Put:
								_, err = client.Put(t.Context(), "large", data, always)
							case storetest.Get:
								_, err = client.Get(t.Context(), "large", "")
							default:
								err = client.ReadAt(t.Context(), "large", make([]byte, c.size), 0)
							}
							wantError(t, err, nil, "")
						})
					})
				})
			})
		}
	}
}

func TestNoHedgesWhileBandwidthIsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, thinLink(mbit), nil)
		must(g.Put(t.Context(), "large", make([]byte, 4*mib), absent))
		read := func() { wantError(t, g.ReadAt(t.Context(), "large", make([]byte, 16<<10), 0), nil, "") }
		for range 100 {
			read()
		}
		var download sync.WaitGroup
		download.Go(func() { must(g.Get(t.Context(), "large", "")) })
		time.Sleep(2 * time.Second)
		for range 20 {
			read()
		}
		download.Wait()
		if n := g.meter.Usage().Hedges; n > 0 {
			t.Errorf("sent %d hedges", n)
		}
	})
}

func TestCallsRecoverInSecondsFromSilentConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, data := newRig(t, thinLink(1000*mbit), nil), make([]byte, 4*mib)
		put := func(int) { must(g.Put(t.Context(), "large", data, always)) }
		inOrder(8, put)
		wantError(t, g.read(t.Context()), nil, "")
		// Only an attempt that knows of a failure takes a new connection.
		g.store.SetHook(func(ctx context.Context, _ storetest.Event) error {
			if transfer.Failure(ctx) == nil {
				<-ctx.Done()
			}
			return ctx.Err()
		})
		takes(t, 3*time.Second, 5*time.Second, func() { inOrder(8, put) })
		takes(t, 3*time.Second, 4*time.Second, func() {
			inOrder(100, func(int) { must(g.Get(t.Context(), "a", "")) })
		})
	})
}

func TestASmallReadThatLosesToItsTwinFinishesUnlessTheClientCloses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newRig(t, storetest.Faults{Latency: 20 * time.Millisecond}, nil)
		for range 32 {
			wantError(t, g.read(t.Context()), nil, "")
		}
		var finished, cancelled atomic.Int64
		g.store.SetHook(func(ctx context.Context, e storetest.Event) error {
			if e.After || e.N%2 == 0 {
				return nil
			}
			select {
			case <-time.After(time.Second):
				finished.Add(1)
			case <-ctx.Done():
				cancelled.Add(1)
			}
			return ctx.Err()
		})
		dst := make([]byte, 4)
		takes(t, 0, 50*time.Millisecond, func() { wantError(t, g.ReadAt(t.Context(), "a", dst, 0), nil, "") })
		copy(dst, "mine")
		time.Sleep(2 * time.Second)
		if finished.Load() != 1 || string(dst) != "mine" {
			t.Errorf("%d losers finished, and the caller's buffer holds %q", finished.Load(), dst)
		}
		wantError(t, g.read(t.Context()), nil, "")
		takes(t, 0, 0, func() { g.Close() })
		if cancelled.Load() != 1 {
			t.Error("Close left a request running")
		}
	})
}
