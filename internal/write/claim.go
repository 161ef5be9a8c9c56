package write

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
)

// A watch learns of every write to some keys, from the commit that makes it. It is guarded
// by Writer.mu.
type watch struct {
	keys    kv.RangeSet
	written bool
	// claimant is set if the watch is a claim, which makes such writes wait.
	claimant *place
	after    kv.Seq // the last batch before the claim
}

// watches are empty unless an update holds a claim or a commit is being checked.
type watches []*watch

// A claimedError is the refusal of a batch that must wait for a claim to end.
type claimedError struct{ by *place }

func (claimedError) Error() string { return "an update has claimed a key of the batch" }

// refuse returns a claimedError if ops must wait. A batch that has a place in the line
// waits only for claims that are ahead of it.
func (all watches) refuse(ops batch.Ops, own *place) error {
	for _, each := range all {
		if each.claimant != nil && each.claimant.precedes(own) && touches(ops, each.keys) {
			return claimedError{each.claimant}
		}
	}
	return nil
}

// notify tells the watches of a batch that commits.
func (all watches) notify(ops batch.Ops) {
	for _, each := range all {
		each.written = each.written || touches(ops, each.keys)
	}
}

func (w *Writer) unwatch(gone *watch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watches = slices.DeleteFunc(w.watches, func(each *watch) bool { return each == gone })
}

// A line holds, in order of arrival, the updates that want a claim and the writes that have
// run into one. An update gets its claim when nothing that is ahead of it clashes with it,
// and a write goes on when nothing that is ahead of it has claimed its keys.
//
// Nobody waits for a later place, so there is no cycle and nobody starves. The program's
// code runs in the line only under a claim, and a claim lapses, so every wait ends. Claims
// only order the attempts: each commit is still checked.
type line struct {
	mu     sync.Mutex
	places []*place
	issued uint64
}

// A place is one stay in the line.
type place struct {
	number        uint64
	reads, writes kv.RangeSet
	gone          chan struct{}
	left          atomic.Bool
	claim         *watch // set when the turn of an update has come
}

// held reports whether p is in the line. It may be nil, or have lapsed.
func (p *place) held() bool { return p != nil && !p.left.Load() }

func (p *place) precedes(other *place) bool { return !other.held() || p.number < other.number }

// join returns a place at the end of the line, which the caller must leave.
func (l *line) join(reads, writes kv.RangeSet) *place {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.issued++
	p := &place{number: l.issued, reads: reads, writes: writes, gone: make(chan struct{})}
	l.places = append(l.places, p)
	return p
}

func (l *line) index(p *place) int {
	i, _ := slices.BinarySearchFunc(l.places, p, func(a, b *place) int { return cmp.Compare(a.number, b.number) })
	return i
}

// rival returns the nearest place ahead of p that writes what p reads or reads what p
// writes, or nil.
func (l *line) rival(p *place) *place {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, other := range slices.Backward(l.places[:l.index(p)]) {
		if overlap(p.reads, other.writes) || overlap(p.writes, other.reads) {
			return other
		}
	}
	return nil
}

// leave takes p out of the line, unless it has left, and ends its claim.
func (w *Writer) leave(p *place) {
	if p.left.Swap(true) {
		return
	}
	if p.claim != nil {
		w.unwatch(p.claim)
	}
	w.line.mu.Lock()
	defer w.line.mu.Unlock()
	i := w.line.index(p)
	w.line.places = slices.Delete(w.line.places, i, i+1)
	close(p.gone)
}

func (w *Writer) awaitDeparture(ctx context.Context, p *place) error {
	select {
	case <-p.gone:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-w.ctx.Done():
		return cmp.Or(w.Err(), kv.ErrClosed)
	}
}

// claim waits for the turn of p, and then makes the writes to what it reads wait until
// it leaves.
func (w *Writer) claim(ctx context.Context, p *place) error {
	for rival := w.line.rival(p); rival != nil; rival = w.line.rival(p) {
		if err := w.awaitDeparture(ctx, rival); err != nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	p.claim = &watch{keys: p.reads, claimant: p, after: w.last}
	w.watches = append(w.watches, p.claim)
	return nil
}

// outwait takes the refusal of a try to commit ops. For as long as that is a claimedError,
// it waits in line and tries again. It holds no memory meanwhile, which the claimant may need.
func (w *Writer) outwait(ctx context.Context, refusal error, ops batch.Ops, r Request, try func(Request) (kv.Seq, error)) (kv.Seq, error) {
	var seq kv.Seq
	for {
		claimed, refused := errors.AsType[claimedError](refusal)
		if !refused {
			return seq, refusal
		}
		if !r.place.held() {
			r.place = w.line.join(nil, writesOf(ops))
			defer w.leave(r.place) // this happens once, since such a place does not lapse
		}
		began := time.Now()
		if err := w.awaitDeparture(ctx, claimed.by); err != nil {
			return 0, err
		}
		if r.waited != nil {
			*r.waited += time.Since(began)
		}
		seq, refusal = try(r)
	}
}
