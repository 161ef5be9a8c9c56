package metrics_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/metrics"
)

func ExampleForDB() {
	ctx := context.Background()
	d, err := db.Open(ctx, "mem://", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer d.Close(ctx)

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.ForDB("orders", d.Stats))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	if err := d.Put(ctx, []byte("order/1"), []byte("tea")); err != nil {
		log.Fatal(err)
	}
	scrape := httptest.NewRecorder()
	handler.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.Contains(line, `op="write"} `) && !strings.Contains(line, "_sum") {
			fmt.Print(line)
		}
	}
	// Output:
	// slatekv_call_duration_seconds_count{db="orders",op="write"} 1
	// slatekv_call_errors_total{db="orders",op="write"} 0
	// slatekv_calls_total{db="orders",op="write"} 1
}
