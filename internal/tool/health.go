package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/metrics"
)

// maxOverdue is how far a poll of the store may be overdue in a healthy compactor.
const maxOverdue = 30 * time.Second

// listenAddress puts an address that names no host on loopback.
func listenAddress(address string) string {
	if port := strings.TrimPrefix(address, ":"); !strings.Contains(port, ":") {
		return net.JoinHostPort("127.0.0.1", port)
	}
	return address
}

// listen binds address, and returns the function that serves it until ctx ends.
func (f *fleet) listen(ctx context.Context, address string) (serve func() error, err error) {
	registry := prometheus.NewRegistry()
	all := []prometheus.Collector{collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})}
	for _, m := range f.members {
		all = append(all, metrics.ForCompactor(m.name, func() compactor.Stats {
			stats, _ := m.state()
			return stats
		}))
	}
	for _, c := range all {
		if err := registry.Register(c); err != nil {
			return nil, err
		}
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /healthz", f.health)

	listener, err := net.Listen("tcp", listenAddress(address))
	if err != nil {
		return nil, fmt.Errorf("--listen: %w", err)
	}
	f.options.Logger.Info("serving /metrics and /healthz", "address", listener.Addr().String())
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	return func() error {
		defer context.AfterFunc(ctx, func() { _ = server.Close() })()
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return fmt.Errorf("--listen: %w", err)
		}
		return nil
	}, nil
}

// health answers 200 if every database is in touch with its store, and otherwise 503.
func (f *fleet) health(reply http.ResponseWriter, _ *http.Request) {
	status := http.StatusOK
	var text strings.Builder
	for _, m := range f.members {
		problem := m.problem(maxOverdue + f.options.PollInterval)
		if problem != "" {
			status = http.StatusServiceUnavailable
		}
		fmt.Fprintf(&text, "%s: %s\n", m.name, cmp.Or(problem, "ok"))
	}
	reply.Header().Set("Content-Type", "text/plain; charset=utf-8")
	reply.WriteHeader(status)
	fmt.Fprint(reply, text.String())
}

// problem says what is wrong with m, if anything is.
func (m *member) problem(patience time.Duration) string {
	switch stats, failure := m.state(); {
	case failure != nil:
		return "failed: " + failure.Error()
	case stats.LastContact.IsZero():
		return "starting"
	case time.Since(stats.LastContact) > patience:
		return "no contact with the store since " + timestamp(stats.LastContact)
	}
	return ""
}
