package write

import (
	"context"
	"sync/atomic"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/read"
	"github.com/slatekv/slatekv/internal/read/memtable"
)

// minHistory is the least that is kept for open transactions.
const minHistory = 64 << 20

// A historyEntry is the life of one memtable.
type historyEntry struct {
	mem       *memtable.Memtable // nil until its first batch
	next      *historyEntry
	open      atomic.Int32 // the transactions that began in it
	forgotten bool
}

// A history keeps the memtables that open transactions must be checked against.
// They are the record of who wrote what, so a writer with no transaction open
// keeps nothing extra: only those that are not yet in tables, for proposals.
//
// It is guarded by Writer.mu, except that a transaction joins and leaves an entry without.
type history struct {
	oldest       *historyEntry
	newest       atomic.Pointer[historyEntry]
	bytes, limit int64  // in every entry but the newest
	published    kv.Seq // the last batch in tables
	floor        kv.Seq // the last batch that has been forgotten
}

func (h *history) init(limit int64) {
	h.oldest, h.limit = &historyEntry{}, limit
	h.newest.Store(h.oldest)
}

func (h *history) hold(mem *memtable.Memtable) {
	mem.Ref()
	h.newest.Load().mem = mem
}

// turn ends the newest entry, which holds a memtable.
func (h *history) turn() {
	ended := h.newest.Load()
	h.bytes += ended.mem.Size()
	ended.next = &historyEntry{}
	h.newest.Store(ended.next)
	h.trim()
}

func (h *history) trim() {
	for e := h.oldest; e != h.newest.Load() && (e.open.Load() == 0 && e.mem.Last() <= h.published || h.bytes > h.limit); e = h.oldest {
		h.bytes, h.floor = h.bytes-e.mem.Size(), e.mem.Last()
		e.mem.Unref()
		h.oldest, e.mem, e.next, e.forgotten = e.next, nil, nil, true
	}
}

func (h *history) close() {
	h.limit = -1
	if h.newest.Load().mem != nil {
		h.turn()
	}
	h.trim()
}

// An origin is the point from which a transaction reads.
type origin struct {
	read.Snapshot
	writer  *Writer // nil for a transaction that runs apart
	entry   *historyEntry
	checked kv.Seq // later writes conflict; before Seq only for a proposal
	tooOld  error  // the outcome of a proposal that cannot be checked
}

// Snapshot returns a hold on the latest commit, durable or not.
func (w *Writer) Snapshot(ctx context.Context) (read.Snapshot, error) {
	if err := w.lock(ctx); err != nil {
		return read.Snapshot{}, err
	}
	defer w.mu.Unlock()
	return w.Tree.SnapshotAt(w.last)
}

// begin returns the latest commit, durable or not. The caller must End it.
//
// The entry is chosen before the snapshot is taken, so it and its successors hold every
// later write. An ingest has its entry before the tree shows it, and is waited for.
func (w *Writer) begin(ctx context.Context) (origin, error) {
	entry := w.history.newest.Load()
	if w.barred.Load() {
		if err := w.lock(ctx); err != nil {
			return origin{}, err
		}
		entry = w.history.newest.Load()
		w.mu.Unlock()
	}
	snap, err := w.Tree.SnapshotAt(max(kv.Seq(w.logged.Load()), w.Tree.Durable.Load()))
	if err != nil {
		return origin{}, err
	}
	entry.open.Add(1)
	o := origin{Snapshot: snap, writer: w, entry: entry, checked: snap.Seq}
	if err := w.Err(); err != nil { // a node's tree may have gone on without the writer
		o.end()
		return origin{}, err
	}
	return o, nil
}

// backdate makes every write after seq count against the transaction.
func (o *origin) backdate(seq kv.Seq, final bool) error {
	w := o.writer
	if seq > o.Seq || seq < w.first && seq > w.replayed {
		return ErrTooOld // it read a batch that was lost
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	o.tooOld = ErrTooOld
	if final {
		o.tooOld = errConflict
	}
	o.entry.open.Add(-1)
	o.checked, o.entry = seq, w.history.oldest
	if seq < w.history.floor {
		o.entry = &historyEntry{forgotten: true}
	}
	o.entry.open.Add(1)
	return nil
}

// end releases the origin.
func (o *origin) end() {
	o.Release()
	if o.writer == nil || o.entry.open.Add(-1) > 0 || o.entry == o.writer.history.newest.Load() {
		return
	}
	o.writer.mu.Lock()
	defer o.writer.mu.Unlock()
	o.writer.history.trim()
}

// since yields the memtables that were written after the origin, or none if the history has
// forgotten some of them. The caller holds Writer.mu.
func (o *origin) since(yield func(*memtable.Memtable) bool) {
	for e := o.entry; e != nil; e = e.next {
		if e.mem != nil && e.mem.Last() > o.checked && !yield(e.mem) {
			return
		}
	}
}
