// Package metrics exports the statistics of databases and compactors to Prometheus.
//
// Every series has the label db. Any number of collectors can share a registry,
// as long as no two of one kind have the same name.
package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/slatekv/slatekv/objstore"
)

// A sample is one value of a metric, which has at most one label besides db. By
// the convention of Prometheus, it is a counter if its name ends in _total.
type sample struct {
	name, help       string
	value            float64
	latency          *objstore.Latency // in place of the value, for a histogram
	label, labelText string
}

func of[N int | int64 | float64](name string, value N, help string) sample {
	return sample{name: name, help: help, value: float64(value)}
}

func histogram(name string, latency objstore.Latency, help string) sample {
	return sample{name: name, help: help, latency: &latency}
}

func (s sample) metric(desc *prometheus.Desc) (prometheus.Metric, error) {
	labels := strings.Fields(s.labelText)
	switch {
	case s.latency != nil:
		buckets := map[float64]uint64{}
		for bound, within := range s.latency.Buckets() {
			buckets[bound.Seconds()] = uint64(within)
		}
		return prometheus.NewConstHistogram(desc, uint64(s.latency.Total()), s.latency.Seconds, buckets, labels...)
	case strings.HasSuffix(s.name, "_total"):
		return prometheus.NewConstMetric(desc, prometheus.CounterValue, s.value, labels...)
	}
	return prometheus.NewConstMetric(desc, prometheus.GaugeValue, s.value, labels...)
}

func (s sample) by(label, text string) sample {
	s.label, s.labelText = label, text
	return s
}

// A collector takes its statistics once for each scrape, and never at registration.
type collector struct {
	descs   map[string]*prometheus.Desc
	samples func() []sample
}

func newCollector[S any](prefix, name string, stats func() S, samples func(S) []sample) *collector {
	c := &collector{map[string]*prometheus.Desc{}, func() []sample { return samples(stats()) }}
	database := prometheus.Labels{"db": strings.ToValidUTF8(name, "\uFFFD")}
	var zero S
	for _, s := range samples(zero) {
		c.descs[s.name] = prometheus.NewDesc(prefix+s.name, s.help, strings.Fields(s.label), database)
	}
	return c
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range c.descs {
		out <- desc
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	for _, s := range c.samples() {
		metric, err := s.metric(c.descs[s.name])
		if err != nil {
			metric = prometheus.NewInvalidMetric(c.descs[s.name], err)
		}
		out <- metric
	}
}

func requestSamples(u objstore.Usage, took objstore.Latencies) []sample {
	samples := []sample{
		of("request_retries_total", u.Retries, "Requests that repeated a failed one."),
		of("request_hedges_total", u.Hedges, "Requests that raced a slow one."),
		of("request_dollars_total", u.Dollars(), "The price of the requests at the rates of S3 Standard in us-east-1."),
	}
	for op, count := range map[string]objstore.Count{"get": u.Get, "put": u.Put, "list": u.List, "delete": u.Delete} {
		samples = append(samples,
			of("requests_total", count.Requests, "Requests to the object store, with retries and hedges.").by("op", op),
			of("request_bytes_total", count.Bytes, "Bytes of objects that the requests carried.").by("op", op))
	}
	for op, latency := range map[string]objstore.Latency{"get": took.Get, "put": took.Put, "list": took.List, "delete": took.Delete} {
		samples = append(samples, histogram("request_duration_seconds", latency, "How long requests took, from a sample if they are frequent.").by("op", op))
	}
	return samples
}
