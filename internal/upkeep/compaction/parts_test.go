package compaction

import (
	"bytes"
	"testing"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/manifest"
)

func TestLargeCompactionLaysOutItsPartsAFewAtATime(t *testing.T) {
	s := stateOf(1000, 5000)
	s.Compactions = []manifest.Compaction{*newCompaction(s, span{0, 1}, busy)}
	m, jobs := &s.Compactions[0], 0
	var done kv.Range
	for ; len(m.Parts) > 0; jobs++ {
		divideRest(s, busy)
		next := m.Parts[0].Range
		size := s.Runs[0].Bytes(next) + s.Runs[1].Bytes(next)
		if len(m.Parts) > maxParts || !bytes.Equal(next.Start, done.End) || size > int64(2*tablesPerPart*tableSize(s)) {
			t.Fatalf("after %q come %d parts, of which the first is %q, with %d bytes", done, len(m.Parts), next, size)
		}
		done, m.Parts = next, m.Parts[1:]
	}
	if jobs <= maxParts || len(done.End) > 0 {
		t.Errorf("%d jobs end at %q", jobs, done.End)
	}
}
