package contract

import (
	"context"
	"testing"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/test/harness"
)

var (
	// tiny makes a few rows cross every boundary, and leaves upkeep to the test.
	tiny = db.Options{MemtableSize: 64 << 10, BlockSize: 256, NoUpkeep: true}
	// uncached is tiny, with no room to cache anything.
	uncached = db.Options{MemtableSize: 64 << 10, BlockSize: 256, NoUpkeep: true, CacheRAM: 1}

	defaults = db.Options{}
	noWait   = &db.WriteOptions{NoWait: true}
	full     = &db.CompactOptions{Full: true}
	all      = db.Range{}

	errDeadline = context.DeadlineExceeded
)

// TestMain makes any use of a freed buffer show as wrong data.
func TestMain(m *testing.M) {
	defer offheap.Poison()()
	harness.SeparateSmallValues()
	m.Run()
}
