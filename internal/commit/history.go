package commit

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/kv"
	"github.com/slatekv/slatekv/internal/memtable"
	"github.com/slatekv/slatekv/internal/view"
)

// minHistory is the least that is kept for open transactions.
const minHistory = 64 << 20

// An era is the life of one memtable.
type era struct {
	mem       *memtable.Table // nil until its first batch
	next      *era
	open      int // the transactions that began in it
	forgotten bool
}

// A history keeps the memtables that open transactions must be checked against.
// They are the record of who wrote what, so a writer with no transaction open
// keeps nothing extra. It is guarded by Writer.mu.
type history struct {
	oldest, newest *era
	bytes, limit   int64 // in every era but the newest
}

func (h *history) init(limit int64) {
	first := &era{}
	*h = history{oldest: first, newest: first, limit: limit}
}

func (h *history) hold(mem *memtable.Table) {
	mem.Ref()
	h.newest.mem = mem
}

// turn ends the newest era, which holds a memtable.
func (h *history) turn() {
	h.bytes += h.newest.mem.Size()
	h.newest.next = &era{}
	h.newest = h.newest.next
	h.trim()
}

func (h *history) trim() {
	for e := h.oldest; e != h.newest && (e.open == 0 || h.bytes > h.limit); e = h.oldest {
		h.bytes -= e.mem.Size()
		e.mem.Unref()
		h.oldest, e.mem, e.next, e.forgotten = e.next, nil, nil, true
	}
}

func (h *history) close() {
	if h.limit = -1; h.newest.mem != nil {
		h.turn()
	}
	h.trim()
}

// An Origin is the point from which a transaction reads.
type Origin struct {
	view.Moment
	writer *Writer
	era    *era
}

// Begin returns the latest commit, durable or not. The caller must End it.
func (w *Writer) Begin(ctx context.Context) (Origin, error) {
	if err := w.lock(ctx); err != nil {
		return Origin{}, err
	}
	defer w.mu.Unlock()
	m, err := w.Tree.MomentAt(w.last)
	if err != nil {
		return Origin{}, err
	}
	w.history.newest.open++
	return Origin{m, w, w.history.newest}, nil
}

// End releases the origin.
func (o *Origin) End() {
	o.Release()
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	o.era.open--
	o.writer.history.trim()
}

// Changed reports whether wrote holds for any memtable written since the origin.
// It may be called only from the check that is passed to Commit.
func (o *Origin) Changed(wrote func(mem *memtable.Table) bool) (bool, error) {
	if o.era.forgotten {
		return false, fmt.Errorf("%w: more than %d MiB were written while the transaction was open", kv.ErrExpired, max(o.writer.history.limit, 0)>>20)
	}
	for e := o.era; e != nil; e = e.next {
		if e.mem != nil && e.mem.Last() > o.Seq && wrote(e.mem) {
			return true, nil
		}
	}
	return false, nil
}
