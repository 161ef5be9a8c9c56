package layout

import (
	"strings"
	"testing"
)

func TestOnlyOurOwnNamesParse(t *testing.T) {
	id, other := NewID(), NewID()
	table := TableID{Owner: id, Epoch: 3, Number: 7}
	for name, want := range map[string]Object{
		table.Name():            {Database: id, Kind: TableObject, Table: table},
		id.Slot(Position{4, 9}): {Database: id, Kind: SlotObject, Position: Position{4, 9}},
		id.Pin(other):           {Database: id, Kind: PinObject, ID: other},
		id.Checkpoint(other):    {Database: id, Kind: CheckpointObject, ID: other},
		id.Operator(other):      {Database: id, Kind: OperatorObject, ID: other},
		id.Marker():             {Database: id, Kind: MarkerObject},
	} {
		got, ok := Parse(name)
		if want.ID == (ID{}) {
			got.ID = ID{}
		}
		if !ok || got != want {
			t.Errorf("Parse(%s) = %+v, %v", name, got, ok)
		}
		for _, foreign := range []string{name + ".bak", "nested/" + name, strings.ToUpper(name), name[:len(name)-1], name + "/x"} {
			if _, ok := Parse(foreign); ok {
				t.Errorf("%s was taken for ours", foreign)
			}
		}
	}
}
