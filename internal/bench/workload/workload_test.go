package workload

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
)

var small = dataset.Shape{Records: 300, KeySize: 20, ValueSize: 40}

// A model is a correct target on which every call takes a millisecond, and every write
// becomes durable at the next tenth of a second. Tests run it in simulated time.
type model struct {
	mu    sync.Mutex
	rows  map[dataset.Row][]byte
	codec *dataset.Codec
	began time.Time
}

func newModel(spec Spec) *model {
	m := &model{rows: map[dataset.Row][]byte{}, codec: small.Codec(), began: time.Now()}
	for key, value := range small.Rows() {
		if !spec.Ingests {
			m.rows[rowOf(key)] = bytes.Clone(value)
		}
	}
	return m
}

func rowOf(key []byte) dataset.Row { return dataset.Row(binary.BigEndian.Uint64(key)) }

func (m *model) call() (done func()) {
	time.Sleep(time.Millisecond)
	m.mu.Lock()
	return m.mu.Unlock
}

func (m *model) Session() Session { return m }

func (m *model) Durable() (Ticket, error) {
	return Ticket(time.Since(m.began).Truncate(100 * time.Millisecond)), nil
}

func (m *model) Get(_ context.Context, dst, key []byte) ([]byte, bool, error) {
	defer m.call()()
	value, found := m.rows[rowOf(key)]
	return append(dst, value...), found && m.codec.IsKey(rowOf(key), key), nil
}

func (m *model) Put(_ context.Context, key, value []byte, _ bool) (Ticket, error) {
	defer m.call()()
	m.rows[rowOf(key)] = bytes.Clone(value)
	return Ticket(time.Since(m.began)), nil
}

func (m *model) Scan(_ context.Context, start []byte, visit func(key, value []byte) bool) error {
	defer m.call()()
	for row := rowOf(start); row <= dataset.Row(len(m.rows)); row++ {
		if value, found := m.rows[row]; found && !visit(m.codec.Key(row), value) {
			break
		}
	}
	return nil
}

// A faulty target has some of a model's calls replaced.
type faulty struct {
	*model
	get  func(value []byte, found bool) ([]byte, bool)
	put  func() (drop bool)
	skip dataset.Row // of a scan, unless zero
}

func (f faulty) Session() Session { return f }

func (f faulty) Get(ctx context.Context, dst, key []byte) ([]byte, bool, error) {
	value, found, err := f.model.Get(ctx, dst, key)
	if f.get != nil {
		value, found = f.get(value, found)
	}
	return value, found, err
}

func (f faulty) Put(ctx context.Context, key, value []byte, wait bool) (Ticket, error) {
	if f.put != nil && f.put() {
		return 0, nil
	}
	return f.model.Put(ctx, key, value, wait)
}

func (f faulty) Scan(ctx context.Context, start []byte, visit func(key, value []byte) bool) error {
	return f.model.Scan(ctx, start, func(key, value []byte) bool { return f.skip != 0 && rowOf(key) == f.skip || visit(key, value) })
}

func find(t testing.TB, name string) Spec {
	t.Helper()
	spec, ok := Find(name)
	if !ok {
		t.Fatalf("no workload %s", name)
	}
	return spec
}

// drive runs a workload for two simulated seconds.
func drive(t *testing.T, spec Spec, target Target, c Config) (*Job, *harness.Phase, error) {
	t.Helper()
	c.Shape = small
	job, err := spec.Start(target, c)
	if err != nil {
		t.Fatal(err)
	}
	p := harness.NewPhase(2 * time.Second)
	return job, p, job.Drive(t.Context(), p)
}

func TestEachWorkloadMakesItsCallsAndPassesItsAudit(t *testing.T) {
	const calls = 4 * 2000
	for name, want := range map[string][3]float64{ // the shares of gets, puts and scans
		"idle": {}, "point-read-uniform": {1}, "point-read-skewed": {1}, "point-read-missing": {1},
		"read-heavy": {0.95, 0.05}, "balanced": {0.5, 0.5}, "update-heavy": {0.05, 0.95},
		"range-scan": {0, 0, 1}, "sustained-ingest": {0, 1}, "overwrite": {0, 1}, "durable-put": {0, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			spec := find(t, name)
			m := newModel(spec)
			job, p, err := drive(t, spec, m, Config{Clients: 4})
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			for i, op := range []string{"get", "put", "scan"} {
				if share := float64(p.Count(op)) / calls; math.Abs(share-want[i]) > 0.015 {
					t.Errorf("%s: %s is %.3f of the calls, want %v", name, op, share, want[i])
				}
			}
			coverage, err := job.Audit(t.Context(), m, time.Minute)
			if err != nil || coverage.Scanned != int64(len(m.rows)) || coverage.Rechecked != coverage.Recent {
				t.Errorf("%s: the audit of %d rows %v: %v", name, len(m.rows), coverage, err)
			}
		})
	}
}

