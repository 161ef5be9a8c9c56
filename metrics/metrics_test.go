package metrics_test

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/prometheus/common/expfmt"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/metrics"
)

func fixed[S any](stats S) func() S { return func() S { return stats } }

func TestManyDatabasesShareARegistryAndPassTheLinter(t *testing.T) {
	busy := db.Stats{DurableLag: 1500 * time.Millisecond}
	busy.Cache.Disk.Hits, busy.Requests.Put.Requests = 7, 200_000
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(
		metrics.ForDB("busy", fixed(busy)),
		metrics.ForCompactor("busy", fixed(compactor.Stats{LastContact: time.Unix(90, 0)})),
		metrics.ForCompactor("odd\"\xff", fixed(compactor.Stats{})))
	if err := testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP slatekv_cache_hits_total Lookups that a tier of the cache answered.
# TYPE slatekv_cache_hits_total counter
slatekv_cache_hits_total{db="busy",tier="blocks"} 0
slatekv_cache_hits_total{db="busy",tier="disk"} 7
slatekv_cache_hits_total{db="busy",tier="rows"} 0
# HELP slatekv_durable_lag_seconds How long the oldest write that is not durable has waited.
# TYPE slatekv_durable_lag_seconds gauge
slatekv_durable_lag_seconds{db="busy"} 1.5
# HELP slatekv_request_dollars_total The price of the requests at the rates of S3 Standard in us-east-1.
# TYPE slatekv_request_dollars_total counter
slatekv_request_dollars_total{db="busy"} 1
# HELP slatekv_compactor_last_contact_timestamp_seconds When the manifest was last read, or 0 if it never was.
# TYPE slatekv_compactor_last_contact_timestamp_seconds gauge
slatekv_compactor_last_contact_timestamp_seconds{db="busy"} 90
slatekv_compactor_last_contact_timestamp_seconds{db="odd\"�"} 0
`), "slatekv_cache_hits_total", "slatekv_durable_lag_seconds", "slatekv_request_dollars_total",
		"slatekv_compactor_last_contact_timestamp_seconds"); err != nil {
		t.Error(err)
	}

	registry.MustRegister(metrics.ForDB("idle", fixed(db.Stats{})))
	if problems, err := testutil.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
	if registry.Register(metrics.ForDB("idle", fixed(busy))) == nil {
		t.Error("two databases took one name")
	}
}

func TestEveryFigureIsExported(t *testing.T) {
	t.Run("db", func(t *testing.T) { everyFigure(t, metrics.ForDB) })
	t.Run("compactor", func(t *testing.T) { everyFigure(t, metrics.ForCompactor) })
}

// everyFigure changes each number in S, and expects the scrape to change.
func everyFigure[S any](t *testing.T, collector func(string, func() S) prometheus.Collector) {
	var stats S
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector("app", func() S { return stats }))
	scrape := func() string {
		families, err := registry.Gather()
		var text strings.Builder
		for i := 0; i < len(families) && err == nil; i++ {
			_, err = expfmt.MetricFamilyToText(&text, families[i])
		}
		if err != nil {
			t.Fatal(err)
		}
		return text.String()
	}
	var visit func(name string, v reflect.Value)
	visit = func(name string, v reflect.Value) {
		if v.Kind() == reflect.Struct {
			for field, value := range v.Fields() {
				visit(name+"."+field.Name, value)
			}
		} else if v.Kind() == reflect.Array {
			visit(name+"[0]", v.Index(0))
			visit(name+"[last]", v.Index(v.Len()-1))
		} else if v.CanSet() && (v.CanInt() || v.CanUint() || v.CanFloat()) {
			before := scrape()
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
			if scrape() == before {
				t.Errorf("%s has no metric", name)
			}
		}
	}
	visit("Stats", reflect.ValueOf(&stats).Elem())
}
