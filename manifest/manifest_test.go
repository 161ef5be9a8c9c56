package manifest

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/format/record"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

func keys(start, end string) kv.Range { return kv.Range{Start: []byte(start), End: []byte(end)} }

func newTable(s *State, epoch layout.Epoch, n layout.TableNumber, start, end string) TableMeta {
	return TableMeta{ID: layout.TableID{Owner: s.ID, Epoch: epoch, Number: n}, Info: sst.Info{Size: 100, Bounds: keys(start, end)}}
}

// sample has a writer that has flushed two overlapping tables.
func sample(tb testing.TB) *State {
	s := New()
	s.Version = 1
	s.BeginStream(layout.NewID())
	for n, first := range []string{"apple", "banana"} {
		seq := kv.Seq(n + 1)
		table := newTable(s, 1, layout.TableNumber(n), first, "zebra")
		if err := s.Publish(&Flush{Tables: []TableMeta{table}, First: seq, Last: seq, Replay: layout.Position{Epoch: 1, Slot: layout.Slot(seq)}}); err != nil {
			tb.Fatal(err)
		}
	}
	return s
}

func roundTrip(tb testing.TB, s *State, in, out *crypt.Keyring) (*State, []byte) {
	data, err := Encode(s, in)
	if err != nil {
		tb.Fatal(err)
	}
	decoded, err := Decode(layout.Manifest, data, out)
	if err != nil {
		tb.Fatal(err)
	}
	return decoded, data
}

// fill gives every exported field a value, and every list one element.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value)
			}
		}
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Array:
		fill(v.Index(0))
	case reflect.String:
		v.SetString("k")
	case reflect.Bool:
		v.SetBool(true)
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}

var keyring = &crypt.Keyring{Current: "k", Keys: map[crypt.KeyID][]byte{"k": make([]byte, 32)}}

func TestEveryFieldIsStored(t *testing.T) {
	var s State
	fill(reflect.ValueOf(&s).Elem())
	s.Runs[0].Tables[0].Bounds, s.Runs[0].Tables[0].Clip = keys("a", "z"), keys("b", "y")
	got, _ := roundTrip(t, &s, keyring, keyring)
	got.Runs[0].memo = nil
	if !reflect.DeepEqual(got, &s) {
		t.Errorf("got  %+v\nwant %+v", got, &s)
	}
}

func TestACommitKeepsFieldsThatItDoesNotKnow(t *testing.T) {
	s, later := sample(t), record.Unknown{0xf8, 0x07, 42}
	s.unknown, s.Runs[0].Tables[0].unknown, s.Settings.unknown = later, later, later
	s, _ = roundTrip(t, s, nil, nil)
	if _, data := roundTrip(t, s.Clone(), nil, nil); bytes.Count(data, later) != 3 {
		t.Errorf("%d of 3 unknown fields survived", bytes.Count(data, later))
	}
}

func TestAStateIsEditedWithoutItsKey(t *testing.T) {
	s := sample(t)
	s.Settings.KeyID = "k"
	locked, data := roundTrip(t, s, keyring, nil)
	if !locked.Locked() || bytes.Contains(data, []byte("banana")) {
		t.Fatal("the key bounds can be read without the key")
	}
	locked = locked.Clone()
	locked.Segments = nil
	if got, _ := roundTrip(t, locked, nil, keyring); !reflect.DeepEqual(got.Runs[1].Tables, s.Runs[1].Tables) {
		t.Errorf("the runs became %+v", got.Runs)
	}
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	s := sample(t)
	s.Format = frame.Format + 1
	data, _ := Encode(s, nil)
	if _, err := Decode(layout.Manifest, data, nil); !errors.Is(err, kv.ErrInvalid) || !strings.Contains(err.Error(), "format version 3") {
		t.Errorf("got %v", err)
	}
}

