package wal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/format/batch"
	"github.com/slatekv/slatekv/internal/format/frame"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// fullSlot is the size at which a slot goes out without waiting for its interval.
const fullSlot = 4 << 20

// burst is how many PUTs may run ahead of the cap before a slot waits for them.
const burst = 3

var errReplaced = fmt.Errorf("%w: another writer has taken over", kv.ErrFenced)

// Config is what a [Log] needs.
type Config struct {
	Folder
	Epoch    layout.Epoch
	KeyID    crypt.KeyID
	Interval time.Duration // the longest that a batch waits when nobody waits for it
	Gap      time.Duration // the least time between two PUTs
	Window   int           // the most slots that may be uploading
	// GrowTo, unless zero, makes slots grow until they hold this many bytes, or as many as a
	// full slot. The store must be able to append, and Window must be 1.
	GrowTo int64

	// Persist runs an upload until it succeeds or fails for good.
	Persist func(ctx context.Context, what string, try func() error) error
	// Durable is told of each slot or record, in order, once it and all before it are
	// stored. It must not block or keep data. Cost sums what Append returned.
	Durable func(h *Header, data []byte, cost int64)
}

// A pending slot or record is being filled, waiting its turn, or uploading.
type pending struct {
	Header
	data   []byte
	cost   int64
	opened time.Time
	landed bool
	needs  []Values

	continues bool  // it is a record, and not the first of its slot
	offset    int64 // where it then belongs
	waiters   int
	finished  bool  // data is in its stored form
	failure   error // that [Log.Send] met, and no retry mends
}

// A Log writes one stream. Slots upload several at once and land in any order,
// but become durable only in an unbroken run, so a crash leaves a prefix.
type Log struct {
	Config
	mark    mark
	pump    Pump
	senders sync.WaitGroup // the callers of Send that are storing a record

	mu       sync.Mutex
	slots    []*pending // every slot that is not durable, in order
	sent     int        // how many of them have begun to upload
	open     *pending   // the last of them, while it still takes batches
	next     layout.Slot
	boundary bool      // the next slot starts a memtable
	nextPut  time.Time // no PUT may start before this
	paid     time.Time // when the cap will have allowed the PUTs so far, those of values too
	lastSize int
	life     context.Context // that of Run, once it has been called
	stopped  bool

	grown  int64     // the cost of the last slot's batches
	stored int64     // how many of its bytes are durable
	crowd  int       // how many were waiting when the last record became durable
	alarm  time.Time // when the pump will wake by itself
	busy   bool      // a record has been opened since the pump last woke
}

// NewLog returns a log whose slots upload once Run is called.
func NewLog(c Config) *Log {
	random := layout.NewID()
	return &Log{Config: c, mark: mark(random[:]), pump: NewPump(), boundary: true}
}

// Values are the separated values of one batch, on their way to the store.
type Values interface {
	Size() int64
	// Wait returns once they are stored.
	Wait(ctx context.Context) error
}

// Append adds the next batch, and returns the memory that it takes until it is
// durable. If the batch has separated values, its slot goes out only after them.
func (l *Log) Append(b *batch.Committed, values ...Values) (cost int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return 0
	}
	p := l.open
	if p == nil {
		p = l.openSlot(b.Seq)
	}
	before := len(p.data)
	p.data = b.AppendTo(offheap.Grow(p.data, len(b.Ops)+batch.MaxOverhead+trailerRoom))
	cost = int64(len(p.data) - before)
	for _, each := range values {
		p.needs, cost = append(p.needs, each), cost+each.Size()
	}
	if p.cost < fullSlot && p.cost+cost >= fullSlot {
		l.pump.Poke()
	}
	p.Batches++
	p.cost += cost
	l.grown += cost
	return cost
}

func (l *Log) openSlot(first kv.Seq) *pending {
	magic, continues := frame.Slot, !l.boundary && l.grown < min(l.GrowTo, fullSlot)
	if l.GrowTo > 0 {
		magic = frame.Record
	}
	if !continues {
		l.next, l.grown = l.next+1, 0
	}
	l.open = &pending{
		Header: Header{Database: l.Database, Epoch: l.Epoch, Slot: l.next - 1, First: first, Boundary: l.boundary},
		data:   begin(offheap.Alloc(min(l.lastSize+l.lastSize/4, 2*fullSlot) + 2*crypt.MaxKeyID)[:0], magic, l.KeyID),
		opened: time.Now(), continues: continues,
	}
	l.slots, l.boundary, l.busy = append(l.slots, l.open), false, continues
	if !continues || l.alarm.Sub(l.open.opened) > l.Interval {
		l.pump.Poke()
	}
	return l.open
}

// Cut ends the open slot, so that the next batch starts both a slot and a
// memtable. It returns that slot's position.
func (l *Log) Cut() layout.Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open, l.boundary = nil, true
	l.pump.Poke()
	return layout.Position{Epoch: l.Epoch, Slot: l.next}
}

// Slots returns the number of slots that have been opened.
func (l *Log) Slots() layout.Slot {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.next
}

// Lag returns how long the oldest batch that is not durable has waited.
func (l *Log) Lag() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.slots) == 0 {
		return 0
	}
	return time.Since(l.slots[0].opened)
}

// Hurry says that somebody is waiting for the batch numbered seq.
func (l *Log) Hurry(seq kv.Seq) { l.want(seq, false) }

