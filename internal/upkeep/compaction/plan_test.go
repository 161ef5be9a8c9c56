package compaction

import (
	"fmt"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/sst"
)

const mib = 1 << 20

// stateOf returns runs, newest first, of these many MiB over the same keys.
func stateOf(sizes ...int) *manifest.State {
	s := &manifest.State{Settings: manifest.Settings{TableSize: mib}}
	for i, size := range sizes {
		run := manifest.Run{ID: manifest.RunID(len(sizes) - i)}
		for j := range size {
			bounds := kv.Range{Start: fmt.Appendf(nil, "%06d", j*100_000/size), End: fmt.Appendf(nil, "%06d", (j+1)*100_000/size)}
			run.Tables = append(run.Tables, manifest.TableMeta{Info: sst.Info{Size: mib, Rows: 1000, Bounds: bounds}})
		}
		s.Runs = append(s.Runs, run)
	}
	return s
}

func TestPlan(t *testing.T) {
	with := func(s *manifest.State, change func(*manifest.State)) *manifest.State { change(s); return s }
	expiring := with(stateOf(4), func(s *manifest.State) {
		for table := range s.Tables() {
			table.Expiring, table.MinExpiry, table.MaxExpiry = 1000, 100, 200
			table.Decay.Expiries = []manifest.Expiry{{Time: 100, Bytes: mib / 16}, {Time: 140, Bytes: mib / 2}, {Time: 200, Bytes: mib}}
		}
	})
	hiding := func(s *manifest.State, run int, bytes int64) *manifest.State {
		for i := range s.Runs[run].Tables {
			s.Runs[run].Tables[i].Decay.Garbage = bytes
		}
		return s
	}
	// narrow returns a small run over the first two of 200 tables.
	narrow := func(change func(*manifest.TableMeta)) *manifest.State {
		s := stateOf(1, 200)
		s.Runs[0].Tables[0].Bounds.End, s.Runs[0].Tables[0].Decay.Since = []byte("000700"), 50
		change(&s.Runs[0].Tables[0])
		return s
	}
	clean := func(*manifest.TableMeta) {}
	erasing := func(by kv.Time) policy { p := busy; p.overdue = by; return p }
	tripping := func(version layout.Version) policy {
		p := busy
		p.trips = []read.Trip{{Keys: kv.Prefix([]byte("0001")), Entries: 5000, Version: version}}
		return p
	}
	deleting := narrow(func(t *manifest.TableMeta) { t.Tombstones, t.Added = 1000, 7 })
	for _, c := range []struct {
		name   string
		state  *manifest.State
		policy policy
		now    kv.Time
		want   string
	}{
		{"a few flushes wait while writes go on", stateOf(2, 2, 2, 2, 2, 200), busy, 0, "nothing"},
		{"a full tier is merged, without the larger run", stateOf(2, 2, 2, 2, 2, 2, 200), busy, 0, "runs 0-5 in 1 parts"},
		{"a quiet database merges sooner", stateOf(2, 2, 200), quiet, 0, "runs 0-1 in 1 parts"},
		{"a small run is no reason to rewrite a large one", stateOf(2, 200), quiet, 0, "nothing"},
		{"overwrites as large as the data are merged into it", hiding(stateOf(5, 70, 64), 1, mib), busy, 0, "runs 0-2 in 9 parts"},
		{"new keys among the old are not", stateOf(5, 70, 64), busy, 0, "nothing"},
		{"deletes count for the bytes that they hide", hiding(stateOf(1, 20), 0, 15*mib), busy, 0, "runs 0-1 in 2 parts"},
		{"a dirty range is compacted alone", narrow(func(t *manifest.TableMeta) { t.Decay.Garbage = 2 * mib }), quiet, 0, "runs 0-1 in 1 parts up to 001000"},
		{"so is one that is full of tombstones", narrow(func(t *manifest.TableMeta) { t.Tombstones = 5000 }), quiet, 0, "runs 0-1 in 1 parts up to 001000"},
		{"a few deletes wait", deleting, quiet, 0, "nothing"},
		{"unless a scan has tripped over them", deleting, tripping(7), 0, "runs 0-1 in 1 parts up to 000500"},
		{"and not over earlier ones", deleting, tripping(6), 0, "nothing"},
		{"what may hide a row waits for its time", narrow(clean), erasing(49), 0, "nothing"},
		{"and is then compacted, whatever the estimates say", narrow(clean), erasing(50), 0, "runs 0-1 in 1 parts up to 001000"},
		{"a single run needs no erasure", stateOf(20), erasing(50), 0, "nothing"},
		{"a table that was cut is rewritten", with(stateOf(20), func(s *manifest.State) {
			s.Runs[0].Tables[0].Clip.End = []byte("000001")
		}), quiet, 0, "runs 0-0 in 1 parts up to 000001"},
		{"rows that have not expired are left", expiring, quiet, 105, "nothing"},
		{"expired rows are reason enough", expiring, quiet, 150, "runs 0-0 in 1 parts"},
		{"runs that are being merged are left", with(stateOf(2, 2, 2, 2, 2, 2, 200), func(s *manifest.State) {
			s.Compactions = []manifest.Compaction{{Runs: 2, Into: s.Runs[3].ID}}
		}), busy, 0, "nothing"},
	} {
		got := "nothing"
		if m := plan(c.state, c.policy, c.now); m != nil {
			first, last := c.state.Span(m)
			got = fmt.Sprintf("runs %d-%d in %d parts", first, last, len(m.Parts))
			if end := m.Parts[len(m.Parts)-1].Range.End; len(end) > 0 {
				got += " up to " + string(end)
			}
		}
		if got != c.want {
			t.Errorf("%s: planned %s, want %s", c.name, got, c.want)
		}
	}
}
