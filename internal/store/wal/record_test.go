package wal

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

var firstSlot = database.Slot(layout.Position{Epoch: 1})

// records returns a slot with a record for each number, and the offsets at which they end.
func records(tb testing.TB, slot layout.Slot, seqs ...kv.Seq) (data []byte, ends []int) {
	b := batch.Committed{Stamp: batch.Stamp{Time: 5}, Ops: batch.Ops(nil).Append(&batch.Op{Key: []byte("k"), Value: []byte(frame.Record)})}
	for _, seq := range seqs {
		h := Header{Database: database, Epoch: 1, Slot: slot, Durable: slot, First: seq, Batches: 1}
		record, err := finish(b.AppendTo(begin(nil, frame.Record, "")), &h, int64(len(data)), mark([]byte("any mark")), nil, "")
		if err != nil {
			tb.Fatal(err)
		}
		data = append(data, record...)
		ends = append(ends, len(data))
	}
	return data, ends
}

func TestOnlyTheLastRecordCanBeTakenForTorn(t *testing.T) {
	data, ends := records(t, 0, 1, 2, 3)
	for i := range data {
		flipped := slices.Clone(data)
		flipped[i] ^= 1
		slot, err := Decode(firstSlot, flipped)
		if i >= ends[1] && (err != nil || slot.Last() != 2) {
			t.Fatalf("flipping byte %d gives %+v, %v", i, slot, err)
		} else if i >= ends[1] {
			err = End{Slot: 1, Last: 3}.Check(slot)
		}
		if !errors.Is(err, kv.ErrCorrupt) {
			t.Errorf("flipping byte %d gives %v", i, err)
		}
	}
}

func TestNothingCountsAfterAFence(t *testing.T) {
	data, ends := records(t, 0, 1, 2)
	fence := layout.ID{1, 2, 3}
	for i := ends[0]; i < ends[1]-frame.TrailerSize; i++ {
		if slot, err := Decode(firstSlot, slices.Concat(data[:i], fence[:], data[i:])); err != nil || slot.Last() != 1 {
			t.Fatalf("a fence at byte %d gives %+v, %v", i, slot, err)
		}
	}
}

func TestASlotThatGrowsBetweenTwoFetchesIsReadWhole(t *testing.T) {
	store, ctx := objstore.NewMemory(), t.Context()
	first, ends := records(t, 0, 1, 2)
	second, _ := records(t, 1, 3)
	put := func(slot layout.Slot, data []byte) error {
		_, err := store.Put(ctx, database.Slot(layout.Position{Epoch: 1, Slot: slot}), data, objstore.Condition{})
		return err
	}
	if err := put(0, first[:ends[0]]); err != nil {
		t.Fatal(err)
	}
	link := storetest.NewFaulty(store, 0)
	link.SetHook(func(_ context.Context, e storetest.Event) error {
		if e.After && e.Name == firstSlot {
			return errors.Join(put(0, first), put(1, second))
		}
		return nil
	})
	f := Folder{Store: objstore.NewClient(link, objstore.ClientOptions{}), Database: database}
	var got []kv.Seq
	for slot, err := range f.Read(ctx, Cursor{Position: layout.Position{Epoch: 1}}, End{Slot: NoEnd}, 1) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, slot.First, slot.Last())
	}
	if !slices.Equal(got, []kv.Seq{1, 1, 2, 2, 3, 3}) {
		t.Errorf("read the ranges %v", got)
	}
}

// A syncCounter counts the calls that make a growing object durable.
type syncCounter struct {
	*objstore.Client
	syncs int
}

func (s *syncCounter) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	data, err := s.Client.Tail(ctx, name, off)
	s.syncs += min(len(data), 1)
	return data, err
}

func TestAReaderSyncsTheRecordsThatItFinds(t *testing.T) {
	folder, err := objstore.Open(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	store := &syncCounter{Client: objstore.NewClient(folder, objstore.ClientOptions{})}
	defer store.Close()
	data, _ := records(t, 0, 1, 2)
	if _, err := store.Put(t.Context(), firstSlot, data, objstore.Condition{}); err != nil {
		t.Fatal(err)
	}
	f := Folder{Store: objstore.NewClient(store, objstore.ClientOptions{}), Database: database}
	if end, err := f.Survey(t.Context(), layout.Position{Epoch: 1}); err != nil || end != (End{1, 2}) || store.syncs != 1 {
		t.Errorf("Survey = %+v, %v, after %d syncs", end, err, store.syncs)
	}
}

// FuzzRecords tries a second record behind a valid checksum, and then any bytes.
func FuzzRecords(f *testing.F) {
	data, ends := records(f, 0, 1, 2, 3)
	f.Add(data[ends[0]+frame.HeaderSize:ends[1]-frame.TrailerSize], data[ends[1]:])
	f.Fuzz(func(t *testing.T, payload, rest []byte) {
		stored := slices.Concat(data[:ends[0]], frame.Wrap(frame.Record, payload), rest)
		slot, err := Decode(firstSlot, stored)
		if err != nil {
			return
		}
		var batches uint32
		err = slot.Each(nil, func(*batch.Committed) { batches++ })
		if err == nil && batches != slot.Batches || slot.Next().Offset > int64(len(stored)) {
			t.Errorf("got %d batches of %d, up to byte %d of %d", batches, slot.Batches, slot.Next().Offset, len(stored))
		}
	})
}
