package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

var errNoHistory = fmt.Errorf("%w: the database keeps no history; that starts when a writer opens it with a positive Retention", kv.ErrExpired)

// A Moment names a point in a database's history. The zero Moment names none.
type Moment struct {
	By   Measure
	Seq  kv.Seq
	Time kv.Time
}

// A Measure says which field of a [Moment] counts.
type Measure uint8

// The measures.
const (
	BySeq  Measure = iota + 1 // just after the batch with this number
	ByTime                    // after the last batch that committed by this time
)

func (m Moment) String() string {
	if m.By == BySeq {
		return fmt.Sprint("write ", m.Seq)
	}
	return timeText(m.Time)
}

func timeText(t kv.Time) string {
	return time.UnixMilli(int64(t)).UTC().Format("2006-01-02T15:04:05.000Z")
}

// follows reports whether m can be reached from b. The time of a logged batch is only in the
// WAL, so the moment of a base's last batch is reached from the base before.
func (m Moment) follows(b *manifest.Base) bool {
	if m.By == BySeq {
		return b.Seq < m.Seq || b.Seq == m.Seq && b.Bypass != 0
	}
	return b.Time <= m.Time
}

func (m Moment) precedes(e *Event) bool {
	return m.By == BySeq && e.Seq > m.Seq || m.By == ByTime && e.Time > m.Time
}

// A Window is the moments that history has.
type Window struct {
	First, Last kv.Seq
	From, To    kv.Time
}

func (w Window) String() string {
	return fmt.Sprintf("history reaches from write %d, at %s, to write %d, at %s", w.First, timeText(w.From), w.Last, timeText(w.To))
}

// FindWindow returns the window of a state that has just been read. It needs no key.
func FindWindow(ctx context.Context, conn *store.Conn, state *manifest.State) (Window, error) {
	start := state.HistoryStart()
	if start == nil {
		return Window{}, errNoHistory
	}
	w := Window{First: start.Seq, From: start.Time, To: max(conn.Clock.Now(), state.Time)}
	if stream := state.OpenStream(); stream != nil {
		if err := conn.Attach(ctx, state); err != nil {
			return w, err
		}
		end, err := conn.WAL().Survey(ctx, state.StreamStart(stream.Epoch))
		if err != nil && !errors.Is(err, objstore.ErrNotExist) { // else GC has taken slots that were flushed since
			return w, err
		}
		state = state.Clone()
		state.EndStream(manifest.Ending{Last: end.Last, Sealed: true})
	}
	w.Last = state.Last()
	return w, nil
}

// A Past is the database at one moment.
type Past struct {
	// State has the rows of the moment in its runs and in its ended streams, up to its ceiling,
	// which is the moment's last batch. Its time is the moment's.
	*manifest.State
	// Versions are those of its bases, the full one first. They keep its tables.
	Versions []layout.Version
}

// Confirm fails if the moment has left history. Otherwise GC has deleted nothing of it so far.
func (p *Past) Confirm(ctx context.Context, conn *store.Conn) error {
	return remembered(ctx, conn, p.Versions[0])
}

func remembered(ctx context.Context, conn *store.Conn, full layout.Version) error {
	fresh, err := conn.Load(ctx)
	if err == nil && !fresh.Remembers(full) {
		return manifest.ErrForgotten
	}
	return err
}

// Explain tells damage from the loss of an object that GC was entitled to delete.
func (p *Past) Explain(ctx context.Context, conn *store.Conn, err error) error {
	if errors.Is(err, objstore.ErrNotExist) {
		return explainLoss(ctx, conn, p.Versions[0], err)
	}
	return err
}

func explainLoss(ctx context.Context, conn *store.Conn, full layout.Version, loss error) error {
	err := remembered(ctx, conn, full)
	if err == nil && conn.Manifest.Latest().Overdue(conn.Manifest.StoreTime()) {
		return manifest.ErrForgotten
	}
	return cmp.Or(err, loss)
}

// Rewind finds a moment in the history of a state that has just been read. Nothing keeps the
// result from GC: the caller arranges that, and then checks that it was not too late.
func Rewind(ctx context.Context, conn *store.Conn, state *manifest.State, m Moment) (*Past, error) {
	h := &history{conn: conn, state: state}
	past, err := h.rewind(ctx, m)
	return past, h.explain(ctx, err)
}

// A history reads the past of one state, starting at one of its bases.
type history struct {
	conn    *store.Conn
	state   *manifest.State
	chapter *manifest.Chapter
	index   int // of that base in the chapter
}

func (h *history) base() *manifest.Base { return &h.chapter.Bases[h.index] }

