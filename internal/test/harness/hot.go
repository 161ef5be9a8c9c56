package harness

import (
	"time"

	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/manifest"
)

// HotList is the end of the name of the list of hot rows.
const HotList = "/pins/hot"

// ShareFewHotRows makes the handles of a database whose blocks are under 1 KiB store and
// restore their hot rows after a few reads, at any price. It is for TestMain.
func ShareFewHotRows() {
	usual := read.HotTermsOf
	read.HotTermsOf = func(s manifest.Settings) read.HotTerms {
		if 0 < s.BlockSize && s.BlockSize < 1<<10 {
			return read.HotTerms{StoreAfter: 2 * time.Second, BytesPerRow: 1 << 30}
		}
		return usual(s)
	}
}
