package write

import (
	"context"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
)

const (
	// patience is the number of conflicts after which an update claims its keys.
	patience = 2
	// A claim lapses after minClaim, plus claimFactor times the longest try that had none.
	// A try that has one is no measure, since it may have waited for its own claim.
	minClaim    = 250 * time.Millisecond
	claimFactor = 2
)

// An Update is one call of [Writer.Update], across its tries.
type Update struct {
	writer        *Writer
	losses        int
	longest       time.Duration // of the tries that had no claim
	reads, writes kv.RangeSet   // of all tries

	place *place      // set while it is in the line
	lapse *time.Timer // set while it has a claim
}

// NewUpdate returns an update whose tries run apart from the writer. The caller must Leave it.
func (w *Writer) NewUpdate() *Update { return &Update{writer: w} }

// Update runs f in a transaction and commits it, again and again while it conflicts.
// The commit is skipped if f fails. An update that keeps losing claims what it depends
// on, and other writes to those keys wait for one try.
func (w *Writer) Update(ctx context.Context, o TxnOptions, f func(*Txn) error) (kv.Seq, error) {
	u := Update{writer: w}
	defer u.Leave() // f may panic
	for {
		t, err := BeginTxn(ctx, w, o)
		if err != nil {
			return 0, err
		}
		t.place = u.place
		began := time.Now()
		seq, lost, err := u.try(ctx, t, f)
		if !lost {
			u.Leave()
			return seq, t.awaitOutcome(ctx, seq, err)
		}
		if err := u.prepareRetry(ctx, t, time.Since(began)-t.waited); err != nil {
			return 0, err
		}
	}
}

func (u *Update) try(ctx context.Context, t *Txn, f func(*Txn) error) (seq kv.Seq, lost bool, err error) {
	defer t.End()
	if err := f(t); err != nil {
		return 0, false, err
	} else if t.ended {
		return 0, false, errEnded
	}
	seq, err = t.apply(ctx)
	lost = err == errConflict //nolint:errorlint // only this package's own verdict counts
	if lost {
		u.writes = union(u.writes, writesOf(*t.ops))
	}
	return seq, lost, err
}

// prepareRetry learns from a lost try, and claims the keys for the next if that is due.
// Each claim starts from the back of the line, so that those who have waited get through.
func (u *Update) prepareRetry(ctx context.Context, lost *Txn, took time.Duration) error {
	u.losses++
	claimed := u.place != nil
	lapsed := u.Leave()
	switch {
	case lapsed:
		return ctx.Err() // the next try shows how long one takes now
	case claimed:
		u.reads = widen(u.reads, lost.depends.set())
	default:
		u.reads, u.longest = union(u.reads, lost.depends.set()), max(u.longest, took)
	}
	if u.losses < patience && lost.waited == 0 {
		return ctx.Err()
	}
	w := u.writer
	p := w.line.join(u.reads, u.writes)
	u.place = p
	if err := w.claim(ctx, p); err != nil {
		return err
	}
	u.lapse = time.AfterFunc(minClaim+claimFactor*u.longest, func() { w.leave(p) })
	return nil
}

// Leave gives up the update's place, and reports whether its claim had lapsed.
func (u *Update) Leave() (lapsed bool) {
	if u.lapse != nil {
		lapsed = !u.lapse.Stop()
	}
	if u.place != nil {
		u.writer.leave(u.place)
	}
	u.place, u.lapse = nil, nil
	return lapsed
}
