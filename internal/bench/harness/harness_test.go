package harness

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"
	"time"
)

func TestCallsAreCountedUnderTheSecondInWhichTheyReturned(t *testing.T) {
	var op Op
	prompt, late := op.Tally(), op.Tally()
	late.Add(0, time.Minute, 1)
	for i := range 10_200 { // a call each millisecond, which takes as many as its second's number
		at := time.Duration(i) * time.Millisecond
		prompt.Add(at, time.Duration(i/1000+1)*time.Millisecond, 10)
	}
	prompt.Flush()
	late.Flush()

	total, ticks := op.Finish(10200 * time.Millisecond)
	var counts []int64
	for i, tick := range ticks {
		counts = append(counts, tick.Count)
		if math.Abs(tick.P99Ms/float64(i+1)-1) > 0.01 {
			t.Errorf("second %d has p99 %v ms", i, tick.P99Ms)
		}
	}
	if want := []int64{1001, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1000, 1200}; !slices.Equal(counts, want) {
		t.Errorf("counts %v, want %v", counts, want)
	}
	if total.Total != 10_201 || total.Samples != 10_201 || total.Bytes != 102_001 || math.Round(total.PerSecond) != 1000 {
		t.Errorf("totals %+v", total)
	}
	for _, figure := range [][2]float64{{total.MinMs, 1}, {total.P50Ms, 6}, {total.P99Ms, 11}, {total.MaxMs, 60_000}} {
		if math.Abs(figure[0]/figure[1]-1) > 0.01 {
			t.Errorf("%v ms, want %v, in %+v", figure[0], figure[1], total.Latency)
		}
	}
}

func TestFirstErrorStopsEveryClient(t *testing.T) {
	p := NewPhase(time.Hour)
	err := p.Run(t.Context(), 4, func(ctx context.Context, id int) error {
		if id == 2 {
			return Wrong("row %d", 7)
		}
		<-ctx.Done()
		if p.Running(p.Now()) {
			t.Error("the phase is still running")
		}
		return ctx.Err()
	})
	if !errors.Is(err, ErrWrong) {
		t.Errorf("got %v", err)
	}
}
