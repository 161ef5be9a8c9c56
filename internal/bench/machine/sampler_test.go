package machine

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/bench/result"
)

func TestCountersBecomeRates(t *testing.T) {
	old := counters{at: time.Unix(10, 0), process: 1, busy: 10, idle: 10, received: 100, sent: 900, bytesRead: 8, reads: 1}
	now := counters{at: time.Unix(12, 0), process: 4, busy: 13, idle: 11, received: 300, sent: 5, bytesRead: 48, bytesWritten: 60, reads: 5, writes: 6}
	want := result.Usage{ProcessCores: 1.5, CPUPercent: 75, ReceiveRate: 100, DiskReadRate: 20, DiskWriteRate: 30, DiskReads: 2, DiskWrites: 3}
	if got := now.since(old); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got := now.since(now); got != (result.Usage{}) {
		t.Errorf("an empty interval used %+v", got)
	}
}

func TestPeakBetweenSamplesCountsForItsOwnSamplerAlone(t *testing.T) {
	const spike = 128 << 20
	s := NewSampler(t.Context())
	if !s.exactPeak {
		t.Skip("this system keeps no mark that can be reset")
	}
	before := s.PeakRSS()
	memory := make([]byte, spike)
	for i := 0; i < len(memory); i += 4096 {
		memory[i] = 1
	}
	runtime.KeepAlive(memory)
	debug.FreeOSMemory()

	if u := s.Sample(t.Context()); u.RSSBytes == 0 || u.MemoryBytes == 0 {
		t.Errorf("the sample lacks memory: %+v", u)
	}
	peak := s.PeakRSS()
	if peak < before+spike/2 {
		t.Errorf("the peak went from %d to %d over a spike of %d", before, peak, spike)
	}
	if next := NewSampler(t.Context()).PeakRSS(); next > peak-spike/2 {
		t.Errorf("the next sampler starts at %d, after a peak of %d", next, peak)
	}
}
