package contract

import (
	"testing"

	"github.com/slatekv/slatekv/internal/base/offheap"
)

// TestMain makes any use of a freed buffer show as wrong data.
func TestMain(m *testing.M) {
	defer offheap.Poison()()
	m.Run()
}
