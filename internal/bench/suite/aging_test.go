package suite

import (
	"slices"
	"testing"

	"github.com/slatekv/slatekv/internal/bench/pattern"
	"github.com/slatekv/slatekv/internal/bench/result"
)

func TestReportComparesTheLastTenthWithTheFirst(t *testing.T) {
	var run result.Run
	for i := range 20 {
		run.Series.Measured = append(run.Series.Measured, result.Second{
			Length: 1, Usage: result.Usage{ProcessCores: 2},
			Ops:   map[string]result.Tick{pattern.Op: {Count: int64(1000 - 100*(i/2))}},
			Store: map[string]result.Tick{"PUT": {Count: 10, Bytes: 1000}},
		})
	}
	(&patternJob{stored: 300, live: 200}).Report(&run)
	for i, want := range [][]float64{{2000, 20000, 10}, {10, 100, 10}, {1, 10, 10}} {
		if got := run.Tables[0].Rows[i]; !slices.Equal(got.Values, want) {
			t.Errorf("%s is %v, want %v", got.Label, got.Values, want)
		}
	}
	if got := run.Engine.SpaceAmplification; got != 1.5 {
		t.Errorf("the space amplification is %v", got)
	}
}
