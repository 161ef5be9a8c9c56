package tool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
)

// restartPause is how long a database that has failed waits for another try.
const restartPause = 30 * time.Second

func (t *tool) compactor() *cobra.Command {
	var listen string
	var jobs uint16
	cmd := &cobra.Command{
		Use:   "compactor URL...",
		Short: "Compact and collect garbage until stopped",
		Long: `Compact databases and collect their garbage, until SIGTERM or Ctrl-C.

It takes that work over from each writer without disturbing it. Several compactors
share a database's jobs, and any may be killed. A database that fails is logged and
tried again while the others go on; the process exits if all of them have failed.`,
		Example: "  slatekv compactor s3://bucket/app\n  slatekv compactor s3://bucket/a s3://bucket/b --jobs 4 --listen 9090",
		Args:    arguments(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, urls []string) error {
			o, err := t.compactorOptions()
			if err != nil {
				return err
			}
			o.Jobs = cmp.Or(int(jobs), o.Jobs)
			f, err := newFleet(urls, o)
			if err != nil {
				return err
			}
			group, ctx := errgroup.WithContext(cmd.Context())
			if listen != "" {
				serve, err := f.listen(ctx, listen)
				if err != nil {
					return err
				}
				group.Go(serve)
			}
			for _, m := range f.members {
				group.Go(func() error { return f.run(ctx, m) })
			}
			return group.Wait()
		},
	}
	cmd.Flags().StringVar(&listen, "listen", "", "serve /metrics and /healthz at this `ADDRESS`; a bare port means loopback")
	cmd.Flags().Uint16Var(&jobs, "jobs", 0, "run at most `N` jobs at once, over all databases (default 2)")
	return cmd
}

// A fleet is the databases of one compactor process, which share its limits.
type fleet struct {
	options compactor.Options
	members []*member
}

// A member is one database of a fleet.
type member struct {
	url  string
	name string // safe to show, and unique in the fleet

	mu      sync.Mutex
	stats   compactor.Stats
	failure error // why it stopped, until it runs again
}

func newFleet(urls []string, o *compactor.Options) (f *fleet, err error) {
	f = &fleet{options: *o}
	if f.options.Budget, err = db.NewBudget(db.Limits{Compactions: o.Jobs}); err != nil {
		return nil, err
	}
	for i, url := range urls {
		name := withoutSecrets(url)
		if slices.Contains(urls[:i], url) {
			return nil, fmt.Errorf("%s is given twice", name)
		} else if slices.ContainsFunc(f.members, func(m *member) bool { return m.name == name }) {
			name = fmt.Sprintf("%s#%d", name, i+1)
		}
		f.members = append(f.members, &member{url: url, name: name})
	}
	return f, nil
}

// withoutSecrets drops the parts of a URL into which somebody might put credentials.
func withoutSecrets(raw string) string {
	if !strings.Contains(raw, "://") {
		return strings.ToValidUTF8(raw, "?")
	}
	u, err := url.Parse(raw)
	if err != nil {
		return "a malformed URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// run compacts m until ctx ends, or every database of the fleet has failed.
func (f *fleet) run(ctx context.Context, m *member) error {
	o, log := f.options, f.options.Logger.With("database", m.name)
	o.Progress = func(now compactor.Stats) {
		before, failure := m.state()
		m.set(now, nil)
		if failure != nil || before.LastContact.IsZero() {
			log.Info("compacting", "runs", now.Runs, "debt", now.Debt)
		} else if now.Jobs > before.Jobs {
			log.Info("finished jobs", "jobs", now.Jobs-before.Jobs, "written", now.WrittenBytes-before.WrittenBytes, "runs", now.Runs, "debt", now.Debt)
		}
	}
	for {
		err := compactor.Run(ctx, m.url, &o)
		if err == nil {
			log.Info("stopped")
			return nil
		}
		stats, _ := m.state()
		stats.Failures, stats.LastFailure = stats.Failures+1, err.Error()
		m.set(stats, err)
		if all := f.totalFailure(); all != nil {
			return all
		}
		log.Error("cannot compact this database; the others go on", "error", err, "retry", restartPause)
		select {
		case <-time.After(restartPause):
		case <-ctx.Done():
			return nil
		}
	}
}

// totalFailure returns every database's failure, or nil if any has none.
func (f *fleet) totalFailure() error {
	var failures []error
	for _, m := range f.members {
		_, failure := m.state()
		if failure == nil {
			return nil
		}
		failures = append(failures, failure)
	}
	return errors.Join(failures...)
}

func (m *member) state() (compactor.Stats, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.stats, m.failure
}

func (m *member) set(stats compactor.Stats, failure error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stats, m.failure = stats, failure
}
