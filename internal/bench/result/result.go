// Package result defines what one run of a workload measured, and its JSON file.
//
// Scripts rely on the JSON names. Every total and summary covers the measured phase
// alone; only [Run.Series] includes the warm-up.
package result

import (
	"cmp"
	"fmt"
	"time"
)

// A Run is the outcome of one workload.
type Run struct {
	Workload    string    `json:"workload"` // also names the file
	Description string    `json:"description"`
	Started     time.Time `json:"started"`
	// WarmupSeconds and Seconds are how long the two phases really took.
	WarmupSeconds float64 `json:"warmup_seconds"`
	Seconds       float64 `json:"seconds"`
	// LoadSeconds and OpenSeconds are how long it took to load the data and to open it.
	LoadSeconds float64  `json:"load_seconds,omitempty"`
	OpenSeconds float64  `json:"open_seconds,omitempty"`
	Notes       []string `json:"notes,omitempty"` // what a reader needs to judge the figures

	Partial bool   `json:"partial"`         // the run was interrupted
	Error   string `json:"error,omitempty"` // why the run failed, if it did
	Wrong   int64  `json:"wrong"`           // wrong answers, in any phase or the audit
	Audit   Audit  `json:"audit"`

	// PerSecond is the headline rate. It counts the workload's own unit of work: gets
	// and puts together, say, or commits, or durable deposits.
	PerSecond         float64 `json:"per_second"`
	PeakRSSBytes      int64   `json:"peak_rss_bytes"`
	Free              bool    `json:"free"`                // the store is a folder or memory, so all dollars are zero
	DollarsPerMonth   float64 `json:"dollars_per_month"`   // for requests, at this rate
	DollarsPerMillion float64 `json:"dollars_per_million"` // of the headline's operations

	Ops map[string]Op `json:"ops"` // by call: "get", "put", "scan", "commit", ...
	// DurableLag is the time from a no-wait write's return until it is durable. It is
	// nil if there was no such write.
	DurableLag *Latency          `json:"durable_lag,omitempty"`
	Store      map[string]Method `json:"store"` // by HTTP method: "GET", "PUT", ...
	// Resources summarises the fields of [Usage] over the seconds, by their JSON names.
	Resources map[string]Summary `json:"resources"`
	Engine    Engine             `json:"engine"`
	Tables    []Table            `json:"tables,omitempty"`

	Config  []Setting `json:"config"`
	Version string    `json:"version"`
	Machine Machine   `json:"machine"`
	Series  Series    `json:"series"`
}

// Failed reports whether the run met an error or a wrong answer.
func (r *Run) Failed() bool { return r.Error != "" || r.Wrong > 0 || r.Audit.Wrong > 0 }

// An Audit is the check of the database after it was closed and opened again.
type Audit struct {
	Done    bool   `json:"done"` // false if the run ended before the audit did
	Checked int64  `json:"checked"`
	Wrong   int64  `json:"wrong"`
	Detail  string `json:"detail,omitempty"` // what was checked, or the first fault
}

// An Op describes one kind of API call.
type Op struct {
	Flow
	Latency
}

// A Method describes one HTTP method, with its retries and hedges.
type Method struct {
	Flow
	Dollars         float64 `json:"dollars"`
	DollarsPerMonth float64 `json:"dollars_per_month"`
}

// A Flow counts calls or requests, and the bytes that they carried.
type Flow struct {
	Total          int64   `json:"total"`
	PerSecond      float64 `json:"per_second"`
	Bytes          int64   `json:"bytes"`
	BytesPerSecond float64 `json:"bytes_per_second"`
	// Rate and ByteRate say how those two rates varied from second to second.
	Rate     Summary `json:"rate"`
	ByteRate Summary `json:"byte_rate"`
}

// Count returns Total, for code that takes an [Op] and a [Method] alike.
func (f Flow) Count() int64 { return f.Total }

// A Latency is a distribution of durations, in milliseconds.
type Latency struct {
	Samples int64   `json:"samples"` // the calls that were timed
	AvgMs   float64 `json:"avg_ms"`
	MinMs   float64 `json:"min_ms"`
	P01Ms   float64 `json:"p0_1_ms"` // the 0.1th percentile
	P1Ms    float64 `json:"p1_ms"`
	P50Ms   float64 `json:"p50_ms"`
	P99Ms   float64 `json:"p99_ms"`
	P999Ms  float64 `json:"p99_9_ms"`
	MaxMs   float64 `json:"max_ms"`
}

// Engine holds the database's own figures.
type Engine struct {
	Cache []Tier `json:"cache"`
	// WriteAmplification is the bytes PUT for each byte written, and
	// SpaceAmplification the bytes stored for each live byte. Zero means not measured.
	WriteAmplification float64 `json:"write_amplification"`
	SpaceAmplification float64 `json:"space_amplification"`
	Stalls             int64   `json:"stalls"`
	StalledSeconds     float64 `json:"stalled_seconds"`
	Flushes            int64   `json:"flushes"`
	Compactions        int64   `json:"compactions"`
}

// A Tier counts the lookups in one tier of the cache.
type Tier struct {
	Name   string `json:"name"`
	Hits   int64  `json:"hits"`
	Misses int64  `json:"misses"`
}

// A Setting is one item of the configuration. It never holds a credential.
type Setting struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// A Machine describes where a run took place. What is not known is left zero.
type Machine struct {
	CPU         string `json:"cpu"`
	Cores       int    `json:"cores"`
	MemoryBytes int64  `json:"memory_bytes"`
	OS          string `json:"os"`
	Arch        string `json:"arch"`
	Go          string `json:"go"`
}

func (m Machine) String() string {
	return fmt.Sprintf("%d cores of %s, %.0f GiB, %s %s, %s",
		m.Cores, cmp.Or(m.CPU, "an unknown CPU"), float64(m.MemoryBytes)/(1<<30), m.OS, m.Arch, m.Go)
}

// A Table holds figures that only one workload has, such as latency by stage.
type Table struct {
	Title   string   `json:"title"`
	Note    string   `json:"note,omitempty"` // such as the source of published figures
	Heading string   `json:"heading"`        // of the rows' labels
	Columns []string `json:"columns"`        // each with its unit: "p99 ms"
	Rows    []Row    `json:"rows"`
	// Timeline says that the rows are successive seconds. A page then draws a chart
	// for each column, and folds the rows away.
	Timeline bool `json:"timeline,omitempty"`
}

// A Row has one value for each column of its table.
type Row struct {
	Label     string    `json:"label"`
	Values    []float64 `json:"values"`
	Published string    `json:"published,omitempty"` // another system's figure, to show beside ours
}
