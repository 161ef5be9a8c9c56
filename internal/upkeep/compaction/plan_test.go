package compaction

import (
	"fmt"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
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
		}
	})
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
		{"overwrites as large as the data are merged into it", stateOf(5, 70, 64), busy, 0, "runs 0-2 in 9 parts"},
		{"tombstones count for the rows that they hide", with(stateOf(1, 20), func(s *manifest.State) {
			s.Runs[0].Tables[0].Rows, s.Runs[0].Tables[0].Tombstones = 15_000, 15_000
		}), busy, 0, "runs 0-1 in 2 parts"},
		{"so do range deletes", with(stateOf(1, 20), func(s *manifest.State) { s.Runs[0].Shadow = 15 * mib }), busy, 0, "runs 0-1 in 2 parts"},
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
		}
		if got != c.want {
			t.Errorf("%s: planned %s, want %s", c.name, got, c.want)
		}
	}
}
