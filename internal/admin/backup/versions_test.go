package backup

import (
	"slices"
	"testing"
	"time"

	"github.com/slatekv/slatekv/manifest"
)

func TestVersionsOfOneSecondGetDifferentNames(t *testing.T) {
	var state manifest.State
	now := time.Now()
	for range 2000 { // random endings alone would repeat about 30 times
		made := manifest.Checkpoint{Name: newVersionName(&state, now)}
		taken := slices.ContainsFunc(state.Checkpoints, func(c manifest.Checkpoint) bool { return c.Name == made.Name })
		if taken || !isVersion(made) {
			t.Fatalf("%q is not the name of a new version", made.Name)
		}
		state.Checkpoints = append(state.Checkpoints, made)
	}
}
