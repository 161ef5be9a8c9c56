package objstore

import (
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/meter"
)

// A Meter counts the requests of any number of clients, retries and hedges
// included. The zero Meter is ready for use.
type Meter struct {
	get, put, list, delete counter
	retries, hedges        atomic.Int64
}

// A counter is striped, since reads of a folder come from every core at once.
type counter struct {
	requests, bytes meter.Counter
	timer           meter.Timer
}

func (c *counter) add(bytes int) {
	c.requests.Add(1)
	c.bytes.Add(int64(bytes))
}

func (c *counter) count() Count { return Count{c.requests.Load(), c.bytes.Load()} }

// Usage returns the totals so far.
func (m *Meter) Usage() Usage {
	return Usage{m.get.count(), m.put.count(), m.list.count(), m.delete.count(), m.retries.Load(), m.hedges.Load()}
}

// Latencies returns how long the requests so far have taken.
func (m *Meter) Latencies() Latencies {
	return Latencies{m.get.timer.Load(), m.put.timer.Load(), m.list.timer.Load(), m.delete.timer.Load()}
}

// Latencies is how long each attempt at a request took, from when it was sent, whether or
// not it succeeded.
type Latencies struct{ Get, Put, List, Delete Latency }

// A Latency is a histogram of times. Buckets yields bounds from 1 µs to 10 s, each with how
// many took no longer, and Total is how many there were. Counts holds each bucket's own
// number, and Seconds the sum of the times. Once calls come less than 0.1 ms apart, all of
// these are estimated from a sample.
type Latency = meter.Latency

// Usage is what was asked of a store.
type Usage struct {
	Get, Put, List, Delete Count
	// Retries and Hedges say how many of those requests were second tries.
	Retries, Hedges int64
}

// A Count is a number of requests, and the bytes of objects that they carried.
type Count struct{ Requests, Bytes int64 }

// Dollars prices the requests as S3 Standard does in us-east-1.
func (u Usage) Dollars() float64 {
	const read, write = 0.0004 / 1000, 0.005 / 1000
	return read*float64(u.Get.Requests) + write*float64(u.Put.Requests+u.List.Requests)
}

// Sub returns what was used since earlier.
func (u Usage) Sub(earlier Usage) Usage {
	sub := func(a, b Count) Count { return Count{a.Requests - b.Requests, a.Bytes - b.Bytes} }
	return Usage{
		Get: sub(u.Get, earlier.Get), Put: sub(u.Put, earlier.Put),
		List: sub(u.List, earlier.List), Delete: sub(u.Delete, earlier.Delete),
		Retries: u.Retries - earlier.Retries, Hedges: u.Hedges - earlier.Hedges,
	}
}
