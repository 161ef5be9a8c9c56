package quota

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

// enter asks for a turn in the background, and returns where it will arrive.
func enter(ctx context.Context, l *Lane, n int) chan Turn {
	admitted := make(chan Turn, 1)
	go func() {
		if turn, err := l.Enter(ctx, n); err == nil {
			admitted <- turn
		}
	}()
	synctest.Wait()
	return admitted
}

func TestCallersPassInOrderAndOneWhoGivesUpMakesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := NewGate(8 * mib).Lane()
		huge := <-enter(t.Context(), lane, 64*mib)
		<-enter(t.Context(), lane, 2*mib)
		impatient, giveUp := context.WithCancel(t.Context())
		large, small := enter(impatient, lane, 4*mib), enter(t.Context(), lane, mib)
		if len(large)+len(small) > 0 {
			t.Fatal("a caller overfilled the gate, or overtook another")
		}
		giveUp()
		synctest.Wait()
		if len(small) == 0 {
			t.Fatal("a caller that gave up still holds up the next")
		}
		if _, err := lane.Enter(impatient, 4*mib); !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
		large = enter(t.Context(), lane, 4*mib)
		huge.Leave()
		huge.Leave()
		synctest.Wait()
		if len(large) == 0 || lane.gate.used != 7*mib {
			t.Fatalf("%d bytes are held, want 7 MiB", lane.gate.used)
		}
	})
}

func TestStalledLaneDoesNotStopAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := NewGate(8 * mib)
		stalled, healthy := gate.Lane(), gate.Lane()
		held := <-enter(t.Context(), stalled, mib)
		for range 20 {
			enter(t.Context(), stalled, mib)
		}
		first, second := enter(t.Context(), healthy, mib/2), enter(t.Context(), healthy, mib/2)
		if len(first) == 0 || len(second) > 0 {
			t.Fatal("a full gate should let one caller of an empty lane pass")
		}
		held.Leave()
		synctest.Wait()
		if len(second) == 0 {
			t.Fatal("the lane that holds least did not go first")
		}
	})
}

// takeAll takes what it can, and returns how much that is.
func takeAll(l *Lease) (held int) {
	for l.Take(64 << 10) {
		held += 64 << 10
	}
	return held
}

func TestPoolLeavesRoomAndTakesBackOnlyFromIdleLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := ForReads(36 * mib).Ahead
		var greedy *Lease
		var held int
		greedy = pool.Lease(func() {
			greedy.Return(held)
			held = 0
		})
		held = takeAll(greedy)
		newcomer := pool.Lease(func() { t.Error("a pinned lease was revoked") })
		if got := takeAll(newcomer); held != 8*mib || got < 2*mib || pool.Free() <= 0 {
			t.Fatalf("of 12 MiB, two leases got %d and %d bytes", held, got)
		}
		greedy.Unpin()
		time.Sleep(longIdle / 2)
		if takeAll(newcomer) > 0 {
			t.Fatal("a lease that has enough took memory from one that had only paused")
		}
		time.Sleep(longIdle / 2)
		if takeAll(newcomer) == 0 || held > 0 {
			t.Fatal("an idle lease kept its memory")
		}
	})
}
