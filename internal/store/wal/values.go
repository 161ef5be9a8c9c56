package wal

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// AppendLocation appends what a separated put holds in place of its value: the number of a
// value object of the stream's own epoch, and a reference into that.
func AppendLocation(dst []byte, object layout.TableNumber, ref []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(object)), ref...)
}

func parseLocation(b []byte) (layout.TableNumber, sst.Reference, error) {
	number, n := binary.Uvarint(b)
	if n <= 0 {
		return 0, sst.Reference{}, errors.New("malformed location of a value")
	}
	ref, err := sst.ParseReference(b[n:])
	return layout.TableNumber(number), ref, err
}

// An extent is the bytes of one value object that cover all that a slot needs of it.
type extent struct {
	sst.Span
	name string
	data []byte
}

func (f Folder) getLoaded(ctx context.Context, c Cursor) (slot *Slot, err error) {
	if c.Offset == 0 {
		slot, err = f.Get(ctx, c.Position)
	} else {
		slot, err = f.getRest(ctx, c)
	}
	if slot == nil || slot.Seal {
		return slot, err
	}
	return f.Load(ctx, slot)
}

// Load returns a copy of a data slot in whose batches every separated put has its value
// again. So nothing that reads the WAL needs to know of value objects. One that is
// missing gives an error that matches objstore.ErrNotExist, as a missing slot does.
func (f Folder) Load(ctx context.Context, stored *Slot) (*Slot, error) {
	if stored.loaded != nil {
		return stored, nil
	}
	s := *stored
	if err := stored.Each(f.Keyring, func(b *batch.Committed) { s.loaded = append(s.loaded, *b) }); err != nil {
		return nil, err
	}
	extents, err := s.extents()
	if err != nil {
		return nil, kv.Corrupt(s.name, err)
	}
	if len(extents) == 0 {
		return &s, nil
	}
	if err := f.fetch(ctx, extents); err != nil {
		return nil, err
	}
	for i := range s.loaded {
		if b := &s.loaded[i]; b.Separated {
			if b.Ops, err = f.inline(&s, b.Ops, extents); err != nil {
				return nil, err
			}
			b.Separated = false
		}
	}
	return &s, nil
}

func (s *Slot) extents() (map[layout.TableNumber]*extent, error) {
	extents := map[layout.TableNumber]*extent{}
	var op batch.Op
	for _, b := range s.loaded {
		for b.Separated && b.Ops.Next(&op) {
			if !op.Separated {
				continue
			}
			number, ref, err := parseLocation(op.Value)
			if err != nil {
				return nil, err
			}
			if e, span := extents[number], ref.Stored(); e == nil {
				id := layout.TableID{Owner: s.Database, Epoch: s.Epoch, Number: number, Values: true}
				extents[number] = &extent{Span: span, name: id.Name()}
			} else {
				e.Span = sst.Span{Offset: min(e.Offset, span.Offset), End: max(e.End, span.End)}
			}
		}
	}
	return extents, nil
}

func (f Folder) fetch(ctx context.Context, extents map[layout.TableNumber]*extent) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	for _, e := range extents {
		group.Go(func() error {
			e.data = make([]byte, e.Len())
			return e.explain(f.Values.ReadAt(ctx, e.name, e.data, e.Offset))
		})
	}
	return group.Wait()
}

func (e *extent) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, kv.ErrCorrupt) || errors.Is(err, objstore.ErrShort) || errors.Is(err, objstore.ErrNotExist):
		return kv.Corrupt(e.name, err)
	}
	return fmt.Errorf("read %s: %w", e.name, err)
}

// inline returns ops with the values that it takes from extents.
func (f Folder) inline(s *Slot, ops batch.Ops, extents map[layout.TableNumber]*extent) (whole batch.Ops, err error) {
	var value []byte
	for op := (batch.Op{}); ops.Next(&op); {
		if op.Separated {
			number, ref, _ := parseLocation(op.Value) // finding the extents has parsed it
			e := extents[number]
			if value, err = ref.AppendValue(value[:0], ref.Stored().Cut(e.data, e.Offset), f.Keyring, s.KeyID); err != nil {
				return nil, e.explain(err)
			}
			op.Value, op.Separated = value, false
			s.size += len(value)
		}
		whole = whole.Append(&op)
	}
	return whole, nil
}
