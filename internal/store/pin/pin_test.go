package pin

import (
	"log/slog"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

func keep(t *testing.T, state *manifest.State) (*Keeper, func() *Stored, objstore.Store) {
	store := objstore.NewMemory()
	k, err := Keep(t.Context(), store, state, Reader, time.Minute, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { k.Drop(t.Context()) })
	return k, func() *Stored {
		p, err := Read(t.Context(), store, state.ID, k.ID())
		if err != nil || p == nil {
			t.Fatalf("the pin is %v, %v", p, err)
		}
		return p
	}, store
}

func TestAnOldViewHoldsOnlyItsOwnTables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old := &manifest.State{ID: layout.NewID(), Version: 3}
		k, read, _ := keep(t, old)
		release := k.Hold(old)
		k.Hold(&manifest.State{ID: old.ID, Version: 9, Retired: []manifest.Retired{{Added: 2, Removed: 4}, {Added: 5, Removed: 7}}})
		time.Sleep(10 * time.Second)
		if p := read(); !p.Covers(2, 4) || p.Covers(5, 7) || !p.Covers(8, 10) {
			t.Errorf("with the old view open the pin claims %+v", p.Claim)
		}
		release()
		time.Sleep(2 * time.Second)
		if p := read(); p.Covers(2, 4) {
			t.Errorf("with the old view closed the pin claims %+v", p.Claim)
		}
	})
}

func TestRenewalAndRevocationCannotBothWin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, read, store := keep(t, manifest.New())
		seen := read()
		time.Sleep(time.Hour)
		if gone, err := Revoke(t.Context(), store, seen); gone || err != nil || read().Lapsed {
			t.Fatalf("revoking a pin that was renewed gives %v, %v", gone, err)
		}
		if gone, err := Revoke(t.Context(), store, read()); !gone || err != nil {
			t.Fatalf("revoking a pin gives %v, %v", gone, err)
		}
		time.Sleep(time.Minute)
		if read().ID == seen.ID {
			t.Error("the holder went on under the name that was revoked")
		}
	})
}

func FuzzPin(f *testing.F) {
	seed := Pin{Database: layout.ID{1}, ID: layout.ID{2}, Lease: time.Minute, Claim: Claim{From: 5, Versions: []layout.Version{2}}}
	data := seed.encode()
	f.Add(data[frame.HeaderSize : len(data)-frame.TrailerSize])
	f.Fuzz(func(t *testing.T, payload []byte) {
		if p, err := Decode(seed.Name(), frame.Wrap(frame.Pin, payload)); err == nil {
			if again, err := Decode(seed.Name(), p.encode()); err != nil || !reflect.DeepEqual(p, again) {
				t.Errorf("%+v comes back as %+v, %v", p, again, err)
			}
		}
	})
}

func TestAWriteThatMayHaveLandedIsNotTrusted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, old := storetest.NewFaulty(objstore.NewMemory(), 0), &manifest.State{ID: layout.NewID(), Version: 1}
		k, err := Keep(t.Context(), store, old, Reader, time.Hour, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		defer k.Drop(t.Context())
		k.Hold(&manifest.State{ID: old.ID, Version: 2, Flushed: 10, Segments: []manifest.Segment{{Last: 10}}})
		store.SetFaults(storetest.Faults{LostReply: 1})
		if k.Sync(t.Context()) == nil {
			t.Fatal("the reply was not lost")
		}
		store.SetFaults(storetest.Faults{})
		k.HoldWAL(5)
		if err := k.Sync(t.Context()); err != nil {
			t.Fatal(err)
		}
		if p, err := Read(t.Context(), store, old.ID, k.ID()); err != nil || p.After > 5 {
			t.Errorf("the pin is %+v, %v", p, err)
		}
	})
}
