package collection

import (
	"testing"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/manifest"
)

func TestWhatKeepsARetiredTableAndItsWAL(t *testing.T) {
	for _, c := range []struct {
		name       string
		claim      pin.Claim
		checkpoint manifest.Checkpoint
		retention  time.Duration
		table, wal bool
	}{
		{name: "nothing", claim: pin.Claim{From: 8, After: 20}},
		{name: "a reader that lags", claim: pin.Claim{From: 7, After: 19}, table: true, wal: true},
		{name: "a snapshot that uses it", claim: pin.Claim{From: 9, After: 20, Versions: []layout.Version{5}}, table: true},
		{name: "a snapshot from before it", claim: pin.Claim{From: 9, After: 20, Versions: []layout.Version{4}}},
		{name: "a checkpoint", checkpoint: manifest.Checkpoint{Version: 6, Flushed: 10, Seq: 11, Ready: true}, table: true, wal: true},
		{name: "an earlier checkpoint", checkpoint: manifest.Checkpoint{Version: 4, Flushed: 5, Seq: 10, Ready: true}},
		{name: "an unfinished checkpoint", checkpoint: manifest.Checkpoint{Version: 4, Flushed: 5}, wal: true},
		{name: "retention", retention: time.Second, wal: true},
		{name: "retention that has ended", retention: time.Millisecond},
	} {
		s := &manifest.State{
			Settings: manifest.Settings{Retention: c.retention},
			Retired:  []manifest.Retired{{Added: 5, Removed: 8}},
			Segments: []manifest.Segment{{To: 3, After: 10, Last: 20, Time: 100}},
		}
		var claims []pin.Claim
		if c.claim.From != 0 {
			claims = append(claims, c.claim)
		}
		if c.checkpoint.Version != 0 {
			s.Checkpoints = append(s.Checkpoints, c.checkpoint)
		}
		if g := unneeded(s, claims, kv.Time(500)); (len(g.tables) == 0) != c.table || (len(g.segments) == 0) != c.wal {
			t.Errorf("with %s, the garbage is %+v", c.name, g)
		}
	}
}

func TestWhichStraysCanGo(t *testing.T) {
	s := &manifest.State{
		Epoch: 6, Writer: manifest.Role{Epoch: 5, Mark: 10}, Replay: layout.Position{Epoch: 5, Slot: 4},
		Streams:  []manifest.Stream{{Epoch: 3, End: 2, Sealed: true}, {Epoch: 5, Open: true}},
		Segments: []manifest.Segment{{Epoch: 5, From: 2, To: 4}},
	}
	for id, want := range map[layout.TableID]bool{
		{Epoch: 5, Number: 9}: true, {Epoch: 5, Number: 10}: false, {Epoch: 6}: true, {Epoch: 7}: false,
	} {
		if unpublishable(s, id) != want {
			t.Errorf("table %d-%d: want %v", id.Epoch, id.Number, want)
		}
	}
	for _, c := range []struct {
		name       string
		epoch      layout.Epoch
		slot       layout.Slot
		seal, want bool
	}{
		{"data of a forgotten stream", 1, 0, false, true},
		{"a seal of a forgotten stream", 1, 0, true, false},
		{"the seal that ends a stream", 3, 2, true, false},
		{"a seal beyond it", 3, 6, true, true},
		{"data that landed after it was collected", 5, 1, false, true},
		{"a slot that is retained", 5, 2, false, false},
		{"a slot that is not flushed", 5, 4, false, false},
		{"a seal of a takeover under way", 5, 9, true, false},
	} {
		if straySlot(s, layout.Position{Epoch: c.epoch, Slot: c.slot}, c.seal) != c.want {
			t.Errorf("%s: want %v", c.name, c.want)
		}
	}
}
