package suite

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/failover"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/pattern"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/service"
	"github.com/slatekv/slatekv/internal/bench/workload"
	"github.com/slatekv/slatekv/wasm"
	"github.com/slatekv/slatekv/wasm/example"
)

// A Workload is an entry of the catalog.
type Workload struct {
	Name, Summary string

	loaded    bool     // it runs on a clone of the data set, not on an empty database
	readsOnly bool     // it leaves the data set as it is
	ingests   bool     // it runs with the WAL off
	apart     bool     // it starts processes, so it runs only when it is named
	headline  []string // the calls that make up its rate
	written   string   // the call whose bytes are what it wrote
	operator  func(context.Context) (db.MergeOperator, error)
	start     func(context.Context, *subject, *Config) (job, error)
}

// A job is a workload under way. The suite calls its methods once each, in this order.
type job interface {
	Warm(context.Context, *harness.Phase) error
	Measure(context.Context, *harness.Phase) error
	// Probe takes the measurements that would disturb the measured phase.
	Probe(context.Context) error
	// Audit checks the database after it has been reopened.
	Audit(context.Context) (checked int64, detail string, err error)
	// Report adds the job's own figures. It is called after a failure too.
	Report(*result.Run)
}

// Catalog returns every workload, in the order that `all` runs them.
func Catalog() []Workload {
	var all []Workload
	for _, spec := range workload.All() {
		all = append(all, Workload{
			Name: spec.Name, Summary: spec.Summary, loaded: !spec.Ingests, ingests: spec.Ingests, readsOnly: spec.ReadsOnly,
			headline: spec.Headline(), written: spec.Written(),
			start: func(_ context.Context, s *subject, c *Config) (job, error) {
				j, err := spec.Start(workload.Slatekv(s.DB()), c.Config)
				return &keyValueJob{Job: j, subject: s, config: c}, err
			},
		})
	}
	for _, spec := range pattern.All() {
		all = append(all, patternWorkload(spec))
	}
	ledger := Workload{
		Name: "ledger-deposit", Summary: "Add to one of a million accounts with a merge",
		headline: []string{service.OpDeposit}, written: service.OpDeposit,
		operator: func(context.Context) (db.MergeOperator, error) { return db.Int64Add(), nil },
		start: func(_ context.Context, s *subject, c *Config) (job, error) {
			return service.NewLedger(s, c.service()), nil
		},
	}
	wasmLedger := ledger
	wasmLedger.Name, wasmLedger.Summary = "ledger-deposit-wasm", "The same with a WebAssembly operator"
	wasmLedger.operator = func(ctx context.Context) (db.MergeOperator, error) {
		return wasm.New(ctx, example.Name, example.Module(), nil)
	}
	return append(all, ledger, wasmLedger, Workload{
		Name: "transfers", Summary: "Queue transfers durably and apply each in a transaction, at rising rates",
		headline: []string{service.OpApply},
		start: func(ctx context.Context, s *subject, c *Config) (job, error) {
			return service.NewTransfers(ctx, s, c.service())
		},
	}, Workload{
		Name: "order-pipeline", Summary: "Pass orders through four durable stages by the change feed",
		headline: []string{service.OpOrder},
		start: func(_ context.Context, s *subject, c *Config) (job, error) {
			return service.NewPipeline(s, c.service()), nil
		},
	}, Workload{
		Name: "attachments", Summary: "Upload, list and read documents of 100 KB to 5 MB beside small durable puts",
		headline: []string{service.OpUpload}, written: service.OpUpload,
		start: func(_ context.Context, s *subject, _ *Config) (job, error) { return service.NewAttachments(s), nil },
	}, Workload{
		Name: "failover", Summary: "Write durably through three processes, and kill, freeze and restart the writer",
		apart: true, headline: []string{failover.OpPut}, written: failover.OpPut,
		start: func(ctx context.Context, s *subject, c *Config) (job, error) {
			f, err := failover.Start(ctx, s, failover.Config{Command: c.NodeCommand, URL: s.url, Clients: c.Clients, Duration: c.Duration})
			s.stats, s.stop = f.Stats, f.Stop
			return f, err
		},
	})
}

// Select returns the workloads of these names, each once. The name "all" stands for
// every one that starts no process, and withWasm turns ledger-deposit, where it is named, into its WebAssembly twin.
func Select(names []string, withWasm bool) ([]Workload, error) {
	if withWasm && !slices.Contains(names, "ledger-deposit") && !slices.Contains(names, "all") {
		return nil, errors.New("--wasm applies only to ledger-deposit")
	}
	var chosen []Workload
	for _, name := range names {
		if withWasm && name == "ledger-deposit" {
			name += "-wasm"
		}
		matches := slices.DeleteFunc(Catalog(), func(w Workload) bool { return (name != "all" || w.apart) && name != w.Name })
		if len(matches) == 0 {
			return nil, fmt.Errorf("there is no workload %q; `slatebench list` names them", name)
		}
		for _, w := range matches {
			if !slices.ContainsFunc(chosen, func(have Workload) bool { return have.Name == w.Name }) {
				chosen = append(chosen, w)
			}
		}
	}
	return chosen, nil
}

func (c *Config) service() service.Config {
	return service.Config{Accounts: c.Accounts, Batch: c.Batch, Rate: c.Rate, Duration: c.Duration}
}

// A keyValueJob adapts the workloads that any store can run.
type keyValueJob struct {
	*workload.Job
	subject *subject
	config  *Config
	stored  int64
}

func (j *keyValueJob) Warm(ctx context.Context, p *harness.Phase) error    { return j.Drive(ctx, p) }
func (j *keyValueJob) Measure(ctx context.Context, p *harness.Phase) error { return j.Drive(ctx, p) }

// Probe notes the size of the tables as the load left them.
func (j *keyValueJob) Probe(context.Context) error {
	stats := j.subject.DB().Stats()
	j.stored = stats.TableBytes + stats.GarbageBytes
	return nil
}

func (j *keyValueJob) Audit(ctx context.Context) (int64, string, error) {
	coverage, err := j.Job.Audit(ctx, workload.Slatekv(j.subject.DB()), j.config.AuditTime)
	return coverage.Scanned + coverage.Rechecked, coverage.String(), err
}

func (j *keyValueJob) Report(run *result.Run) {
	if live := j.Rows() * j.config.Shape.RowSize(); live > 0 {
		run.Engine.SpaceAmplification = float64(j.stored) / float64(live)
	}
}