func (h *history) rewind(ctx context.Context, m Moment) (*Past, error) {
	if err := h.seek(ctx, m); err != nil {
		return nil, err
	}
	at, err := h.reach(ctx, m)
	if err != nil {
		return nil, err
	}
	// A base that was made after the batch may lack rows that had not expired by then.
	for start := h.state.HistoryStart(); at.Time < h.base().Time && h.base().Bypass == 0 && h.base().Version > start.Version; h.index-- {
		if h.index == 0 {
			h.chapter, err = h.conn.Manifest.ReadChapter(ctx, h.state, h.chapter.Number-1)
			if err != nil {
				return nil, err
			}
			h.index = len(h.chapter.Bases)
		}
	}
	bases := h.chapter.Bases[:h.index+1]
	stored, err := h.conn.Manifest.ReadBases(ctx, h.state.ID, bases)
	if err != nil {
		return nil, err
	} else if stored.Locked() {
		return nil, store.Locked(stored)
	}
	past := &Past{State: h.state.Rewind(h.base(), stored.Runs, at.Seq, max(at.Time, h.base().Time), at.end)}
	for _, b := range bases {
		past.Versions = append(past.Versions, b.Version)
	}
	return past, nil
}

// seek moves to the last base from which m can be reached.
func (h *history) seek(ctx context.Context, m Moment) error {
	start := h.state.HistoryStart()
	switch {
	case m.By != BySeq && m.By != ByTime:
		return fmt.Errorf("%w: no moment is given", kv.ErrInvalid)
	case start == nil:
		return errNoHistory
	case m.By == BySeq && m.Seq < start.Seq || m.By == ByTime && m.Time < start.Time:
		return h.outside(ctx, kv.ErrExpired, m, "is too long ago")
	case m.By == BySeq && m.Seq > h.state.Ceiling || m.By == ByTime && m.Time > max(h.conn.Clock.Now(), h.state.Time):
		return h.outside(ctx, kv.ErrInvalid, m, "is in the future")
	}
	serves := func(b *manifest.Base) bool { return b.Version <= start.Version || m.follows(b) }
	for _, c := range h.state.Chapters() {
		if serves(&c.Bases[0]) {
			h.chapter = c
		}
	}
	for low, high := h.state.History.First, h.state.History.End; h.chapter == nil; {
		if low == high {
			return kv.Corrupt(layout.Manifest, errors.New("its chapters of history are out of order"))
		}
		switch c, err := h.conn.Manifest.ReadChapter(ctx, h.state, low+(high-low)/2); {
		case err != nil:
			return err
		case !serves(&c.Bases[0]):
			high = c.Number
		case serves(&c.Next):
			low = c.Number + 1
		default:
			h.chapter = c
		}
	}
	for h.index+1 < len(h.chapter.Bases) && serves(&h.chapter.Bases[h.index+1]) {
		h.index++
	}
	return h.conn.Attach(ctx, h.state)
}

// reach returns the last event of m, which may be the base itself, with the time of m.
func (h *history) reach(ctx context.Context, m Moment) (Event, error) {
	b := h.base()
	at := Event{Committed: batch.Committed{Stamp: batch.Stamp{Seq: b.Seq, Time: b.Time}}, end: b.Replay}
	if m.By == BySeq && m.Seq == b.Seq {
		return at, nil
	}
	more := false
	for e, err := range h.events(ctx) {
		if err != nil {
			return at, err
		} else if m.By == BySeq && e.Bypass != 0 && e.First <= m.Seq {
			return at, fmt.Errorf("%w: writes %d to %d bypassed the WAL together, so history has no moment between them; choose write %d or %d",
				kv.ErrInvalid, e.First, e.Seq, at.Seq, e.Seq)
		}
		more = e.Bypass != 0 || m.precedes(e)
		if more {
			break
		}
		at = *e
		if m.By == BySeq && e.Seq == m.Seq {
			return at, nil
		}
	}
	if m.By == ByTime {
		at.Time = m.Time
	} else if skip := h.state.Skip(m.Seq); !more && (skip == nil || !skip.Lost) && m.Seq > h.state.Flushed {
		return at, h.outside(ctx, kv.ErrInvalid, m, "is in the future")
	}
	return at, nil // a number that no write has names the moment after the write before it
}

func (h *history) outside(ctx context.Context, kind error, m Moment, problem string) error {
	window, err := FindWindow(ctx, h.conn, h.state)
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: %v %s; %v", kind, m, problem, window)
}

// explain is like [Past.Explain].
func (h *history) explain(ctx context.Context, err error) error {
	if !errors.Is(err, objstore.ErrNotExist) {
		return err
	} else if h.chapter == nil {
		return explainLoss(ctx, h.conn, h.state.OldestBase().Version, err)
	}
	return explainLoss(ctx, h.conn, h.chapter.Bases[0].Version, err)
}