// want returns the batch's record if the caller, being willing, is to store that.
func (l *Log) want(seq kv.Seq, willing bool) *pending {
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.open
	if p == nil || seq < p.First {
		return nil
	}
	p.waiters++
	if willing && p.continues && l.life != nil && l.sent == 0 && p == l.slots[0] {
		p.Durable = p.Slot
		l.sent++
		l.senders.Add(1)
		return p
	}
	if p.waiters == 1 && l.sent < l.Window {
		l.pump.Poke()
	}
	return nil
}

// Run uploads slots until ctx ends or one fails for good. It returns
// kv.ErrFenced on meeting a seal, and starts no slot after that.
func (l *Log) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer l.discard()
	defer cancel()
	l.mu.Lock()
	l.life = ctx
	l.mu.Unlock()
	return l.pump.Run(ctx, l.take)
}

// take returns the next slot if it is due, or else how long to wait.
func (l *Log) take() (Upload, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	wait := l.untilDue(now)
	l.alarm, l.busy = now.Add(wait), false
	if wait > 0 {
		return nil, wait
	}
	p := l.slots[l.sent]
	if l.GrowTo == 0 {
		l.shut(p)
	}
	p.Durable = l.slots[0].Slot
	l.sent++
	l.nextPut = now.Add(l.Gap)
	l.charge(now)
	return func(ctx context.Context) error { return l.upload(ctx, p) }, 0
}

func (l *Log) untilDue(now time.Time) time.Duration {
	if l.sent == len(l.slots) || l.sent >= l.Window {
		if l.busy && l.Interval > 0 {
			return l.Interval // so that the next records need not wake the pump
		}
		return time.Hour
	}
	p := l.slots[l.sent]
	wait := max(l.nextPut.Sub(now), l.paid.Sub(now.Add(burst*l.Gap)))
	if p == l.open && p.waiters == 0 && p.cost < fullSlot {
		wait = max(wait, l.Interval-now.Sub(p.opened))
	}
	return wait
}

// shut keeps further batches out of p. The caller holds mu.
func (l *Log) shut(p *pending) {
	if p == l.open {
		l.open, l.lastSize = nil, len(p.data)
	}
}

// hedge charges a second request for one slot against the cap on PUTs.
func (l *Log) hedge() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.nextPut = l.nextPut.Add(l.Gap)
	return true
}

// Charge counts a PUT of values against the cap. That delays a slot only once PUTs are a
// few ahead of the cap, so an upload costs small writes nothing while the cap has room.
func (l *Log) Charge() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.charge(time.Now())
}

func (l *Log) charge(now time.Time) { l.paid = now.Add(max(l.paid.Sub(now), 0) + l.Gap) }

func (l *Log) upload(ctx context.Context, p *pending) error {
	if p.failure != nil {
		return p.failure
	}
	if err := l.close(p); err != nil {
		return err
	}
	if err := p.awaitValues(ctx); err != nil {
		return err
	}
	if err := l.Persist(ctx, "write the WAL", func() error { return l.put(ctx, p) }); err != nil {
		return err
	}
	l.land(p)
	return nil
}

// close gives p its stored form.
func (l *Log) close(p *pending) error {
	if p.finished {
		return nil
	}
	if l.GrowTo > 0 {
		l.gather(p)
	}
	data, err := finish(p.data, &p.Header, p.offset, l.mark, l.Keyring, l.KeyID)
	if err == nil {
		p.data, p.finished = data, true
	}
	return err
}

func (p *pending) awaitValues(ctx context.Context) error {
	for _, values := range p.needs {
		if err := values.Wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// land notes that p is stored.
func (l *Log) land(p *pending) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stored, l.crowd = p.offset+int64(len(p.data)), p.waiters
	for p.landed = true; len(l.slots) > 0 && l.slots[0].landed; l.sent-- {
		done := l.slots[0]
		l.slots[0], l.slots = nil, l.slots[1:]
		l.Durable(&done.Header, done.data, done.cost)
		offheap.Free(done.data)
	}
	if len(l.slots) > 0 {
		l.crowd += l.slots[0].waiters
		l.pump.Poke()
	}
}

func (l *Log) put(ctx context.Context, p *pending) error {
	if p.continues {
		return l.extend(ctx, p)
	}
	// Full slots mean that bandwidth is what is short, and a second copy takes more.
	hedge := func() bool { return l.GrowTo == 0 && len(p.data) < fullSlot && l.hedge() }
	_, err := l.Store.PutHedged(ctx, l.Database.Slot(p.Position()), p.data, objstore.Condition{Absent: true}, hedge)
	if errors.Is(err, objstore.ErrCondition) {
		err = l.checkOwn(ctx, p)
	}
	if err == nil && l.GrowTo > 0 {
		err = l.checkUnsealed(ctx, p)
	}
	return err
}

// checkOwn makes sure that it is an earlier attempt that has taken the slot of p.
func (l *Log) checkOwn(ctx context.Context, p *pending) error {
	switch slot, err := l.Get(ctx, p.Position()); {
	case err != nil:
		return err
	case slot == nil || slot.Seal: // only a successor lets GC take the slot
		return errReplaced
	case !bytes.Equal(slot.stored, p.data):
		return kv.Corrupt(slot.name, errors.New("it holds another writer's batches, so an older MANIFEST has been put back"))
	}
	return nil
}

func (l *Log) discard() {
	l.mu.Lock()
	l.open, l.stopped = nil, true // so nobody else becomes a sender
	l.mu.Unlock()
	l.senders.Wait()

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.slots {
		offheap.Free(p.data)
	}
	l.slots, l.sent = nil, 0
}
