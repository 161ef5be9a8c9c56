package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/slatekv/slatekv/compactor"
)

// ForCompactor returns a collector of slatekv_compactor_* metrics. Scrapes call
// stats from their own goroutines; it returns the figures that
// compactor.Options.Progress was last given.
func ForCompactor(name string, stats func() compactor.Stats) prometheus.Collector {
	return newCollector("slatekv_compactor_", name, stats, compactorSamples)
}

func compactorSamples(s compactor.Stats) []sample {
	var contact float64
	if !s.LastContact.IsZero() {
		contact = float64(s.LastContact.UnixMilli()) / 1000
	}
	return append(requestSamples(s.Requests, s.RequestLatency),
		of("runs", s.Runs, "Sorted runs in the database."),
		of("debt_bytes", s.Debt, "Bytes that wait to be merged."),
		of("jobs_total", s.Jobs, "Jobs that this compactor finished."),
		of("written_bytes_total", s.WrittenBytes, "Bytes that those jobs wrote."),
		of("collected_objects_total", s.Collected, "Objects that this compactor deleted."),
		of("collected_bytes_total", s.CollectedBytes, "Bytes that this compactor deleted."),
		of("failures_total", s.Failures, "Failures, each of which is also logged."),
		of("last_contact_timestamp_seconds", contact, "When the manifest was last read, or 0 if it never was."),
	)
}
