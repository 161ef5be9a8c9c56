package harness

import (
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// Values is the part of a name that marks a value object.
const Values = ".val"

// SeparateSmallValues makes a database whose blocks are under 256 bytes treat values of a
// few bytes as large ones. It is for TestMain.
func SeparateSmallValues() {
	usual := build.Threshold
	build.Threshold = func(s manifest.Settings) int {
		if 0 < s.BlockSize && s.BlockSize < 256 {
			return max(s.BlockSize/4, 1)
		}
		return usual(s)
	}
}
