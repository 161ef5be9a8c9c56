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

	scrape := httptest.NewRecorder()
	handler.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "slatekv_failures_total") {
			fmt.Print(line)
		}
	}
	// Output: slatekv_failures_total{db="orders"} 0
}
