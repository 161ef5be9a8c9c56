package compaction

import (
	"slices"
	"testing"

	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
)

// An overload models a writer that overwrites random rows faster than its workers
// can merge them. Only the choice of merges and parts is real. Sizes are in tables.
type overload struct {
	*manifest.State
	workers []*worker
	left    []float64 // tables that each worker has yet to read in its part
	nextRun manifest.RunID
	memory  float64 // written, but not yet flushed
}

const (
	liveTables  = 256
	flushTables = 4
	// In tables a tick. The first is for each worker.
	mergeRate, writeRate = 1.0, 1.3
)

func newOverload(workers int) *overload {
	o := &overload{State: stateOf(liveTables), left: make([]float64, workers), nextRun: 1}
	for i := range workers {
		o.workers = append(o.workers, &worker{epoch: layout.Epoch(i + 1)})
	}
	return o
}

// overwrites returns n tables, each of which hides as much as it holds.
func overwrites(n int) []manifest.TableMeta {
	tables := stateOf(n).Runs[0].Tables
	for i := range tables {
		tables[i].Decay.Garbage = mib
	}
	return tables
}

// write returns how much it wrote, slowing as the runs pile up.
func (o *overload) write() float64 {
	ease := max(0, float64(manifest.MaxRuns-len(o.Runs))/(manifest.MaxRuns-manifest.SlowRuns))
	written := min(writeRate, 8*ease*ease*ease)
	o.memory += written
	if o.memory >= flushTables {
		o.memory -= flushTables
		o.nextRun++
		o.Runs = slices.Insert(o.Runs, 0, manifest.Run{ID: o.nextRun, Tables: overwrites(flushTables)})
	}
	return written
}

func (o *overload) work(i int) {
	w := o.workers[i]
	o.left[i] -= mergeRate
	if o.left[i] > 0 {
		return
	}
	if claim, ok := o.ClaimOf(w.epoch); ok {
		o.finish(o.Claimed(claim))
	}
	for m := plan(o.State, busy, 0); m != nil; m = plan(o.State, busy, 0) {
		o.Compactions = append(o.Compactions, *m)
	}
	if part := w.choose(o.State); part != nil {
		part.Owner = w.epoch
		w.jobs++
		claim, _ := o.ClaimOf(w.epoch)
		m, _ := o.Claimed(claim)
		first, last := o.Span(m)
		o.left[i] = 0
		for _, run := range o.Runs[first : last+1] {
			o.left[i] += float64(run.Bytes(part.Range)) / mib
		}
	}
}

// finish shrinks a compaction's runs only with its last part, to the rows that any has.
func (o *overload) finish(m *manifest.Compaction, part int) {
	m.Parts = slices.Delete(m.Parts, part, part+1)
	if len(m.Parts) > 0 {
		return
	}
	first, last := o.Span(m)
	absent := 1.0
	for _, run := range o.Runs[first : last+1] {
		absent *= 1 - float64(len(run.Tables))/liveTables
	}
	size := int(liveTables*(1-absent) + 0.5)
	merged := manifest.Run{ID: m.Into, Tables: overwrites(size)}
	if last == len(o.Runs)-1 {
		merged.Tables = stateOf(size).Runs[0].Tables
	}
	o.Runs = slices.Replace(o.Runs, first, last+1, merged)
	o.Compactions = slices.DeleteFunc(o.Compactions, func(m manifest.Compaction) bool { return len(m.Parts) == 0 })
}

// run returns the mean rate of writes, and the most that was stored for each live byte.
func (o *overload) run(ticks int) (rate, space float64) {
	for range ticks {
		rate += o.write() / float64(ticks)
		for i := range o.workers {
			o.work(i)
		}
		tables := 0
		for _, run := range o.Runs {
			tables += len(run.Tables)
		}
		space = max(space, float64(tables)/liveTables)
	}
	return rate, space
}

func TestOverloadSettlesAtASteadyRateInBoundedSpace(t *testing.T) {
	// Each byte is merged about three and a half times on its way to the oldest run.
	const fair = mergeRate / 3.5
	for workers := 1; workers <= 3; workers++ {
		o := newOverload(workers)
		for period := range 4 {
			if rate, space := o.run(2000); rate < 0.9*fair*float64(workers) || space > 4.5 {
				t.Errorf("%d workers, period %d: %.2f tables written a tick, and %.1f stored for each live one", workers, period, rate, space)
			}
		}
	}
}
