package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/bench/dataset"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/pattern"
	"github.com/slatekv/slatekv/internal/bench/suite"
	"github.com/slatekv/slatekv/internal/bench/workload"
	"github.com/slatekv/slatekv/objstore"
)

const (
	orderedLoad = "ordered-load"
	loadBatch   = 1000
	auditBudget = 2 * time.Second
)

// A benchmark is one of slatebench's workloads, or the load of their rows.
type benchmark struct {
	name   string
	writes bool
	// onFolder keeps slatekv off the bucket, whose bandwidth or delay would set the rate.
	onFolder bool
	extra    bool // it runs only when it is named
}

var benchmarks = []benchmark{
	{name: orderedLoad},
	{name: "point-read-uniform"},
	{name: "point-read-skewed"},
	{name: "read-heavy", writes: true},
	{name: "balanced", writes: true},
	{name: "range-scan"},
	{name: "update-heavy", writes: true, onFolder: true},
	{name: "job-queue", writes: true},
	{name: "sessions", writes: true},
	{name: "rate-limit", writes: true},
	{name: "time-series", writes: true},
	{name: "indexed-documents", writes: true},
	{name: "point-read-missing", extra: true},
	{name: "sustained-ingest", writes: true, extra: true},
	{name: "overwrite", writes: true, onFolder: true, extra: true},
	{name: "durable-put", writes: true, onFolder: true, extra: true},
}

func (f flags) rows() dataset.Shape {
	return dataset.Shape{Records: f.Records, KeySize: 20, ValueSize: 400}
}

// A location is where one side keeps its databases.
type location struct {
	side     side
	url      string
	local    string
	cacheDir string
	loaded   []measurement // nil until the rows are there
}

func (b *bench) folderLocation(s side) *location {
	dir := filepath.Join(b.dir, string(s))
	return &location{side: s, url: dir, local: dir}
}

// erase removes one of the location's databases.
func (h *location) erase(ctx context.Context, url string) error {
	if h.cacheDir == "" {
		return os.RemoveAll(url)
	}
	return suite.Erase(ctx, url)
}

// compareWorkloads prints one row for each benchmark. Each side loads its rows once.
func (b *bench) compareWorkloads(ctx context.Context, names []string) (err error) {
	theirs, folder := b.folderLocation(peer), b.folderLocation(ours)
	usual, where := folder, "a folder"
	if b.store != "" {
		url, failure := objstore.Join(b.store, "slatekv-bench-"+rand.Text())
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, suite.Erase(ctx, url)) }()
		cacheDir := filepath.Join(b.dir, "cache")
		usual, where = &location{side: ours, url: url, local: cacheDir, cacheDir: cacheDir}, "the store, with its disk tier preloaded"
	}
	b.begin(ctx, "Workload", fmt.Sprintf("%s rows (%s) and %d clients, with slatekv on %s",
		count(b.flags.Records), size(b.flags.rows().Bytes()), b.flags.Clients, where))
	for _, c := range benchmarks {
		if len(names) == 0 && c.extra || len(names) > 0 && !slices.Contains(names, c.name) {
			continue
		}
		locations, label := map[side]*location{ours: usual, peer: theirs}, c.name
		if c.onFolder && usual != folder {
			locations[ours], label = folder, label+" (folder)"
		}
		b.compare(ctx, label, func(s side) ([]measurement, error) { return b.runSide(ctx, locations[s], c) })
	}
	return nil
}

// runSide runs one side of a benchmark. One that writes gets a database of its own.
func (b *bench) runSide(ctx context.Context, h *location, c benchmark) (_ []measurement, err error) {
	base, err := objstore.Join(h.url, "rows")
	if err != nil {
		return nil, err
	}
	t := trial{Kind: workloadKind, Name: c.name, Local: h.local, Flags: b.flags, Setup: setup{
		Side: h.side, URL: base, CacheDir: h.cacheDir, Cache: b.flags.Cache, Disk: b.flags.Disk, Writes: c.writes,
	}}
	spec, _ := workload.Find(c.name)
	application, isPattern := pattern.Find(c.name)
	if isPattern {
		t.Kind, t.Setup.Counts = patternKind, application.Counts
	}
	startsEmpty := spec.Ingests || isPattern
	if h.loaded != nil && c.name == orderedLoad {
		if err := h.erase(ctx, base); err != nil {
			return nil, err
		}
		h.loaded = nil
	}
	if h.loaded == nil && !startsEmpty {
		load := t
		load.Kind, load.Name = loadKind, orderedLoad
		load.Setup.Writes, load.Setup.NoWAL, load.Setup.CacheDir = true, true, ""
		if h.loaded, err = load.spawn(ctx); err != nil {
			return nil, err
		}
	}
	if c.name == orderedLoad {
		return h.loaded, nil
	}
	if c.writes {
		if t.Setup.URL, err = objstore.Join(h.url, c.name); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, h.erase(ctx, t.Setup.URL)) }()
		t.Setup.NoWAL = spec.Ingests
		if !startsEmpty {
			t.Base = base
		}
	}
	return t.spawn(ctx)
}

// load writes the rows in order and in batches, from one goroutine.
func (r *runner) load(ctx context.Context) error {
	return r.Setup.with(ctx, func(e engine) error {
		return r.measureLoad(ctx, "", e, r.Flags.Records, func(*harness.Phase) error {
			c, staged := e.client(), 0
			for key, value := range r.Flags.rows().Rows() {
				err := c.stage(key, value)
				staged++
				if err == nil && staged%loadBatch == 0 {
					err = c.commit(ctx)
				}
				if err != nil {
					return err
				}
			}
			return c.commit(ctx)
		})
	})
}

// workload runs slatebench's own code, which checks every read, and then its audit.
func (r *runner) workload(ctx context.Context) error {
	if r.Base != "" {
		base := r.Setup
		base.URL = r.Base
		if err := base.with(ctx, func(e engine) error { return e.cloneTo(ctx, r.Setup.URL) }); err != nil {
			return err
		}
	}
	spec, _ := workload.Find(r.Name)
	var job *workload.Job
	err := r.Setup.with(ctx, func(e engine) (err error) {
		if job, err = spec.Start(e, workload.Config{Shape: r.Flags.rows(), Clients: r.Flags.Clients}); err != nil {
			return err
		}
		if err := errors.Join(e.preload(ctx), pageIn(r.Local)); err != nil {
			return err
		}
		return r.measureWarm(ctx, "", func(p *harness.Phase) (int64, error) {
			err := job.Drive(ctx, p)
			return p.Count(spec.Headline()...), err
		})
	})
	if err != nil || !r.Setup.Writes {
		return err
	}
	return r.Setup.with(ctx, func(e engine) error {
		_, err := job.Audit(ctx, e, auditBudget)
		return err
	})
}
