package manifest

import (
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/sst"
)

func TestValueObjectThatServesTwoFlushesIsKeptBetweenThem(t *testing.T) {
	s := New()
	s.Version = 1
	s.BeginStream(layout.NewID())
	epoch := s.Writer.Epoch
	object := ValueObject{ID: layout.TableID{Owner: s.ID, Epoch: epoch, Values: true}, Size: 100, Added: 1}
	publish := func(seq kv.Seq, tables ...TableMeta) {
		s.Version++
		f := Flush{Tables: tables, Logged: []ValueObject{object}, First: seq, Last: seq, Replay: layout.Position{Epoch: epoch, Slot: layout.Slot(seq)}}
		if err := s.Publish(&f); err != nil {
			t.Fatal(err)
		}
	}

	publish(1) // its value was overwritten in the memtable
	if len(s.Retired) != 1 || !s.Logs(object.ID, nil) {
		t.Fatalf("the unused object must be retired, and kept by the writer's mark: %+v", s.Retired)
	}
	publish(2, TableMeta{
		ID:     layout.TableID{Owner: s.ID, Epoch: epoch, Number: 1},
		Info:   sst.Info{Bounds: kv.Prefix([]byte("k"))},
		Values: []ValueUse{{ValueObject: object, Bytes: 50}},
	})
	if len(s.Retired) != 0 || !s.Lists(object.ID) {
		t.Fatalf("the object is in use again, but is still retired: %+v", s.Retired)
	}
	s.Writer.Mark = 2
	if s.Logs(object.ID, nil) || !s.Logs(object.ID, s.Segments) {
		t.Fatal("beneath the mark, only the slots that name the object must keep it")
	}
}
