package wal

import (
	"errors"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

var database = layout.ID{1}

func slotBytes(tb testing.TB, slot, durable layout.Slot) []byte {
	b := batch.Committed{Stamp: batch.Stamp{Time: 5}, Ops: batch.Ops(nil).Append(&batch.Op{Key: []byte("k"), Value: []byte("v")})}
	h := Header{Database: database, Epoch: 1, Slot: slot, Durable: durable, First: kv.Seq(slot) + 1, Batches: 1}
	data, err := finish(b.AppendTo(begin(nil, frame.Slot, "")), &h, 0, mark{}, nil, "")
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// stream stores slots, each of which says how many were durable when it closed.
func stream(t *testing.T, slots map[layout.Slot]layout.Slot) Folder {
	f := Folder{Store: objstore.NewClient(objstore.NewMemory(), objstore.ClientOptions{}), Database: database}
	for slot, durable := range slots {
		name := database.Slot(layout.Position{Epoch: 1, Slot: slot})
		if _, err := f.Store.Put(t.Context(), name, slotBytes(t, slot, durable), objstore.Condition{}); err != nil {
			t.Fatal(err)
		}
	}
	return f
}

func TestAStreamEndsAtItsFirstHole(t *testing.T) {
	f := stream(t, map[layout.Slot]layout.Slot{0: 0, 1: 1, 3: 2, 4: 2})
	for range 2 { // a second takeover finds the same end
		if end, err := f.Seal(t.Context(), layout.Position{Epoch: 1}); err != nil || end != (End{2, 2}) {
			t.Fatalf("Seal = %+v, %v", end, err)
		}
	}
}

func TestAStreamIsFollowedAcrossPagesOfTheListing(t *testing.T) {
	slots := map[layout.Slot]layout.Slot{}
	for slot := layout.Slot(990); slot < 2010; slot++ {
		slots[slot] = slot
	}
	if end, err := stream(t, slots).Survey(t.Context(), layout.Position{Epoch: 1, Slot: 995}); err != nil || end != (End{2010, 2010}) {
		t.Fatalf("Survey = %+v, %v", end, err)
	}
}

func TestAHoleThatALaterSlotCallsDurableIsNeverSealed(t *testing.T) {
	f, hole := stream(t, map[layout.Slot]layout.Slot{0: 0, 2: 2}), layout.Position{Epoch: 1, Slot: 1}
	_, sealErr := f.Seal(t.Context(), layout.Position{Epoch: 1})
	var readErr error
	for _, readErr = range f.Read(t.Context(), Cursor{Position: layout.Position{Epoch: 1}}, End{Slot: NoEnd}, 4) { //nolint:revive // only the last error matters
	}
	for _, err := range []error{sealErr, readErr} {
		if corrupt, ok := errors.AsType[*kv.CorruptError](err); !ok || corrupt.Object != database.Slot(hole) {
			t.Errorf("got %v, want the hole to be named", err)
		}
	}
	if slot, err := f.Get(t.Context(), hole); slot != nil || err != nil {
		t.Errorf("the hole now holds %+v, %v", slot, err)
	}
}

func TestEveryFlippedByteAndEveryOtherNameIsRefused(t *testing.T) {
	name, data := database.Slot(layout.Position{Epoch: 1}), slotBytes(t, 0, 0)
	for i := range data {
		flipped := slices.Clone(data)
		flipped[i] ^= 1
		if _, err := Decode(name, flipped); !errors.Is(err, kv.ErrCorrupt) {
			t.Errorf("flipping byte %d gives %v", i, err)
		}
	}
	if _, err := Decode(name, slotBytes(t, 1, 0)); !errors.Is(err, kv.ErrCorrupt) {
		t.Errorf("another slot's bytes give %v", err)
	}
}

// FuzzSlot tries payloads behind a valid checksum.
func FuzzSlot(f *testing.F) {
	data := slotBytes(f, 0, 0)
	f.Add(data[frame.HeaderSize : len(data)-frame.TrailerSize])
	f.Fuzz(func(t *testing.T, payload []byte) {
		slot, err := Decode(database.Slot(layout.Position{Epoch: 1}), frame.Wrap(frame.Slot, payload))
		if err != nil {
			return
		}
		batches := 0
		err = slot.Each(nil, func(b *batch.Committed) {
			batches++
			var op batch.Op
			for b.Ops.Next(&op) {
				if op.Separated {
					_, _, _ = parseLocation(op.Value) // it must not panic
				}
				if err := op.Validate(); err != nil {
					t.Errorf("an invalid operation was passed on: %v", err)
				}
			}
		})
		if err == nil && batches != int(slot.Batches) {
			t.Errorf("got %d batches of %d", batches, slot.Batches)
		}
	})
}
