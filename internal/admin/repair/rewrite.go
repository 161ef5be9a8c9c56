package repair

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/run"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// A Loss is the price of giving a table up.
type Loss struct {
	Saved      int64       // its entries that can still be read
	Unreadable kv.RangeSet // where it may have held others, or range deletes
	Hidden     int64       // the older rows there that must not come back
}

func (l *Loss) add(more Loss) {
	l.Saved += more.Saved
	l.Unreadable = kv.Union(append(l.Unreadable, more.Unreadable...))
	l.Hidden += more.Hidden
}

// salvage returns what can be read of t. It reads twice, so that no row is given up
// for damage that was only in transit.
func salvage(ctx context.Context, conn *store.Conn, t *manifest.TableMeta) (*sst.Remains, error) {
	var reads [2]objstore.Object
	for i := range reads {
		var err error
		if reads[i], err = conn.StoreOf(t.ID.Owner).Get(ctx, t.ID.Name(), ""); err != nil && !errors.Is(err, objstore.ErrNotExist) {
			return nil, err
		}
	}
	if !bytes.Equal(reads[0].Data, reads[1].Data) {
		return nil, fmt.Errorf("%w: two reads of %s differ; check the link to the store, and try again", kv.ErrUnavailable, t.ID.Name())
	}
	return sst.Salvage(reads[0].Data, &t.Info, conn.Keyring)
}

// rewrite gives out what is to stand in for the table at p: the entries that remain,
// and whatever hides the older rows that the lost ones may have hidden. That is a
// tombstone for each key that a gap's filter lets through or, without a filter, a
// range delete. With no builder, it only counts.
func (p place) rewrite(ctx context.Context, parts *engine.Parts, remains *sst.Remains, out *build.Builder) (Loss, error) {
	keys := p.table.Range()
	gaps := remains.Gaps
	if remains.DeletesLost {
		gaps = []sst.Gap{{Keys: keys}}
	}
	var loss Loss
	deleted := remains.Deleted.Within(keys)
	for _, gap := range gaps {
		lost := gap.Keys.Intersect(keys)
		loss.Unreadable = append(loss.Unreadable, lost)
		if !gap.Filtered() && len(p.older(lost)) > 0 {
			deleted = append(deleted, lost)
		}
	}
	add := func(*kv.Entry) error { return nil }
	if out != nil {
		out.DeleteRanges(kv.Union(deleted))
		add = out.Add
		for _, use := range p.table.Values {
			out.Inherit(use.ValueObject)
		}
	}
	home := parts.Tables.Open(p.table)
	defer parts.Tables.Release(home)

	nextSaved, stop := iter.Pull(remains.All())
	defer stop()
	saved, _ := nextSaved()
	// saveBelow passes on the remaining entries before end.
	saveBelow := func(end []byte) error {
		for ; saved != nil && kv.Below(saved.Key, end); saved, _ = nextSaved() {
			if keys.Contains(saved.Key) {
				saved.Seq, saved.Home = max(saved.Seq, p.table.Seq), home
				e, err := p.rescue(ctx, saved, &loss)
				if err == nil {
					err = add(e)
				}
				if err != nil {
					return err
				}
			}
		}
		return nil
	}
	for _, gap := range gaps {
		err := p.eachOlder(ctx, parts, gap.Keys.Intersect(keys), func(e *kv.Entry) error {
			if err := saveBelow(e.Key); err != nil {
				return err
			}
			_, gone := remains.Deleted.Find(e.Key)
			if gone || saved != nil && bytes.Equal(saved.Key, e.Key) && saved.Kind <= kv.Tombstone || !gap.MayHold(e.Key) {
				return nil
			}
			loss.Hidden++
			if !gap.Filtered() {
				return nil
			}
			return add(&kv.Entry{Key: e.Key, Seq: max(p.table.MaxSeq, p.table.Seq), Written: e.Written, Kind: kv.Tombstone})
		})
		// Older tables that are damaged too are given up first. Until then, their rows go uncounted.
		if err != nil && (out != nil || !errors.Is(err, kv.ErrCorrupt)) {
			return loss, err
		}
	}
	err := saveBelow(nil)
	loss.Unreadable = kv.Union(loss.Unreadable)
	return loss, err
}

// rescue returns what is to stand in for an entry that could be read, and counts it. A
// value in a damaged value object is copied out of that, or else the row is deleted.
func (p place) rescue(ctx context.Context, e *kv.Entry, loss *Loss) (*kv.Entry, error) {
	if !e.Separated || !p.inDamagedObject(e) {
		if !p.damaged[0].ID.Values {
			loss.Saved++
		}
		return e, nil
	}
	whole, err := table.Inline(ctx, e, true)
	if errors.Is(err, kv.ErrCorrupt) {
		loss.Unreadable = append(loss.Unreadable, kv.Range{Start: e.Key, End: kv.After(e.Key)}.Clone())
		return &kv.Entry{Key: e.Key, Seq: e.Seq, Written: e.Written, Kind: kv.Tombstone}, nil
	}
	loss.Saved++
	return whole, err
}

func (p place) inDamagedObject(e *kv.Entry) bool {
	ref, err := sst.ParseReference(e.Value)
	return err != nil || slices.ContainsFunc(p.damaged, func(t *manifest.TableMeta) bool { return t.Tag == ref.Tag })
}

// older returns the tables that the runs beneath p have in keys, run by run.
func (p place) older(keys kv.Range) (runs [][]manifest.TableMeta) {
	if keys.Empty() {
		return nil
	}
	for _, r := range p.state.Runs[p.run+1:] {
		if tables := r.Within(keys); len(tables) > 0 {
			runs = append(runs, tables)
		}
	}
	return runs
}

// eachOlder visits the rows in keys that the runs beneath p would show. It returns
// errMoved if it meets a table that compaction has since replaced, and GC deleted.
func (p place) eachOlder(ctx context.Context, parts *engine.Parts, keys kv.Range, visit func(*kv.Entry) error) error {
	var runs []*run.Run
	for _, tables := range p.older(keys) {
		runs = append(runs, run.Open(parts.Tables, tables))
	}
	defer run.Close(parts.Tables, runs...)
	var m run.MergingIterator
	m.Init(ctx, table.IterOptions{Range: keys, NoFill: true})
	defer m.Close()
	for _, r := range runs {
		m.AddRun(r)
	}
	m.Seek(nil)
	for e := m.Next(); e != nil; e = m.Next() {
		if e.Kind == kv.Tombstone {
			continue
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	if damage, ok := errors.AsType[*kv.CorruptError](m.Err()); ok {
		object, _ := layout.Parse(damage.Object)
		if fresh, err := parts.Manifest.Read(ctx); err != nil {
			return err
		} else if !fresh.Listed()[object.Table] {
			return errMoved
		}
	}
	return m.Err()
}
