package read

import (
	"fmt"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/hotlist"
	"github.com/slatekv/slatekv/manifest"
)

func TestSweepsTakeTheDensestRowsFirstAndLeaveSparseOnes(t *testing.T) {
	const tables, rowsEach, tableSize = 6000, 40_000, 16 << 20
	key := func(row int) []byte { return fmt.Appendf(nil, "%012d", row) }
	run := manifest.Run{Tables: make([]manifest.TableMeta, tables)}
	for i := range run.Tables {
		run.Tables[i].Size, run.Tables[i].Bounds = tableSize, kv.Range{Start: key(i * rowsEach), End: key((i+1)*rowsEach - 1)}
	}
	// Each table has two hot rows, but table 100 has 4,000 and table 5000 has 20,000.
	list := hotlist.Build(func(yield func([]byte, hotlist.Count) bool) {
		for _, part := range []struct{ first, tables, step int }{{0, tables, rowsEach / 2}, {100, 1, 10}, {5000, 1, 2}} {
			for row := part.first * rowsEach; row < (part.first+part.tables)*rowsEach; row += part.step {
				yield(key(row), 1)
			}
		}
	})
	sweeps := planSweeps(list, []manifest.Run{run}, 64<<10)
	if len(sweeps) != 2 {
		t.Fatalf("sweeps: %+v", sweeps)
	}
	for i, table := range []int{5000, 100} {
		if s := sweeps[i]; !list.Keys(s.first, s.end).Contains(key(table*rowsEach+rowsEach/2)) || s.bytes > 2*tableSize {
			t.Errorf("sweep %d is %+v", i, s)
		}
	}
}