func TestWrongAnswerFailsTheRun(t *testing.T) {
	puts := 0
	for fault, c := range map[string]struct {
		workload string
		faulty
	}{
		"a changed byte":     {"point-read-uniform", faulty{get: func(v []byte, _ bool) ([]byte, bool) { v[39]++; return v, true }}},
		"another row":        {"point-read-uniform", faulty{get: func([]byte, bool) ([]byte, bool) { return small.Codec().Value(3, 0), true }}},
		"a missing row":      {"point-read-skewed", faulty{get: func([]byte, bool) ([]byte, bool) { return nil, false }}},
		"an invented row":    {"point-read-missing", faulty{get: func(v []byte, _ bool) ([]byte, bool) { return v, true }}},
		"no write applied":   {"balanced", faulty{put: func() bool { return true }}},
		"a stale overwrite":  {"balanced", faulty{put: func() bool { puts++; return puts%50 == 0 }}},
		"a row skipped":      {"range-scan", faulty{skip: 17}},
		"a scan ended early": {"range-scan", faulty{skip: 299}},
	} {
		synctest.Test(t, func(t *testing.T) {
			spec := find(t, c.workload)
			c.model = newModel(spec)
			if _, _, err := drive(t, spec, c.faulty, Config{Clients: 1}); !errors.Is(err, harness.ErrWrong) {
				t.Errorf("%s: got %v", fault, err)
			}
		})
	}
}

func TestAuditNoticesWhatReopeningChanged(t *testing.T) {
	for fault, c := range map[string]struct {
		workload string
		spoil    func(*model)
	}{
		"writes lost":      {"durable-put", func(m *model) { m.rows = newModel(Spec{}).rows }},
		"last row lost":    {"sustained-ingest", func(m *model) { delete(m.rows, dataset.Row(len(m.rows)-1)) }},
		"a row lost":       {"idle", func(m *model) { delete(m.rows, 100) }},
		"a row added":      {"idle", func(m *model) { m.rows[300] = bytes.Clone(m.codec.Value(300, 0)) }},
		"a foreign write":  {"idle", func(m *model) { m.rows[5] = bytes.Clone(m.codec.Value(5, 1)) }},
		"a damaged record": {"idle", func(m *model) { m.rows[5][20]++ }},
	} {
		synctest.Test(t, func(t *testing.T) {
			spec := find(t, c.workload)
			m := newModel(spec)
			job, _, err := drive(t, spec, m, Config{Clients: 2})
			if err != nil {
				t.Fatal(err)
			}
			c.spoil(m)
			if _, err := job.Audit(t.Context(), m, time.Minute); !errors.Is(err, harness.ErrWrong) {
				t.Errorf("%s: got %v", fault, err)
			}
		})
	}
}

func TestOpenLoopTimesFromWhenEachCallWasDue(t *testing.T) {
	for _, c := range []struct{ rate, calls, slowestMs float64 }{
		{rate: 500, calls: 1000, slowestMs: 1},
		{rate: 4000, calls: 4000, slowestMs: 1000}, // two clients manage half of that
	} {
		synctest.Test(t, func(t *testing.T) {
			spec := find(t, "point-read-uniform")
			_, p, err := drive(t, spec, newModel(spec), Config{Clients: 2, Rate: c.rate})
			got, _ := p.Op("get").Finish(p.Now())
			if err != nil || float64(got.Total) != c.calls || math.Abs(got.MaxMs/c.slowestMs-1) > 0.01 {
				t.Errorf("%+v: got %d calls, the slowest in %v ms, and %v", c, got.Total, got.MaxMs, err)
			}
		})
	}
}

func TestLagRunsFromAWritesReturnUntilItIsDurable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		spec := find(t, "update-heavy")
		_, p, err := drive(t, spec, newModel(spec), Config{Clients: 8})
		lag, _ := p.Op(LagOp).Finish(p.Now())
		if err != nil || lag.Samples < 200 || math.Abs(lag.AvgMs-50) > 8 || lag.MaxMs > 103 {
			t.Errorf("got %+v, %v", lag.Latency, err)
		}
	})
}

func TestTransactionsNeedATargetThatHasThem(t *testing.T) {
	spec := find(t, "transaction-contention")
	if _, err := spec.Start(newModel(spec), Config{Shape: small, Clients: 1}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
