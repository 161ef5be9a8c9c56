package table

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/sst"
)

var errStrayReference = errors.New("a row refers to a value that lies in none of the table's value objects")

// A Value is a separated value that has not been read. It can be read for as long as its
// table is open.
type Value struct {
	sst.Reference
	object *Handle
}

// Locate follows the reference of a separated entry, without a request. The result
// shares no memory with the entry.
func Locate(e *kv.Entry) (Value, error) {
	home := e.Home.(*Handle)
	ref, err := sst.ParseReference(bytes.Clone(e.Value))
	if err != nil {
		return Value{}, home.explain(err)
	}
	object := home.values[ref.Tag]
	if object == nil || ref.Stored().End > object.info.Size {
		return Value{}, kv.Corrupt(home.name, errStrayReference)
	}
	return Value{ref, object}, nil
}

// SizeOf returns the size of the value to which a separated entry refers.
func SizeOf(e *kv.Entry) (int, error) {
	ref, err := sst.ParseReference(e.Value)
	return ref.Size, e.Home.(*Handle).explain(err)
}

// Inline returns e with its value, which it reads if that is separated.
func Inline(ctx context.Context, e *kv.Entry, noFill bool) (*kv.Entry, error) {
	if !e.Separated {
		return e, nil
	}
	v, err := Locate(e)
	if err != nil {
		return nil, err
	}
	whole := *e
	whole.Separated = false
	if whole.Value, err = v.Append(ctx, nil, noFill); err != nil {
		return nil, err
	}
	return &whole, nil
}

// Append appends the value to dst, with at most one request. The caller must hold no
// [Lookup], since both wait for the same memory.
func (v *Value) Append(ctx context.Context, dst []byte, noFill bool) ([]byte, error) {
	if kept := v.kept(); kept != nil {
		return append(dst, kept...), nil
	}
	return v.fetch(ctx, func() []byte { return dst }, noFill)
}

// fetch waits for its turn, and then appends the value to what dst returns. A verbatim
// value is read straight into its place.
func (v *Value) fetch(ctx context.Context, dst func() []byte, noFill bool) ([]byte, error) {
	object, span := v.object, v.Stored()
	turn, err := object.env.Limits.fetches.Enter(ctx, offheap.Size(span.Len()))
	if err != nil {
		return nil, object.explain(err)
	}
	defer turn.Leave()
	var before, stored []byte
	verbatim := v.Verbatim(object.info.KeyID)
	if verbatim {
		before = slices.Grow(dst(), v.Size)
		stored = before[len(before):][:v.Size]
	} else {
		stored = offheap.Alloc(span.Len())
		defer offheap.Free(stored)
	}
	if err := object.object.Read(ctx, stored, span.Offset, dataMode(noFill)); err != nil {
		return nil, object.explain(err)
	}
	if !verbatim {
		before = dst()
	}
	return v.decode(ctx, before, stored)
}

// Part returns the value's bytes from begins on. They include those from start up to end,
// and must not be changed.
func (v *Value) Part(ctx context.Context, start, end int, noFill bool) (data []byte, begins int, err error) {
	if kept := v.kept(); kept != nil {
		return kept, 0, nil
	}
	part := Value{object: v.object}
	part.Reference, begins = v.Reference.Part(start, end)
	data, err = part.Append(ctx, nil, noFill)
	return data, begins, err
}

// decode appends the value to dst. It repairs stored if that is damaged.
func (v *Value) decode(ctx context.Context, dst, stored []byte) (whole []byte, err error) {
	err = v.object.check(ctx, stored, v.Stored().Offset, func() (err error) {
		whole, err = v.AppendValue(dst, stored, v.object.env.Keyring, v.object.info.KeyID)
		return err
	})
	return whole, err
}

// kept returns the value if the RAM tier has it.
func (v *Value) kept() []byte {
	if data := v.object.object.Value(v.Stored().Offset); len(data) == v.Size {
		return data
	}
	return nil
}

// Keep offers the RAM tier a copy of the value.
func (v *Value) Keep(data []byte) {
	if v.kept() == nil {
		v.object.object.OfferValue(v.Stored().Offset, data)
	}
}

// Preload brings the table and its value objects into the disk tier.
func (h *Handle) Preload(ctx context.Context) error {
	if err := h.Reader.Preload(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(4)
	for _, values := range h.values {
		group.Go(func() error { return values.explain(values.object.Preload(ctx)) })
	}
	return group.Wait()
}

// Estimate is like [Reader.Estimate], and adds the rows' share of the separated values.
func (h *Handle) Estimate(ctx context.Context, keys kv.Range) (rows, bytes int64, err error) {
	rows, bytes, err = h.Reader.Estimate(ctx, keys)
	return rows, bytes + int64(float64(h.referenced)*float64(rows)/float64(max(h.Rows, 1))), err
}
