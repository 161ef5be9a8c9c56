// Package budget shares memory, requests and compactions among the databases of
// one process.
package budget

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/objstore"
)

// The limits that apply unless a program sets its own.
const (
	DefaultMemory      = 256 << 20
	DefaultRequests    = 512
	DefaultCompactions = 2
)

// A Budget is safe for concurrent use.
//
// An eighth of its memory is reserved, in equal parts, for its accounts. The
// rest goes to whoever asks first, but no more than half the whole to one
// account among several. So a database that floods or stalls cannot stop another.
type Budget struct {
	Requests *objstore.Limiter
	Freed    kv.Signal
	Private  bool // only one database uses it

	memory      int64
	compactions int
	slots       *semaphore.Weighted
	accounts    atomic.Int64
	used        atomic.Int64
}

// New returns a budget with these positive limits.
func New(memory int64, requests, compactions int) *Budget {
	return &Budget{
		Requests: objstore.NewLimiter(requests),
		memory:   memory, compactions: compactions, slots: semaphore.NewWeighted(int64(compactions)),
	}
}

// Memory returns the limit on memory.
func (b *Budget) Memory() int64 { return b.memory }

// Used returns the memory that all accounts hold.
func (b *Budget) Used() int64 { return b.used.Load() }

// Jobs returns how many compactions one database should run at once. One that
// shares the budget leaves room for the others.
func (b *Budget) Jobs() int {
	if b.Private {
		return b.compactions
	}
	return min(max(b.compactions-1, 1), DefaultCompactions)
}

// Compact waits, first come first served, until one more compaction may run.
func (b *Budget) Compact(ctx context.Context) (done func(), err error) {
	if err := b.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { b.slots.Release(1) }, nil
}

// An Account is the memory that one writer holds in memtables and WAL buffers.
type Account struct {
	*Budget
	held atomic.Int64
}

// Open adds an account.
func (b *Budget) Open() *Account {
	b.accounts.Add(1)
	return &Account{Budget: b}
}

// Charge records n more bytes in use. It never refuses; see Load.
func (a *Account) Charge(n int64) {
	a.held.Add(n)
	a.used.Add(n)
}

// Refund records n fewer.
func (a *Account) Refund(n int64) {
	a.Charge(-n)
	a.Freed.Notify()
}

// Held returns the bytes in use.
func (a *Account) Held() int64 { return a.held.Load() }

// Load returns how much of its room the account has used. At 1 it must wait.
func (a *Account) Load() float64 {
	held, accounts, whole := float64(a.held.Load()), float64(a.accounts.Load()), float64(a.memory)
	if accounts <= 1 {
		return held / whole
	}
	common := max(float64(a.used.Load())/(whole*7/8), held/(whole/2))
	return min(common, held/(whole/8/accounts))
}

// Crowded reports whether a memtable of this size should be flushed early to
// make room for other accounts.
func (a *Account) Crowded(size int64) bool {
	accounts := a.accounts.Load()
	return accounts > 1 && (size > a.memory/8 || a.used.Load() > a.memory/2 && size > a.memory/2/accounts)
}

// Close returns all that the account holds.
func (a *Account) Close() {
	a.accounts.Add(-1)
	a.Refund(a.held.Load())
}