// An Event is a batch, or else all the batches from First to Seq, which bypassed the WAL.
type Event struct {
	batch.Committed
	Bypass manifest.Bypass
	First  kv.Seq

	end layout.Position // after its slot
}

// Events yields all that followed a moment, up to the last write that is durable. An event
// is valid until the next.
func Events(ctx context.Context, conn *store.Conn, state *manifest.State, after Moment) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		h := &history{conn: conn, state: state}
		if err := h.seek(ctx, after); err != nil {
			yield(nil, h.explain(ctx, err))
			return
		}
		for e, err := range h.events(ctx) {
			if err != nil {
				yield(nil, h.explain(ctx, err))
			} else if after.precedes(e) && !yield(e, nil) {
				return
			}
		}
	}
}

// events yields what follows the base: the WAL, and between its slots the bases that bypassed it.
func (h *history) events(ctx context.Context) iter.Seq2[*Event, error] {
	return func(yield func(*Event, error) bool) {
		ahead, last := *h, h.base().Seq // ahead is at the last base that has been passed
		// pass yields the bypasses up to seq, and reports whether to go on.
		pass := func(seq kv.Seq) bool {
			for {
				b, err := ahead.advance(ctx, seq)
				if err != nil {
					yield(nil, err)
					return false
				} else if b == nil {
					return true
				} else if b.Bypass == 0 {
					continue
				}
				last = b.Seq
				if !yield(&Event{Committed: batch.Committed{Stamp: batch.Stamp{Seq: b.Seq, Time: b.Time}}, Bypass: b.Bypass, First: b.First}, nil) {
					return false
				}
			}
		}
		from := h.base().Replay
		for _, stream := range h.state.Streams {
			if stream.Epoch < from.Epoch {
				continue
			} else if stream.Epoch > from.Epoch {
				from = layout.Position{Epoch: stream.Epoch}
			}
			for slot, err := range h.slots(ctx, stream, from) {
				if err != nil {
					yield(nil, err)
					return
				} else if !pass(slot.First) {
					return
				}
				if follows := slot.First == max(last+1, stream.First); !follows && stream.Open && !slot.Position().Before(h.state.Replay) {
					return // it follows an ingest that is later than the state
				} else if !follows {
					yield(nil, kv.Corrupt(h.state.ID.Slot(slot.Position()), errGap))
					return
				}
				more, e := true, Event{end: layout.Position{Epoch: slot.Epoch, Slot: slot.Slot + 1}}
				last = slot.Last()
				_ = slot.Each(nil, func(b *batch.Committed) { // a loaded slot is already decoded
					e.Committed = *b
					more = more && yield(&e, nil)
				})
				if !more {
					return
				}
			}
		}
		pass(h.state.Flushed)
	}
}

// slots yields the durable slots of a stream, from p on.
func (h *history) slots(ctx context.Context, stream manifest.Stream, p layout.Position) iter.Seq2[*wal.Slot, error] {
	const ahead = 32
	known := wal.KnownEnd(h.state, &stream)
	if !stream.Open {
		return h.conn.WAL().Read(ctx, wal.Cursor{Position: p}, known, ahead)
	}
	return func(yield func(*wal.Slot, error) bool) {
		for _, end := range []wal.End{known, {Slot: wal.NoEnd}} {
			for slot, err := range h.conn.WAL().Read(ctx, wal.Cursor{Position: p}, end, ahead) {
				if errors.Is(err, wal.ErrSealed) || !yield(slot, err) {
					return
				}
			}
			p.Slot = max(p.Slot, known.Slot)
		}
		// The first missing slot is the end, unless GC has taken it.
		listed := h.state.Chapters()
		if err := remembered(ctx, h.conn, listed[len(listed)-1].Bases[0].Version); err != nil {
			yield(nil, err)
		}
	}
}

// advance moves to the next base and returns it, unless there is none up to seq.
func (h *history) advance(ctx context.Context, seq kv.Seq) (*manifest.Base, error) {
	if h.index+1 < len(h.chapter.Bases) {
		if h.chapter.Bases[h.index+1].Seq > seq {
			return nil, nil
		}
		h.index++
		return h.base(), nil
	}
	if !h.chapter.Closed() || h.chapter.Next.Seq > seq {
		return nil, nil
	}
	next, err := h.conn.Manifest.ReadChapter(ctx, h.state, h.chapter.Number+1)
	if err != nil {
		return nil, err
	}
	h.chapter, h.index = next, 0
	return h.base(), nil
}
