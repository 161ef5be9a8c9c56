package build

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/sst"
)

// Threshold returns the size from which a value is kept outside its table. Reading it then
// takes one more request, which pays only for a large one. Tests replace the function
// before they open a database, so that small values take the same path.
var Threshold = func(manifest.Settings) int { return 64 << 10 }

// separated is the large values of the table that a builder is filling.
type separated struct {
	threshold int
	inherited map[sst.Tag]manifest.ValueObject
	staged    map[kv.Seq]*Staged

	writer *sst.ValueWriter // nil until a value is written
	uses   []manifest.ValueUse
	index  map[sst.Tag]int // into uses
	bytes  int64           // the sum of the uses
	entry  kv.Entry
}

// weight returns how much the values count towards the size of the table. It bounds both
// the bytes that depend on one table, and the table's entry in the manifest.
func (s *separated) weight() int {
	const perObject = 256
	return max(int(s.bytes/manifest.ValuesPerTable), len(s.uses)*perObject)
}

// Inherit lets Add take references into a value object that is stored already.
func (b *Builder) Inherit(object manifest.ValueObject) {
	if b.values.inherited == nil {
		b.values.inherited = map[sst.Tag]manifest.ValueObject{}
	}
	b.values.inherited[object.Tag] = object
}

// Reuse lets Add refer to the stored values of committed batches, rather than write them again.
func (b *Builder) Reuse(batches []*Staged) {
	b.values.staged = map[kv.Seq]*Staged{}
	for _, each := range batches {
		b.values.staged[each.Seq] = each
		for _, object := range each.Objects() {
			b.Inherit(object)
		}
	}
}

// addSeparated adds a reference to the table: the one that e has, the one that its batch
// has, or a new one to a copy of its value.
func (b *Builder) addSeparated(e *kv.Entry) (err error) {
	s, fresh := &b.values, !e.Separated
	if ref := s.staged[e.Seq].reference(e.Key); fresh && ref != nil {
		stored := *e
		stored.Value, stored.Separated = ref, true
		e, fresh = &stored, false
	} else if fresh {
		if e, err = b.separate(e); err != nil {
			return err
		}
	}
	ref, err := sst.ParseReference(e.Value)
	if err != nil {
		return err
	}
	at, used := s.index[ref.Tag]
	if !used {
		object, inherited := s.inherited[ref.Tag]
		if !inherited && !fresh {
			return fmt.Errorf("%w: a row refers to a value object that its table does not list", kv.ErrCorrupt)
		}
		if s.index == nil {
			s.index = map[sst.Tag]int{}
		}
		at = len(s.uses)
		s.index[ref.Tag], s.uses = at, append(s.uses, manifest.ValueUse{ValueObject: object})
	}
	stored := int64(ref.Extent().Len())
	s.uses[at].Bytes += stored
	s.bytes += stored
	b.largest.Value = max(b.largest.Value, ref.Size)
	return b.writer.Add(e)
}

// separate copies the value of e to a value object, and returns the entry that refers to it.
func (b *Builder) separate(e *kv.Entry) (_ *kv.Entry, err error) {
	s := &b.values
	if s.writer != nil && s.writer.Size()+len(e.Value) > b.Settings.TableSize {
		b.Expect = max(b.Expect, int64(s.writer.Size()))
		b.finishValues()
	}
	if s.writer == nil {
		if b.ctx.Err() != nil {
			return nil, context.Cause(b.ctx)
		}
		if s.writer, err = sst.NewValueWriter(b.writerOptions()); err != nil {
			return nil, err
		}
	}
	ref := s.writer.Add(s.entry.Value[:0], e.Value)
	s.entry = *e
	s.entry.Value, s.entry.Separated = ref, true
	return &s.entry, nil
}

// finishValues uploads the current value object.
func (b *Builder) finishValues() {
	s := &b.values
	data, info := s.writer.Finish()
	object := manifest.ValueObject{ID: b.Namer.name(true), Tag: info.Tag, Size: info.Size, KeyID: info.KeyID}
	s.writer, s.uses[s.index[info.Tag]].ValueObject = nil, object
	b.upload(object.Meta(), data)
}

// takeUses ends the values of the current table, and returns what that uses.
func (b *Builder) takeUses() []manifest.ValueUse {
	s := &b.values
	if s.writer != nil {
		b.finishValues()
	}
	uses := s.uses
	s.uses, s.index, s.bytes = nil, nil, 0
	return uses
}
