package compaction

import (
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/sst"
)

// planRepack returns a compaction that frees dead bytes in value objects, if there are
// enough of them. It takes the one run that uses most of the objects to be emptied.
func planRepack(s *manifest.State, p policy) *manifest.Compaction {
	if s.DeadValues() < p.deadValues {
		return nil
	}
	usage := s.ValueUsage()
	var dead, total int64
	for _, u := range usage {
		dead, total = dead+u.Dead, total+u.Size
	}
	if dead == 0 || float64(dead) < p.deadValues*float64(total) {
		return nil
	}
	var best span
	var most int64
	for _, free := range freeSpans(s, p.held) {
		for i := free.first; i <= free.last; i++ {
			var moved int64
			for _, t := range s.Runs[i].Tables {
				for _, use := range t.Values {
					if p.repack.Empties(usage[use.ID]) {
						moved += use.Bytes
					}
				}
			}
			if moved > most {
				best, most = span{i, i}, moved
			}
		}
	}
	if most == 0 {
		return nil
	}
	m := newCompaction(s, best, p)
	m.Repack = p.repack
	return m
}

// inheritValues decides, for each value object of the inputs, whether references to it are
// copied or its values are moved. A full compaction moves those that lie with an ancestor,
// or under another key than the current one.
func (j *job) inheritValues() {
	compaction, _ := j.state.Claimed(j.Claim)
	var usage map[layout.TableID]manifest.ValueUsage
	if compaction.Repack != manifest.RepackNone {
		usage = j.state.ValueUsage()
	}
	j.moving = map[sst.Tag]bool{}
	for _, in := range j.inputs {
		for _, t := range in.tables {
			for _, use := range t.Values {
				foreign := use.ID.Owner != j.state.ID || use.KeyID != j.state.Settings.KeyID
				if compaction.Rewrite && foreign || compaction.Repack.Empties(usage[use.ID]) {
					j.moving[use.Tag] = true
				}
				j.builder.Inherit(use.ValueObject)
			}
		}
	}
}

func (j *job) movesValuesOf(t *manifest.TableMeta) bool {
	return slices.ContainsFunc(t.Values, func(use manifest.ValueUse) bool { return j.moving[use.Tag] })
}

// moves reports whether the value of a separated entry must be written again. So must one
// whose reference cannot be read, which then fails with the name of its table.
func (j *job) moves(e *kv.Entry) bool {
	ref, err := sst.ParseReference(e.Value)
	return err != nil || j.moving[ref.Tag]
}

// survivors is the table.Source of the rows that a job keeps.
type survivors struct {
	job    *job
	merger *run.MergingIterator
}

func (s survivors) Produce() (e *kv.Entry, load bool, err error) {
	for e == nil && err == nil {
		if e = s.merger.Next(); e == nil {
			return nil, false, s.merger.Err()
		}
		e, err = s.job.survivor(s.merger, e)
	}
	return e, e != nil && e.Separated && (s.job.hooks.Filter != nil || s.job.moves(e)), err
}
