package compaction

import (
	"bytes"
	"context"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/sst"
)

// tolerableWaste is the dead share below which a table need not be rewritten.
const tolerableWaste = 0.05

// An input is one run of a compaction, cut down to the claimed range.
type input struct {
	tables  []manifest.TableMeta
	open    *run.Run
	deleted kv.RangeSet
}

// A job does one claimed part of a compaction. Its inputs need no pin: nobody can
// retire them while the claim holds, and if it is lost so is the job.
type job struct {
	monitor *store.Monitor
	tables  *table.Cache
	state   *manifest.State
	hooks   hook.Set
	builder *build.Builder
	manifest.Result

	runs           span
	rewrite, purge bool
	moving         map[sst.Tag]bool // the value objects whose live values go to new ones
	inputs         []input          // newest first
	deleted        kv.RangeSet      // by any input
	beneath        coverage         // where runs older than the inputs may have rows
}

// newJob returns the job for a claim that state holds. The caller releases its
// builder once the result is committed or given up.
func newJob(ctx context.Context, c *Config, state *manifest.State, claim manifest.Claim, names *build.Namer, hooks hook.Set) *job {
	settings := state.Settings
	settings.TableSize = tableSize(state)
	interim := claim.Into != state.Runs[len(state.Runs)-1].ID
	return &job{
		monitor: c.Conn.Monitor, tables: c.Output.Tables, state: state, hooks: hooks, Result: manifest.Result{Claim: claim},
		builder: build.New(ctx, build.Options{Output: c.Output, Namer: names, Hooks: hooks, Settings: settings, Uploads: 3, Interim: interim}),
	}
}

// run fills in the job's result.
func (j *job) run(ctx context.Context) error {
	defer func() {
		for _, in := range j.inputs {
			run.Close(j.tables, in.open)
		}
	}()
	if err := j.openInputs(ctx); err != nil {
		return err
	}
	j.inheritValues()
	kept, err := j.relinkable(ctx)
	if err != nil {
		return err
	}
	var untouched []kv.Range
	for i := range kept {
		untouched = append(untouched, kept[i].Range())
	}
	for _, gap := range kv.Union(untouched).Gaps(j.Range) {
		if err := j.merge(ctx, gap); err != nil {
			return err
		}
	}
	written, err := j.builder.Finish()
	j.monitor.CompactedBytes.Add(j.builder.Written())
	if err != nil {
		return err
	}
	j.builder.Measure(ctx, j.state.Runs[j.runs.last+1:])
	j.date(written)
	j.Tables = append(kept, written...)
	return nil
}

// openInputs leaves out, unread, the tables that are wholly deleted or expired.
func (j *job) openInputs(ctx context.Context) error {
	compaction, _ := j.state.Claimed(j.Claim)
	first, last := j.state.Span(compaction)
	j.runs, j.purge = span{first, last}, compaction.Purge
	j.rewrite, j.beneath = compaction.Rewrite, occupied(j.state.Runs[last+1:])
	for i := first; i <= last; i++ {
		var in input
		older := occupied(j.state.Runs[i+1:])
		for _, t := range j.state.Runs[i].Within(j.Range) {
			keys := t.Range().Intersect(j.Range)
			expired := t.Operands == 0 && t.Expiring+t.Tombstones == t.Rows && t.MaxExpiry <= j.state.Time
			if len(j.deleted.Gaps(keys)) > 0 && (!expired || older.Overlaps(keys)) {
				in.tables = t.AppendClipped(in.tables, j.Range)
				j.builder.Expect += t.Size
			}
		}
		in.open = run.Open(j.tables, in.tables)
		var err error
		in.deleted, err = in.open.Deleted(ctx, j.Range)
		j.inputs = append(j.inputs, in)
		if err != nil {
			return err
		}
		j.deleted = kv.Union(append(j.deleted, in.deleted...))
	}
	return nil
}

// relinkable returns the tables that can join the result as they are: large,
// mostly live, and alone in their range.
func (j *job) relinkable(ctx context.Context) (kept []manifest.TableMeta, err error) {
	for i, in := range j.inputs {
		for _, t := range in.tables {
			if j.rewrite || j.movesValuesOf(&t) || j.state.Small(&t) || t.Clipped() || j.wasteful(&t) {
				continue
			}
			if alone, err := j.alone(ctx, i, t.Range()); err != nil {
				return nil, err
			} else if alone {
				kept = append(kept, t)
			}
		}
	}
	return kept, nil
}

