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
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/objstore"
)

// fullSlot is the size at which a slot goes out without waiting for its interval.
const fullSlot = 4 << 20

// burst is how many PUTs may run ahead of the cap before a slot waits for them.
const burst = 3

// Config is what a [Log] needs.
type Config struct {
	Folder
	Epoch    layout.Epoch
	KeyID    crypt.KeyID
	Interval time.Duration // the longest that a batch waits when nobody waits for it
	Gap      time.Duration // the least time between two PUTs
	Window   int           // the most slots that may be uploading

	// Persist runs an upload until it succeeds or fails for good.
	Persist func(ctx context.Context, what string, try func() error) error
	// Durable is told of each slot, in order, once it and all before it are
	// stored. It must not block or keep data. Cost sums what Append returned.
	Durable func(h *Header, data []byte, cost int64)
}

// A pending slot is being filled, waiting its turn, or uploading.
type pending struct {
	Header
	data   []byte
	cost   int64
	opened time.Time
	landed bool
	needs  []Values
}

// A Log writes one stream. Slots upload several at once and land in any order,
// but become durable only in an unbroken run, so a crash leaves a prefix.
type Log struct {
	Config
	pump Pump

	mu       sync.Mutex
	slots    []*pending // every slot that is not durable, in order
	sent     int        // how many of them have begun to upload
	open     *pending   // the last of them, while it still takes batches
	next     layout.Slot
	boundary bool      // the next slot starts a memtable
	wanted   kv.Seq    // somebody is waiting for this batch
	nextPut  time.Time // no PUT may start before this
	paid     time.Time // when the cap will have allowed the PUTs so far, those of values too
	lastSize int
	stopped  bool
}

// NewLog returns a log whose slots upload once Run is called.
func NewLog(c Config) *Log { return &Log{Config: c, pump: NewPump(), boundary: true} }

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
	return cost
}

func (l *Log) openSlot(first kv.Seq) *pending {
	l.open = &pending{
		Header: Header{Database: l.Database, Epoch: l.Epoch, Slot: l.next, First: first, Boundary: l.boundary},
		data:   begin(offheap.Alloc(min(l.lastSize+l.lastSize/4, 2*fullSlot) + 2*crypt.MaxKeyID)[:0], l.KeyID),
		opened: time.Now(),
	}
	l.slots, l.next, l.boundary = append(l.slots, l.open), l.next+1, false
	l.pump.Poke()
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
func (l *Log) Hurry(seq kv.Seq) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open != nil && l.wanted < l.open.First && seq >= l.open.First {
		l.wanted = seq
		l.pump.Poke()
	}
}

// Run uploads slots until ctx ends or one fails for good. It returns
// kv.ErrFenced on meeting a seal, and starts no slot after that.
func (l *Log) Run(ctx context.Context) error {
	defer l.discard()
	return l.pump.Run(ctx, l.take)
}

// take returns the next slot if it is due, or else how long to wait.
func (l *Log) take() (Upload, time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sent == len(l.slots) || l.sent >= l.Window {
		return nil, time.Hour
	}
	p, now := l.slots[l.sent], time.Now()
	wait := max(l.nextPut.Sub(now), l.paid.Sub(now.Add(burst*l.Gap)))
	if p == l.open && l.wanted < p.First && p.cost < fullSlot {
		wait = max(wait, l.Interval-now.Sub(p.opened))
	}
	if wait > 0 {
		return nil, wait
	}
	if p == l.open {
		l.open, l.lastSize = nil, len(p.data)
	}
	p.Durable = l.slots[0].Slot
	l.sent++
	l.nextPut = now.Add(l.Gap)
	l.charge(now)
	return func(ctx context.Context) error { return l.upload(ctx, p) }, 0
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
	data, err := finish(p.data, &p.Header, l.Keyring, l.KeyID)
	if err != nil {
		return err
	}
	p.data = data
	for _, values := range p.needs {
		if err := values.Wait(ctx); err != nil {
			return err
		}
	}
	if err := l.Persist(ctx, "write the WAL", func() error { return l.put(ctx, p) }); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for p.landed = true; len(l.slots) > 0 && l.slots[0].landed; l.sent-- {
		done := l.slots[0]
		l.slots[0], l.slots = nil, l.slots[1:]
		l.Durable(&done.Header, done.data, done.cost)
		offheap.Free(done.data)
	}
	l.pump.Poke()
	return nil
}

func (l *Log) put(ctx context.Context, p *pending) error {
	// Full slots mean that bandwidth is what is short, and a second copy takes more.
	hedge := func() bool { return len(p.data) < fullSlot && l.hedge() }
	_, err := l.Store.PutHedged(ctx, l.Database.Slot(p.Position()), p.data, objstore.Condition{Absent: true}, hedge)
	if !errors.Is(err, objstore.ErrCondition) {
		return err
	}
	switch slot, err := l.Get(ctx, p.Position()); {
	case err != nil:
		return err
	case slot == nil || slot.Seal: // only a successor lets GC take the slot
		return fmt.Errorf("%w: another writer has taken over", kv.ErrFenced)
	case !bytes.Equal(slot.stored, p.data):
		return kv.Corrupt(slot.name, errors.New("it holds another writer's batches, so an older MANIFEST has been put back"))
	}
	return nil // an earlier attempt had landed
}

func (l *Log) discard() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.slots {
		offheap.Free(p.data)
	}
	l.slots, l.sent, l.open, l.stopped = nil, 0, nil, true
}
