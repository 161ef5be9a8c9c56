package serve

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/slatekv/slatekv/metrics"
)

// probe answers /healthz and /readyz. They need no credentials, so they name nothing.
func (s *Server) probe(w http.ResponseWriter, r *http.Request) {
	switch ready := r.URL.Path == "/readyz"; {
	case s.service.db.Err() != nil:
		http.Error(w, "failed", http.StatusServiceUnavailable)
	case ready && s.draining.Load():
		http.Error(w, "draining", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

func (s *Server) newMetrics() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		metrics.ForDB(s.options.Name, s.service.db.Stats))
	for name, q := range map[string]*quota{"calls": &s.calls, "streams": &s.streams, "bytes": &s.memory} {
		limit := prometheus.Labels{"limit": name}
		registry.MustRegister(
			prometheus.NewGaugeFunc(
				prometheus.GaugeOpts{Name: "slatekv_serve_in_use", Help: "What requests hold of each limit.", ConstLabels: limit},
				func() float64 { return float64(q.used.Load()) }),
			prometheus.NewCounterFunc(
				prometheus.CounterOpts{Name: "slatekv_serve_refusals_total", Help: "Requests that a limit turned away.", ConstLabels: limit},
				func() float64 { return float64(q.refused.Load()) }))
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}
