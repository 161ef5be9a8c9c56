package result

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
