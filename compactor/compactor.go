// Package compactor merges a database's tables, so that reads stay quick and
// deleted rows stop costing storage.
//
// A writer does this itself by default. [Run] moves the work to another process,
// and several such processes share it. None of them disturbs the writer, and any
// may be killed at any time. Errors are those of package db.
//
// The work itself is done in [github.com/slatekv/slatekv/internal/upkeep/compaction].
package compactor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/admin/inspect"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/budget"
	"github.com/slatekv/slatekv/internal/upkeep/collection"
	"github.com/slatekv/slatekv/internal/upkeep/compaction"
	"github.com/slatekv/slatekv/objstore"
)

// maxJobs is far more than one machine can keep busy.
const maxJobs = 1024

// Options configure a compactor. The zero value, and nil, are the defaults.
type Options struct {
	// MergeOperator, CompactionFilter and PrefixExtractor are the hooks that the
	// database's writer uses. A compactor that lacks one refuses to start. Built-in hooks
	// load by themselves, and so do WebAssembly operators if package wasm is imported.
	MergeOperator    db.MergeOperator
	CompactionFilter db.CompactionFilter
	PrefixExtractor  db.PrefixExtractor
	// Keyring holds the keys of an encrypted database.
	Keyring *db.Keyring

	// Jobs is how many jobs may run at once. The default is 2. A job takes up to
	// about half of the writer's Memory.
	Jobs int
	// Budget, if set, limits jobs and requests across all the compactors and
	// databases that share it.
	Budget *db.Budget
	// Full makes RunOnce rewrite everything into one run. That applies the filter
	// to every row, retires old encryption keys, and detaches a clone. It fails if the
	// Keyring's current key is not the writer's, or if it leaves rows under another.
	Full bool
	// Keys, if set, makes RunOnce erase what has been deleted, overwritten or has expired in
	// this range, and collect the garbage. It gives running processes a few seconds to let go
	// of the old tables. Writes and expiries since a running writer last flushed do not count.
	// It excludes Full.
	Keys *db.Range
	// PollInterval is how often Run looks for work. The default is 2 seconds.
	PollInterval time.Duration
	// Lease is how long others wait before they take over the jobs of a compactor
	// that has died. The default is 30 seconds.
	Lease time.Duration

	// Progress, if set, is called with the latest figures after each look at the
	// manifest, from one goroutine.
	Progress func(Stats)
	// Stores opens URLs in place of objstore.Open.
	Stores objstore.Opener
	// Logger receives failures that are being retried. The default is slog.Default.
	Logger *slog.Logger
	// Now replaces the local clock, in tests.
	Now func() time.Time
}

// Stats describes a compactor's work so far, and what is left.
type Stats struct {
	Runs           int                // in the database
	Debt           int64              // the bytes that are waiting to be merged
	Jobs           int64              // finished by this compactor
	WrittenBytes   int64              // by those jobs
	Collected      int64              // objects deleted
	CollectedBytes int64              // in the tables among them
	Failures       int64              // that were logged and retried
	LastFailure    string             // the text of the latest, or empty
	LastContact    time.Time          // when a poll last read the manifest
	Requests       objstore.Usage     // every attempt, with retries and hedges
	RequestLatency objstore.Latencies // of those attempts
}

// Run compacts the database at url, and collects its garbage, until ctx ends. It
// then gives up its work in good order and returns nil. It outlasts outages, and
// returns an error only if it cannot start or can never go on.
func Run(ctx context.Context, url string, o *Options) error {
	_, err := standalone(ctx, url, o, func(ctx context.Context, p *process) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return p.compactor.Run(ctx, p.Jobs, p.PollInterval) })
		group.Go(func() error {
			collection.New(p.parts.Conn, nil).Run(ctx, 0)
			return nil
		})
		return group.Wait()
	})
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// RunOnce compacts the database at url until it is in shape, and returns. Rows
// that are still only in the WAL are left there, and garbage is left to package gc.
func RunOnce(ctx context.Context, url string, o *Options) (Stats, error) {
	return standalone(ctx, url, o, func(ctx context.Context, p *process) error {
		if p.Keys != nil {
			if err := p.compactor.Erase(ctx, p.Jobs, p.PollInterval/8, kv.Range(*p.Keys)); err != nil {
				return err
			}
			return collection.New(p.parts.Conn, nil).Drain(ctx)
		}
		if !p.Full {
			return p.compactor.Once(ctx, p.Jobs, p.PollInterval/8, false)
		}
		if err := inspect.CheckCurrentKey(p.parts.Conn, p.parts.Manifest.Latest()); err != nil {
			return err
		}
		if err := p.compactor.Once(ctx, p.Jobs, p.PollInterval/8, true); err != nil {
			return err
		}
		return inspect.CheckRotated(ctx, p.parts.Conn)
	})
}

