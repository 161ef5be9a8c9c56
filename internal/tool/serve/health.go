package serve

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/metrics"
)

// outOfTouch is longer than an idle writer goes without hearing from the store.
const outOfTouch = 15 * time.Second

// probe answers /healthz and /readyz. They need no credentials, so they name nothing.
func (s *Server) probe(w http.ResponseWriter, r *http.Request) {
	switch ready := r.URL.Path == "/readyz"; {
	case s.service.db.Err() != nil:
		http.Error(w, "failed", http.StatusServiceUnavailable)
	case ready && s.draining.Load():
		http.Error(w, "draining", http.StatusServiceUnavailable)
	case ready && !s.readable(r.Context()):
		http.Error(w, "out of touch with the writer or the store", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

// readable reports whether a read would be answered now. It tries one only if the node has been
// out of touch, so that the probes of an idle node cost no request to the store.
func (s *Server) readable(ctx context.Context) bool {
	switch stats := s.service.db.Stats(); {
	case stats.Role == db.RoleSeeking:
		return stats.Lag < s.options.LocalReads
	case stats.Staleness < outOfTouch:
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := s.service.db.Has(ctx, reserved.Start)
	return err == nil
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
