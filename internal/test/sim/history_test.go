package sim

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/slatekv/slatekv/db"
)

// A tick orders the events of all processes, also within one simulated instant.
type tick int64

// A history is what the actors did and saw. It is judged after they have stopped,
// when the fate of every write is known.
type history struct {
	clock atomic.Int64

	book         sync.Mutex  // guards the rest, and the fields of every handle
	acknowledged db.Seq      // the last batch that any caller was told is durable
	milestones   []milestone // in order
	calmed       tick        // when the faults stopped
	writes       []*write
	memories     []memory
	verdicts     []verdict
	sights       []*sight
	feeds        []*delivery
	accesses     []access
	relics       []*relic
	tenures      []*handle
	lost         map[db.Seq]bool // the last writer's verdict on every number
}

// A milestone is a time by which a writer knew a batch to be durable.
type milestone struct {
	at  time.Time
	seq db.Seq
}

// durableBefore returns the last batch that was acknowledged before t. The caller holds book.
func (h *history) durableBefore(t time.Time) db.Seq {
	n, _ := slices.BinarySearchFunc(h.milestones, t, func(m milestone, t time.Time) int { return m.at.Compare(t) })
	if n == 0 {
		return 0
	}
	return h.milestones[n-1].seq
}

func (h *history) tick() tick { return tick(h.clock.Add(1)) }

func (h *history) record(f func()) {
	h.book.Lock()
	defer h.book.Unlock()
	f()
}

// A handle is a DB or a Reader, and the promises that it has made so far.
type handle struct {
	*process
	durable db.Seq // every read must show this batch
	shown   db.Seq // a read that is not limited to durable data must show this one
	closing bool
	live    bool // it shows the present, so no read may be staler than the process allows

	// The rest is for a writer.
	opening, opened  tick // the call that made it the writer; opened is zero unless it did
	pending          bool // that call has not returned
	rivalled         bool // another such call may have come later
	noWait, unlogged bool
}

// A write is a batch that was given a number.
type write struct {
	seq      db.Seq
	changes  []change
	restores *restoration // in place of changes
	by       *handle
	called   tick
	unlogged bool
}

// A verdict is a caller being told that a number is durable, or that it is lost.
type verdict struct {
	seq  db.Seq
	lost bool
	by   string
}

// A level says how much a read may see that a crash could still undo.
type level int

const (
	durableOnly level = iota
	byDefault         // the writer's batches, if it takes no-wait writes
	latest            // the writer's batches, as in a transaction
)

// A sight is reads that must all show the database as of one batch.
type sight struct {
	by           *handle
	what         string
	level        level
	begun, fixed tick   // the batch was chosen between these
	floor        db.Seq // it is no earlier than this
	exact        bool   // it is the last batch up to seq
	seq          db.Seq
	reads        []read
}

// A read is cells as of one second between two.
type read struct {
	cells       []cell
	first, last int64
}

func (r read) String() string { return fmt.Sprint(r.cells) }

// A delivery is all that one feed gave.
type delivery struct {
	by       *handle
	after    db.Seq
	commits  []db.Commit
	bypasses []db.BypassError
}

// look begins a sight, which must show all that the handle has promised.
func (h *handle) look(what string, l level) *sight {
	s := &sight{by: h, what: what, level: l}
	if l == byDefault && !h.noWait {
		s.level = durableOnly
	}
	h.record(func() {
		s.begun, s.floor = h.tick(), h.durable
		if l != durableOnly {
			s.floor = max(s.floor, h.shown)
		}
		if h.live {
			s.floor = max(s.floor, h.durableBefore(time.Now().Add(-h.staleness)))
		}
	})
	return s
}

// fix says that the sight's batch has been chosen.
func (s *sight) fix() { s.fixed = s.by.tick() }

// A wrong clock is corrected to the store's. It then lags by as much as a slow reply took,
// or leads by as little as cannot be measured.
const clockLag, clockLead = 25 * time.Second, 3 * time.Second

// add records cells whose rows were checked for expiry between two times.
func (s *sight) add(cells []cell, from, to time.Time) {
	if s.by.skewed || s.by.stepped {
		from, to = from.Add(-clockLag), to.Add(clockLead)
	}
	s.reads = append(s.reads, read{cells, from.Unix(), to.Unix()})
}

func (s *sight) submit() {
	s.by.notef("%s at ticks %d-%d: %v", s.what, s.begun, s.fixed, s.reads)
	s.by.record(func() { s.by.sights = append(s.by.sights, s) })
}

// catchUp runs a call after which the handle must show every write that was
// acknowledged before it.
func (h *handle) catchUp(call func() bool) bool {
	var before db.Seq
	h.record(func() { before = h.acknowledged })
	ok := call()
	if ok {
		h.record(func() { h.durable = max(h.durable, before) })
	}
	return ok
}

// told records a verdict. A durable one also binds the handle's later reads.
func (h *handle) told(seq db.Seq, lost bool) {
	h.record(func() {
		h.verdicts = append(h.verdicts, verdict{seq, lost, h.name})
		// Others may see a write before its writer has had the store's reply.
		if n := len(h.milestones); !lost && h.opened != 0 && (n == 0 || seq > h.milestones[n-1].seq) {
			h.milestones = append(h.milestones, milestone{time.Now(), seq})
		}
		if !lost {
			h.acknowledged, h.durable = max(h.acknowledged, seq), max(h.durable, seq)
		}
	})
}
