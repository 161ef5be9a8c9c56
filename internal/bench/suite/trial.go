package suite

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/bench/harness"
	"github.com/slatekv/slatekv/internal/bench/machine"
	"github.com/slatekv/slatekv/internal/bench/result"
)

// A trial is one workload on a database of its own.
type trial struct {
	*Suite
	workload Workload
	subject  subject
	undo     []func(context.Context) error // run last to first
}

func (t *trial) onCleanUp(undo func(context.Context) error) { t.undo = append(t.undo, undo) }

func (t *trial) cleanUp(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(t.undo) {
		err = errors.Join(err, undo(ctx))
	}
	return err
}

// prepare makes the workload's database ready to open.
func (t *trial) prepare(ctx context.Context) error {
	place := t.area.below(t.workload.Name)
	url, err := place.url()
	if err != nil {
		return err
	}
	options, err := t.options(ctx)
	if err != nil {
		return err
	}
	t.subject = subject{url: url, area: place, options: options, progress: t.progress, name: t.workload.Name}
	t.onCleanUp(place.erase)
	if !t.workload.loaded {
		return nil
	}
	data, err := t.dataSet(ctx)
	if err != nil {
		return err
	}
	options = withoutDisk(options)
	if t.config.Keep {
		// Erasing alone would leave the clone's checkpoint in the kept data set.
		t.onCleanUp(func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTime)
			defer cancel()
			if err := db.Destroy(ctx, url, &options); !errors.Is(err, db.ErrNoDatabase) {
				return err
			}
			return nil
		})
	}
	return db.Clone(ctx, url, db.Source{URL: data}, &options)
}

func (t *trial) options(ctx context.Context) (o db.Options, err error) {
	o = t.config.engine()
	if t.workload.ingests && !t.config.WAL {
		o = withoutWAL(o)
	}
	if o.WALStore != "" {
		place := t.walArea.below(t.workload.Name)
		if o.WALStore, err = place.url(); err != nil {
			return o, err
		}
		t.onCleanUp(place.erase)
	}
	if o.CacheDisk == 0 || t.area.store.Traits().Local {
		o = withoutDisk(o)
	} else if o.CacheDir == "" {
		dir, err := os.MkdirTemp("", "slatebench-cache-")
		if err != nil {
			return o, err
		}
		o.CacheDir = dir
		t.onCleanUp(func(context.Context) error { return os.RemoveAll(dir) })
	}
	if t.workload.operator != nil {
		if o.MergeOperator, err = t.workload.operator(ctx); err != nil {
			return o, err
		}
		if closer, ok := o.MergeOperator.(io.Closer); ok {
			t.onCleanUp(func(context.Context) error { return closer.Close() })
		}
	}
	return o, nil
}

// run takes the workload through its phases, and records as much as it gets done.
func (t *trial) run(ctx context.Context, run *result.Run) error {
	if t.config.Earlier > 0 {
		if err := t.runEarlier(ctx); err != nil {
			return err
		}
		run.Notes = append(run.Notes, fmt.Sprintf("An earlier handle ran the workload for %v, and closed.", t.config.Earlier))
	}
	debug.FreeOSMemory() // what the load and earlier workloads used is not this one's
	sampler, began := machine.NewSampler(ctx), time.Now()
	if err := t.subject.Open(ctx); err != nil {
		return err
	}
	defer t.subject.release(ctx)
	run.OpenSeconds = time.Since(began).Seconds()
	t.subject.Say("opened " + t.subject.url)

	job, err := t.workload.start(ctx, &t.subject, &t.config)
	if err != nil {
		return err
	}
	defer job.Report(run)
	watcher := &observer{t.workload, t.subject.DB().Stats, sampler, t.progress}
	if t.subject.stats != nil {
		watcher.stats = t.subject.stats
	}
	if err = t.warm(ctx, job, watcher, run); err == nil {
		err = t.measure(ctx, job, watcher, run)
	}
	run.PeakRSSBytes = sampler.PeakRSS()
	if err != nil {
		return err
	}
	if err := job.Probe(ctx); err != nil {
		return err
	}
	if stats := t.subject.DB().Stats(); stats.Failures > 0 {
		run.Notes = append(run.Notes, fmt.Sprintf("Background work failed %d times, last with: %s", stats.Failures, stats.LastFailure))
	}
	return t.audit(ctx, job, run)
}

// runEarlier runs the workload on a handle of its own, whose RAM caches go when it closes.
func (t *trial) runEarlier(ctx context.Context) error {
	if err := t.subject.Open(ctx); err != nil {
		return err
	}
	defer t.subject.release(ctx)
	config := t.config
	config.Seed++ // or the measured run would repeat these very reads
	job, err := t.workload.start(ctx, &t.subject, &config)
	if err != nil {
		return err
	}
	watcher := &observer{t.workload, t.subject.DB().Stats, machine.NewSampler(ctx), t.progress}
	if _, err := watcher.observe(ctx, "earlier run", t.config.Earlier, job.Warm); err != nil {
		return err
	}
	t.subject.Say("closing the earlier handle")
	return t.subject.DB().Close(ctx)
}

func (t *trial) warm(ctx context.Context, job job, watcher *observer, run *result.Run) error {
	if t.config.Preload {
		t.subject.Say("preloading")
		began := time.Now()
		if err := t.subject.DB().Preload(ctx, db.Range{}); err != nil {
			return err
		}
		run.Notes = append(run.Notes, fmt.Sprintf("The cache was preloaded, in %.1f s.", time.Since(began).Seconds()))
	}
	if t.config.Warmup == 0 {
		return nil
	}
	t.subject.Say("warming up")
	seen, err := watcher.observe(ctx, "warm-up", t.config.Warmup, job.Warm)
	run.WarmupSeconds = seen.elapsed.Seconds()
	run.Series.Warmup, _ = seen.series(0)
	return err
}

func (t *trial) measure(ctx context.Context, job job, watcher *observer, run *result.Run) error {
	return harness.Profile(t.config.CPUProfile, func() error {
		t.subject.Say("measuring")
		seen, err := watcher.observe(ctx, "measured", t.config.Duration, job.Measure)
		t.subject.Say("measurement over")
		seen.report(run, t.workload)
		return err
	})
}

// audit reopens the database with cold caches, so that it checks what the store holds.
func (t *trial) audit(ctx context.Context, job job, run *result.Run) error {
	t.subject.Say("reopening for the audit")
	if err := t.subject.DB().Close(ctx); err != nil {
		return err
	}
	t.subject.options = withoutDisk(t.subject.options)
	t.subject.options.NoUpkeep = true
	if err := t.subject.Open(ctx); err != nil {
		return err
	}
	checked, detail, err := job.Audit(ctx)
	if err == nil {
		run.Audit = result.Audit{Done: true, Checked: checked, Detail: detail}
	} else if errors.Is(err, harness.ErrWrong) {
		run.Audit = result.Audit{Done: true, Checked: checked, Wrong: 1, Detail: err.Error()}
	}
	return err
}