// wasteful reports whether t must be rewritten for the sake of what is dead.
func (j *job) wasteful(t *manifest.TableMeta) bool {
	return j.purge && spoiled(t, j.state.Time) || float64(t.Dead(j.state.Time)) > tolerableWaste*float64(t.Bytes(kv.Range{}))
}

// alone reports whether no input but one has an entry or a range delete in keys.
func (j *job) alone(ctx context.Context, one int, keys kv.Range) (bool, error) {
	var others run.MergingIterator
	others.Init(ctx, table.IterOptions{Range: keys, NoFill: true})
	defer others.Close()
	startsWithin := func(t manifest.TableMeta) bool { return keys.Contains(t.Bounds.Start) }
	for i, in := range j.inputs {
		if i == one {
			continue
		}
		if in.deleted.Overlaps(keys) || slices.ContainsFunc(in.tables, startsWithin) {
			return false, nil
		}
		others.AddRun(in.open)
	}
	others.Seek(nil)
	return others.Next() == nil, others.Err()
}

// merge writes the inputs' rows in keys to new tables.
func (j *job) merge(ctx context.Context, keys kv.Range) error {
	var m run.MergingIterator
	m.Init(ctx, table.IterOptions{Range: keys, Pace: table.Bulk})
	defer m.Close()
	for _, in := range j.inputs {
		m.AddRun(in.open)
	}
	j.builder.DeleteRanges(slices.DeleteFunc(j.deleted.Within(keys), func(r kv.Range) bool { return !j.beneath.Overlaps(r) }))
	m.Seek(nil)
	var rows table.Loader
	rows.Init(ctx, j.tables.Limits(), table.IterOptions{Pace: table.Bulk}, survivors{j, &m})
	defer rows.Close()
	for {
		e, err := rows.Next()
		if err != nil {
			return err
		} else if e == nil {
			return j.builder.Cut()
		}
		if e = j.filtered(e, rows.Origin()); e == nil {
			continue
		}
		if err := j.builder.Add(e); err != nil {
			return err
		}
	}
}

// survivor returns what is left of the merger's current key, or nil.
func (j *job) survivor(m *run.MergingIterator, e *kv.Entry) (*kv.Entry, error) {
	if e.Kind > kv.Tombstone {
		key, stack, err := m.Gather()
		if err != nil {
			return nil, err
		}
		if !j.shadows(key) {
			stack.Floor()
		}
		e, err = stack.Compact(key, j.hooks.Operator, j.state.Time)
		if e == nil {
			return nil, err
		}
	}
	if e.Kind == kv.Tombstone || e.Kind == kv.Value && e.Expires.Passed(j.state.Time) {
		return j.tombstone(e), nil
	}
	return e, nil
}

// filtered returns what is to be stored for a survivor, or nil. If its value was loaded,
// origin is the entry that refers to that.
func (j *job) filtered(e, origin *kv.Entry) *kv.Entry {
	if e.Kind != kv.Value || j.hooks.Filter == nil {
		return e
	}
	switch value, keep, err := j.hooks.Filter.Filter(e.Key, e.Value); {
	case err != nil:
		j.monitor.FilterFailure.Store(new(kv.ForKey(e.Key, fmt.Errorf("the compaction filter failed on a row, which stays as it is: %w", err))))
	case !keep:
		j.Filtered = true
		return j.tombstone(e)
	case !bytes.Equal(value, e.Value):
		changed := *e
		changed.Value, j.Filtered = value, true
		return &changed
	}
	if origin != nil && !j.moves(origin) {
		return origin
	}
	return e
}

// tombstone returns what stands for a dead row, or nil if there is nothing beneath to hide.
func (j *job) tombstone(e *kv.Entry) *kv.Entry {
	if !j.shadows(e.Key) {
		return nil
	}
	return &kv.Entry{Key: e.Key, Seq: e.Seq, Written: e.Written, Kind: kv.Tombstone}
}

// shadows reports whether an older run may hold a row for key.
func (j *job) shadows(key []byte) bool {
	return j.beneath.Holds(key)
}
