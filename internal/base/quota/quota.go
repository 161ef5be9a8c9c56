// Package quota reserves the working memory of reads and of background work.
//
// Memory that a call cannot do without comes from a [Gate]. The call waits its turn,
// and holds it only while the engine's own code runs, so the wait always ends. Memory
// that only makes things faster comes from a [Pool] or a [Counter]. Nobody waits for
// those, so a cursor may keep such memory for as long as its caller likes.
package quota

import (
	"sync"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/offheap"
)

// Less than least keeps too few requests in flight to hide a store's latency, and
// more than most makes reads no faster.
const least, most = 8 << 20, 128 << 20

// Reads is the working memory of all reads that share a cache.
type Reads struct {
	// Fetches covers the bytes that a read is waiting for.
	Fetches *Gate
	// Starts holds back scans and batches of gets that have to ask the store. Those
	// under way then finish first, rather than thousands being half done at once.
	Starts *Gate
	// Ahead covers the bytes that scans have not reached yet.
	Ahead *Pool
}

// ForReads returns the limits that go with a cache of this size.
func ForReads(ram int64) *Reads {
	ahead := min(max(ram/3, least), most)
	return &Reads{
		Fetches: NewGate(min(max(ram/4, least), most)),
		Starts:  NewGate(ahead),
		Ahead:   &Pool{limit: ahead, revocable: true, Buffers: Counter{limit: ahead / 4}},
	}
}

// Upkeep is the working memory of all flushes, ingests and compactions that share a budget.
type Upkeep struct {
	// Ahead covers the bytes that compactions have not reached yet.
	Ahead *Pool
	// Uploads covers the tables that are uploading while their builder fills the next.
	Uploads Counter

	spare int64 // the freed bytes that may be kept for reuse

	mu       sync.Mutex
	users    int
	withdraw func()
}

// ForUpkeep returns the limits that go with this much memory for writes.
func ForUpkeep(memory int64) *Upkeep {
	// Compactions are few, so each table that one reads is sure of a little read-ahead.
	const floor = 256 << 10
	share := max(memory/8*3, least)
	return &Upkeep{
		Ahead:   &Pool{limit: share, floor: floor, Buffers: Counter{limit: share / 4}},
		Uploads: Counter{limit: share},
		spare:   memory / 4,
	}
}

// Join lets the process keep freed buffers in proportion to the budget, until all
// who joined have left.
func (u *Upkeep) Join() (leave func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.users++
	if u.users == 1 {
		u.withdraw = offheap.AllowSpare(u.spare)
	}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.users--
		if u.users == 0 {
			u.withdraw()
		}
	}
}

// A Counter hands out bytes up to a limit, to whoever asks first.
type Counter struct {
	limit int64
	used  atomic.Int64
}

// Take reserves n bytes, and reports whether it could.
func (c *Counter) Take(n int) bool {
	for {
		used := c.used.Load()
		if used+int64(n) > c.limit {
			return false
		}
		if c.used.CompareAndSwap(used, used+int64(n)) {
			return true
		}
	}
}

// Has reports whether Take would succeed now.
func (c *Counter) Has(n int) bool { return c.used.Load()+int64(n) <= c.limit }

// Return gives back bytes from Take.
func (c *Counter) Return(n int) { c.used.Add(-int64(n)) }
