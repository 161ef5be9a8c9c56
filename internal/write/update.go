package write

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

const (
	// patience is the number of conflicts after which an update claims its keys.
	patience = 2
	// maxYield bounds one wait for a senior, which may be waiting for the junior.
	maxYield = 250 * time.Millisecond
)

// An Updater reruns transactions until they commit, and lets none starve.
//
// An update that keeps losing claims the keys it depends on. Later updates that
// would write them stand back until it is done, so the oldest always gets through.
// Claims only order the attempts: every commit is still checked.
type Updater struct {
	tickets  atomic.Uint64
	claiming atomic.Int32 // len(claims)

	mu     sync.Mutex
	claims []*priority // oldest first
}

// A priority is one call of Update, across its attempts.
type priority struct {
	updater *Updater
	ticket  uint64
	done    chan struct{} // made with its first claim
	yieldTo *priority
	ignores *priority // a senior for which it has waited long enough

	keys   map[kv.Hash]bool // guarded by updater.mu
	ranges kv.RangeSet
}

// Update runs f in a transaction and commits it, again and again while it conflicts.
// The commit is skipped if f fails.
func (u *Updater) Update(ctx context.Context, w *Writer, o TxnOptions, f func(*Txn) error) (kv.Seq, error) {
	s := &priority{updater: u, ticket: u.tickets.Add(1)}
	defer s.withdraw()
	for losses := 1; ; losses++ {
		t, err := BeginTxn(ctx, w, o)
		if err != nil {
			return 0, err
		}
		t.priority = s
		seq, lost, err := t.attempt(ctx, f)
		if !lost {
			s.withdraw()
			return seq, t.awaitOutcome(ctx, seq, err)
		}
		if losses >= patience || s.yieldTo != nil {
			s.claim(&t.depends)
		}
		if err := s.standBack(ctx); err != nil {
			return 0, err
		}
	}
}

func (t *Txn) attempt(ctx context.Context, f func(*Txn) error) (seq kv.Seq, lost bool, err error) {
	defer t.end() // f may panic
	if err := f(t); err != nil {
		return 0, false, err
	} else if t.ended {
		return 0, false, errEnded
	}
	seq, err = t.apply(ctx)
	return seq, err == errConflict, err //nolint:errorlint // only this package's own verdict counts
}

func (s *priority) claim(f *footprint) {
	keys := make(map[kv.Hash]bool, len(f.keys))
	for _, k := range f.keys {
		keys[k.hash] = true
	}
	u := s.updater
	u.mu.Lock()
	defer u.mu.Unlock()
	s.keys, s.ranges = keys, kv.Union(f.ranges)
	if s.done == nil {
		s.done = make(chan struct{})
		u.claims = slices.Insert(u.claims, u.olderThan(s), s)
		u.claiming.Store(int32(len(u.claims)))
	}
}

func (u *Updater) olderThan(s *priority) int {
	n, _ := slices.BinarySearchFunc(u.claims, s, func(a, b *priority) int { return int(int64(a.ticket - b.ticket)) })
	return n
}

func (s *priority) withdraw() {
	if s.done == nil || s.keys == nil {
		return
	}
	u := s.updater
	u.mu.Lock()
	defer u.mu.Unlock()
	at := u.olderThan(s)
	u.claims, s.keys = slices.Delete(u.claims, at, at+1), nil
	u.claiming.Store(int32(len(u.claims)))
	close(s.done)
}

// mustYield reports whether ops write a key that an older update has claimed. It
// picks the youngest such senior, so that waiters form a queue.
func (s *priority) mustYield(ops batch.Ops) bool {
	if s == nil || s.updater.claiming.Load() == 0 {
		return false
	}
	u := s.updater
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, senior := range slices.Backward(u.claims[:u.olderThan(s)]) {
		if senior != s.ignores && senior.claims(ops) {
			s.yieldTo = senior
			return true
		}
	}
	return false
}

func (s *priority) claims(ops batch.Ops) bool {
	var op batch.Op
	for ops.Next(&op) {
		if _, inRange := s.ranges.Find(op.Key); !op.Exempt && (inRange || s.keys[kv.HashOf(op.Key)]) {
			return true
		}
	}
	return false
}

func (s *priority) standBack(ctx context.Context) error {
	senior := s.yieldTo
	s.yieldTo = nil
	if senior == nil {
		return ctx.Err()
	}
	s.ignores = senior
	return kv.Sleep(ctx, maxYield, senior.done)
}

// Apply commits a ready batch as a transaction that reads only what it must measure. It
// does not wait for the batch to be durable. With show, reads see it at once.
func (u *Updater) Apply(ctx context.Context, w *Writer, ops batch.Ops, show bool) (kv.Seq, error) {
	return u.Update(ctx, w, TxnOptions{NoWait: true}, func(t *Txn) error {
		*t.ops, t.merges, t.hidden = append(*t.ops, ops...), true, !show
		return nil
	})
}
