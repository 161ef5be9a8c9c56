// Package budget shares memory, requests and compactions among the databases of
// one process.
package budget

import (
	"cmp"
	"context"
	"runtime"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/objstore"
)

// The limits that apply unless a program sets its own.
const (
	defaultMemory   = 256 << 20
	defaultRequests = 512
)

// maxJobs bounds the workers of one database, however many compactions a budget allows.
const maxJobs = 64

// defaultCompactions gives compaction half of the processors. Each job fills a table in
// memory, so a small budget runs fewer. With two, a long job cannot hold up the short ones.
func defaultCompactions(memory int64) int {
	const memoryPerJob = 32 << 20
	return max(2, min(runtime.GOMAXPROCS(0)/2, int(memory/memoryPerJob)))
}

// A Budget is a Pool as programs hold it, with nothing for them to call.
type Budget struct{ pool *Pool }

// Share returns p as a Budget.
func Share(p *Pool) *Budget { return &Budget{p} }

// Of returns the pool of b, or else a new one for a single database. A zero limit
// stands for the default.
func Of(b *Budget, memory int64, compactions int) *Pool {
	if b != nil && b.pool != nil {
		return b.pool
	}
	p := New(memory, 0, compactions)
	p.private = true
	return p
}

// A Pool is safe for concurrent use.
//
// An eighth of its memory is reserved, in equal parts, for its accounts. The
// rest goes to whoever asks first, but no more than half the whole to one
// account among several. So a database that floods or stalls cannot stop another.
type Pool struct {
	Requests *objstore.Limiter
	Upkeep   *quota.Upkeep
	Freed    kv.Signal

	private     bool // only one database uses it
	memory      int64
	compactions int
	slots       *semaphore.Weighted
	accounts    atomic.Int64
	used        atomic.Int64
}

// New returns a pool with these limits. A zero limit stands for the default.
func New(memory int64, requests, compactions int) *Pool {
	memory, requests = cmp.Or(memory, defaultMemory), cmp.Or(requests, defaultRequests)
	compactions = cmp.Or(compactions, defaultCompactions(memory))
	return &Pool{
		Requests: objstore.NewLimiter(requests), Upkeep: quota.ForUpkeep(memory),
		memory: memory, compactions: compactions, slots: semaphore.NewWeighted(int64(compactions)),
	}
}

// Memory returns the limit on memory.
func (b *Pool) Memory() int64 { return b.memory }

// Jobs returns how many compactions one database should run at once. One that
// shares the budget leaves a quarter of them to the others.
func (b *Pool) Jobs() int {
	if b.private {
		return b.compactions
	}
	return min(max(b.compactions-max(b.compactions/4, 1), 1), maxJobs)
}

// A Lane is one database's way to the pool's compactions.
type Lane struct{ own, shared *semaphore.Weighted }

// Lane returns a lane that may run this many compactions at once.
func (b *Pool) Lane(jobs int) Lane { return Lane{semaphore.NewWeighted(int64(jobs)), b.slots} }

// Compact waits, first come first served, until one more compaction may run.
func (l Lane) Compact(ctx context.Context) (done func(), err error) {
	if err := l.own.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	if err := l.shared.Acquire(ctx, 1); err != nil {
		l.own.Release(1)
		return nil, err
	}
	return func() {
		l.shared.Release(1)
		l.own.Release(1)
	}, nil
}

// An Account is the memory that one writer holds in memtables and WAL buffers.
type Account struct {
	*Pool
	held atomic.Int64
}

// Open adds an account.
func (b *Pool) Open() *Account {
	b.accounts.Add(1)
	return &Account{Pool: b}
}

// Reserve charges n bytes if there is room for them. An account that holds nothing has
// room for one write of any size, unless other accounts have used up the pool.
func (a *Account) Reserve(n int64) bool {
	held, used := a.held.Add(n), a.used.Add(n)
	if a.load(held, used) <= 1 || held == n && used-n < a.memory {
		return true
	}
	a.Charge(-n)
	return false
}

// Charge records n more bytes in use. It never refuses.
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
func (a *Account) Load() float64 { return a.load(a.held.Load(), a.used.Load()) }

func (a *Account) load(heldBytes, usedBytes int64) float64 {
	held, accounts, whole := float64(heldBytes), float64(a.accounts.Load()), float64(a.memory)
	if accounts <= 1 {
		return held / whole
	}
	common := max(float64(usedBytes)/(whole*7/8), held/(whole/2))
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
