package rowcache

import (
	"encoding/binary"
	"maps"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
)

func TestHotYieldsOnlyTheLiveRowsOfItsSpace(t *testing.T) {
	p := newPool(t, 4<<20)
	c, other := newClient(p, 10), newClient(p, 10)
	other.hitRate(0, 1000, 1)
	want := map[int]uint8{}
	for n := range 1000 {
		key, h := keyOf(&c.key, n)
		row := c.row()
		if row.Expires = kv.Time(n); n == 0 || n > 100 && n < 900 {
			want[n] = uint8(n%15 + 1)
		}
		if !c.Restore(key, h, 0, row, uint8(n%15+1)) {
			t.Fatalf("row %d was refused", n)
		}
	}
	c.Advance()
	c.Invalidate(kv.RangeSet{rangeOf(900, 1000)})
	if key, h := keyOf(&c.key, 5000); c.Restore(key, h, 0, c.row(), 15) {
		t.Error("a row of an old generation was taken")
	}
	got := map[int]uint8{}
	for key, reads := range c.Hot(t.Context(), 100) {
		got[int(binary.BigEndian.Uint64(key))] = reads
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %d rows, want %d", len(got), len(want))
	}
}
