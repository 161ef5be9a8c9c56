package result

import (
	"slices"

	"gonum.org/v1/gonum/stat"
)

// A Series is a run, second by second.
type Series struct {
	Warmup   []Second `json:"warmup"`
	Measured []Second `json:"measured"`
}

// All returns the seconds of both phases.
func (s Series) All() []Second { return slices.Concat(s.Warmup, s.Measured) }

// A Second is what happened in one interval of about a second.
type Second struct {
	At         float64         `json:"at"`     // its end, in seconds since the warm-up began
	Length     float64         `json:"length"` // in seconds
	Ops        map[string]Tick `json:"ops,omitempty"`
	Store      map[string]Tick `json:"store,omitempty"`
	DurableLag Tick            `json:"durable_lag,omitzero"`
	Usage      Usage           `json:"usage"`
}

// A Tick counts the calls or requests of one kind in one [Second].
type Tick struct {
	Count  int64   `json:"count"`
	Bytes  int64   `json:"bytes,omitempty"`
	P50Ms  float64 `json:"p50_ms,omitempty"`
	P99Ms  float64 `json:"p99_ms,omitempty"`
	P999Ms float64 `json:"p99_9_ms,omitempty"`
}

// Usage is what the process and the machine used in one [Second].
type Usage struct {
	ProcessCores  float64 `json:"process_cpu_cores"`
	RSSBytes      float64 `json:"process_rss_bytes"`
	CPUPercent    float64 `json:"machine_cpu_percent"` // of all cores together
	MemoryBytes   float64 `json:"machine_memory_bytes"`
	ReceiveRate   float64 `json:"network_receive_bytes_per_second"`
	SendRate      float64 `json:"network_send_bytes_per_second"`
	DiskReadRate  float64 `json:"disk_read_bytes_per_second"`
	DiskWriteRate float64 `json:"disk_write_bytes_per_second"`
	DiskReads     float64 `json:"disk_reads_per_second"`
	DiskWrites    float64 `json:"disk_writes_per_second"`
}

// A Resource is one field of [Usage].
type Resource struct {
	Name  string // in JSON
	Label string
	Unit  string
	Scale float64 // the field's value for one Unit
	Of    func(Usage) float64
}

// Resources lists the fields of [Usage], in the order of a report.
func Resources() []Resource {
	const mib = 1 << 20
	return []Resource{
		{"process_cpu_cores", "process CPU", "cores", 1, func(u Usage) float64 { return u.ProcessCores }},
		{"process_rss_bytes", "process RSS", "MiB", mib, func(u Usage) float64 { return u.RSSBytes }},
		{"machine_cpu_percent", "machine CPU", "%", 1, func(u Usage) float64 { return u.CPUPercent }},
		{"machine_memory_bytes", "machine memory", "MiB", mib, func(u Usage) float64 { return u.MemoryBytes }},
		{"network_receive_bytes_per_second", "network receive", "MiB/s", mib, func(u Usage) float64 { return u.ReceiveRate }},
		{"network_send_bytes_per_second", "network send", "MiB/s", mib, func(u Usage) float64 { return u.SendRate }},
		{"disk_read_bytes_per_second", "disk read", "MiB/s", mib, func(u Usage) float64 { return u.DiskReadRate }},
		{"disk_write_bytes_per_second", "disk write", "MiB/s", mib, func(u Usage) float64 { return u.DiskWriteRate }},
		{"disk_reads_per_second", "disk reads", "ops/s", 1, func(u Usage) float64 { return u.DiskReads }},
		{"disk_writes_per_second", "disk writes", "ops/s", 1, func(u Usage) float64 { return u.DiskWrites }},
	}
}

// A Summary is the distribution of a figure that is sampled once a second.
type Summary struct {
	Avg  float64 `json:"avg"`
	Min  float64 `json:"min"`
	P01  float64 `json:"p0_1"` // the 0.1th percentile
	P1   float64 `json:"p1"`
	P50  float64 `json:"p50"`
	P99  float64 `json:"p99"`
	P999 float64 `json:"p99_9"`
	Max  float64 `json:"max"`
}

// Rate returns n for each second of the interval.
func (s Second) Rate(n int64) float64 {
	if s.Length <= 0 {
		return 0
	}
	return float64(n) / s.Length
}

// SummarizeSeries derives, from the measured seconds, Resources and the Rate and
// ByteRate of every entry of Ops and Store.
func (r *Run) SummarizeSeries() {
	for name, op := range r.Ops {
		op.spread(r.Series.Measured, func(s Second) Tick { return s.Ops[name] })
		r.Ops[name] = op
	}
	for name, method := range r.Store {
		method.spread(r.Series.Measured, func(s Second) Tick { return s.Store[name] })
		r.Store[name] = method
	}
	r.Resources = map[string]Summary{}
	for _, resource := range Resources() {
		r.Resources[resource.Name] = summarize(r.Series.Measured, func(s Second) float64 { return resource.Of(s.Usage) })
	}
}

// Steadiness returns the rate of calls in the worst measured second in a hundred, over that
// in the median one. It is zero if the median second has no call.
func (s Series) Steadiness() float64 {
	rates := summarize(s.Measured, func(second Second) (rate float64) {
		for _, tick := range second.Ops {
			rate += second.Rate(tick.Count)
		}
		return rate
	})
	if rates.P50 == 0 {
		return 0
	}
	return rates.P1 / rates.P50
}

func (f *Flow) spread(seconds []Second, tick func(Second) Tick) {
	f.Rate = summarize(seconds, func(s Second) float64 { return s.Rate(tick(s).Count) })
	f.ByteRate = summarize(seconds, func(s Second) float64 { return s.Rate(tick(s).Bytes) })
}

func summarize(seconds []Second, figure func(Second) float64) Summary {
	if len(seconds) == 0 {
		return Summary{}
	}
	values := make([]float64, len(seconds))
	for i, s := range seconds {
		values[i] = figure(s)
	}
	slices.Sort(values)
	q := func(p float64) float64 { return stat.Quantile(p, stat.Empirical, values, nil) }
	return Summary{
		Avg: stat.Mean(values, nil), Min: q(0), P01: q(0.001), P1: q(0.01),
		P50: q(0.5), P99: q(0.99), P999: q(0.999), Max: q(1),
	}
}
