package harness

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// longest is the longest time that a histogram tells from longer ones.
const longest = time.Hour

// A Histogram holds durations to within 1%. The zero value is empty. It is for one
// goroutine at a time.
type Histogram struct{ hdr *hdrhistogram.Histogram }

func (h *Histogram) counts() *hdrhistogram.Histogram {
	if h.hdr == nil {
		h.hdr = hdrhistogram.New(1, int64(longest), 2)
	}
	return h.hdr
}

// Record adds a duration n times.
func (h *Histogram) Record(d time.Duration, n int64) {
	_ = h.counts().RecordValues(int64(min(max(d, 0), longest)), n) // only a value out of range fails
}

// Ms returns a percentile, from 0 to 100, in milliseconds.
func (h *Histogram) Ms(percentile float64) float64 {
	return ms(h.counts().ValueAtPercentile(percentile))
}

// Latency summarises the histogram.
func (h *Histogram) Latency() result.Latency {
	c := h.counts()
	return result.Latency{
		Samples: c.TotalCount(), AvgMs: c.Mean() / 1e6, MinMs: ms(c.Min()), MaxMs: ms(c.Max()),
		P01Ms: h.Ms(0.1), P1Ms: h.Ms(1), P50Ms: h.Ms(50), P99Ms: h.Ms(99), P999Ms: h.Ms(99.9),
	}
}

func ms(nanoseconds int64) float64 { return float64(nanoseconds) / 1e6 }