func (o *Options) withDefaults() (*Options, error) {
	c := *cmp.Or(o, &Options{})
	if c.Full && c.Keys != nil {
		return nil, fmt.Errorf("%w: Full and Keys exclude each other", kv.ErrInvalid)
	}
	if c.Jobs > maxJobs {
		return nil, fmt.Errorf("%w: Jobs is %d; give about one for each processor, and at most %d", kv.ErrInvalid, c.Jobs, maxJobs)
	}
	if c.Jobs < 0 || c.PollInterval < 0 || c.Lease < 0 || c.Lease > 0 && c.Lease < time.Second {
		return nil, fmt.Errorf("%w: Jobs and PollInterval must not be negative, and a Lease must be at least a second", kv.ErrInvalid)
	}
	c.Jobs, c.PollInterval, c.Lease = cmp.Or(c.Jobs, 2), cmp.Or(c.PollInterval, 2*time.Second), cmp.Or(c.Lease, 30*time.Second)
	return &c, nil
}

// A process is one call of Run or RunOnce.
type process struct {
	parts     *engine.Parts
	compactor *compaction.Compactor
	contact   time.Time // belongs to watch while that runs
	*Options
}

// standalone sets up a compactor with its own connection and pin, and runs work on it.
func standalone(ctx context.Context, url string, o *Options, work func(context.Context, *process) error) (stats Stats, err error) {
	if o, err = o.withDefaults(); err != nil {
		return stats, err
	}
	pool := budget.Of(o.Budget, 0, o.Jobs)
	parts, err := engine.Open(ctx, url, engine.Config{
		Config: store.Config{Stores: o.Stores, Keyring: o.Keyring, Logger: o.Logger, Now: o.Now},
		Budget: pool, Hooks: hook.Set{Operator: o.MergeOperator, Filter: o.CompactionFilter, Prefixes: o.PrefixExtractor},
	})
	if err != nil {
		return stats, err
	}
	defer parts.Finish("compact", &err)
	c, err := compaction.Standalone(ctx, parts.Compaction(pool.Lane(o.Jobs)), o.Lease)
	if err != nil {
		return stats, err
	}
	defer c.Drop(ctx)
	p := &process{parts, c, time.Now(), o}

	watching, stop := context.WithCancel(ctx)
	group, watching := errgroup.WithContext(watching)
	group.Go(func() error { return p.watch(watching) })
	group.Go(func() error {
		defer stop()
		return work(watching, p)
	})
	err = group.Wait()
	return p.stats(), err
}

// watch polls the manifest, which wakes the workers when it has changed.
func (p *process) watch(ctx context.Context) error {
	for {
		if p.Progress != nil {
			p.Progress(p.stats())
		}
		if kv.Sleep(ctx, p.PollInterval, nil) != nil {
			return nil
		}
		state, err := p.parts.Manifest.Read(ctx)
		if err == nil {
			p.contact, err = time.Now(), p.compactor.Load(ctx, state)
		}
		if ctx.Err() != nil {
			return nil
		} else if errors.Is(err, kv.ErrUnavailable) {
			p.parts.Monitor.Report("watch the manifest", err)
		} else if err != nil {
			return err
		}
	}
}

func (p *process) stats() Stats {
	state, c := p.parts.Manifest.Latest(), p.parts.Monitor
	stats := Stats{
		Runs: len(state.Runs), Jobs: c.Compactions.Load(), WrittenBytes: c.CompactedBytes.Load(),
		Collected: c.Collected.Load(), CollectedBytes: c.CollectedBytes.Load(),
		Failures: c.Failures.Load(), LastContact: p.contact, Requests: p.parts.Meter.Usage(), RequestLatency: p.parts.Meter.Latencies(),
	}
	stats.LastFailure, _ = c.Failure()
	if !state.Locked() {
		stats.Debt = compaction.Debt(state)
	}
	return stats
}