func TestATableBelowItsOwnersMarkIsRefused(t *testing.T) {
	s := sample(t)
	s.Writer.Mark = 6
	if err := s.Publish(&Flush{Tables: []TableMeta{newTable(s, 1, 5, "a", "b")}, First: 3, Last: 3}); !errors.Is(err, kv.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestAPartOfAMergeClipsItsInputsAndTheLastRetiresThem(t *testing.T) {
	s := sample(t)
	owner := s.AddCompactor(layout.NewID(), false)
	s.Compactions = []Compaction{{Runs: 2, Into: s.Runs[1].ID, Parts: []Part{{Range: keys("", "m"), Owner: owner}, {Range: keys("m", ""), Owner: owner}}}}
	for n, out := range []kv.Range{keys("apple", "m"), keys("m", "zebra")} {
		claim, _ := s.ClaimOf(owner)
		result := &Result{Claim: claim, Tables: []TableMeta{newTable(s, owner, layout.TableNumber(n), string(out.Start), string(out.End))}}
		if err := errors.Join(s.Finish(result), s.Finish(result), s.Validate()); err != nil {
			t.Fatal(err)
		}
		if len(s.Runs) != 2-n || len(s.Retired) != 2*n || len(s.Runs[len(s.Runs)-1].Tables) != 2 {
			t.Fatalf("after part %d: runs %+v, retired %+v", n, s.Runs, s.Retired)
		}
	}
}

// forgetful applies each first Put, lets a rival commit, and reports a lost race.
type forgetful struct {
	objstore.Store
	rival func()
}

func (f *forgetful) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	version, err := f.Store.Put(ctx, name, data, cond)
	if rival := f.rival; rival != nil {
		f.rival = nil
		rival()
		return "", objstore.ErrCondition
	}
	return version, err
}

func TestAnEditWhoseReplyIsLostIsAppliedOnce(t *testing.T) {
	store := &forgetful{Store: objstore.NewMemory()}
	ours, theirs := Open(store, nil, kv.NewClock(nil)), Open(store.Store, nil, kv.NewClock(nil))
	if _, err := ours.Create(t.Context(), sample(t)); err != nil {
		t.Fatal(err)
	}
	add := func(s *State) error { s.Generation++; return nil }
	store.rival = func() {
		if _, err := theirs.Commit(t.Context(), 0, add); err != nil {
			t.Error(err)
		}
	}
	if s, err := ours.Commit(t.Context(), 1, add); err != nil || s.Generation != 2 {
		t.Errorf("two edits give %+v, %v", s, err)
	}
	if _, err := ours.Commit(t.Context(), 7, add); !errors.Is(err, kv.ErrFenced) {
		t.Errorf("a commit without a role gives %v", err)
	}
}

func TestEditsOfOneRoleThatWaitTogetherAreEachAppliedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &forgetful{Store: objstore.NewMemory()}
		o := Open(store, nil, kv.NewClock(nil))
		if _, err := o.Create(t.Context(), sample(t)); err != nil {
			t.Fatal(err)
		}
		o.quietUntil, store.rival = time.Now().Add(time.Second), func() {}
		var commits errgroup.Group
		for range 3 {
			commits.Go(func() error {
				_, err := o.Commit(t.Context(), 1, func(s *State) error { s.Generation++; return nil })
				return err
			})
		}
		if err := commits.Wait(); err != nil || o.Latest().Generation != 3 {
			t.Errorf("three edits give %d, %v", o.Latest().Generation, err)
		}
	})
}

// FuzzManifest tries payloads behind a valid checksum.
func FuzzManifest(f *testing.F) {
	_, data := roundTrip(f, sample(f), nil, nil)
	f.Add(data[frame.HeaderSize : len(data)-frame.TrailerSize])
	f.Fuzz(func(t *testing.T, payload []byte) {
		s, err := Decode(layout.Manifest, frame.Wrap(frame.Manifest, payload), nil)
		if err != nil {
			return
		}
		again, first := roundTrip(t, s, nil, nil)
		if _, second := roundTrip(t, again, nil, nil); !bytes.Equal(first, second) {
			t.Errorf("%x is stored again as %x", first, second)
		}
	})
}
