// Package build turns sorted entries into stored tables. Flush, compaction,
// ingest and cloning all write their tables through it.
package build

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/base/crypt"
	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/base/offheap"
	"github.com/slatekv/slatekv/internal/base/quota"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/table"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/sst"
)

// A Namer issues the table names of one role, and knows its mark.
type Namer struct {
	mu     sync.Mutex
	next   layout.TableID
	active map[*Builder]layout.TableNumber // the lowest number that each may use
	held   map[layout.TableNumber]bool     // the value objects of batches that are not flushed
}

// NewNamer returns the namer for an epoch of a database.
func NewNamer(database layout.ID, epoch layout.Epoch) *Namer {
	return &Namer{next: layout.TableID{Owner: database, Epoch: epoch}, active: map[*Builder]layout.TableNumber{}, held: map[layout.TableNumber]bool{}}
}

// Mark returns a number below which every table is published or given up.
func (n *Namer) Mark() layout.TableNumber {
	n.mu.Lock()
	defer n.mu.Unlock()
	mark := n.next.Number
	for _, lowest := range n.active {
		mark = min(mark, lowest)
	}
	for number := range n.held {
		mark = min(mark, number)
	}
	return mark
}

// Issued returns the mark that will hold once every builder is released.
func (n *Namer) Issued() layout.TableNumber {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.next.Number
}

func (n *Namer) name(values bool) layout.TableID {
	n.mu.Lock()
	defer n.mu.Unlock()
	id := n.next
	id.Values = values
	n.next.Number++
	return id
}

// hold names a value object, and keeps the mark from passing it until drop is called.
func (n *Namer) hold() layout.TableID {
	n.mu.Lock()
	defer n.mu.Unlock()
	id := n.next
	id.Values, n.held[id.Number] = true, true
	n.next.Number++
	return id
}

func (n *Namer) drop(id layout.TableID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.held, id.Number)
}

// An Output is where a database's new tables go.
type Output struct {
	Store   objstore.Store
	Tables  *table.Cache // is given each table's bytes, so that they need not be fetched
	Keyring *crypt.Keyring
	Room    *quota.Counter // for the tables that are uploading
}

// Options say how to build.
type Options struct {
	Output   Output
	Namer    *Namer
	Hooks    hook.Set
	Settings manifest.Settings
	Expect   int64 // about how many bytes are coming, if that is known
	Uploads  int   // how many tables may be uploading while the next is filled, if memory allows
	Interim  bool  // the tables will probably be rewritten, so packing them tightly is wasted
	// Beneath, if not nil, reports whether a memtable's tombstone may have anything to hide.
	// Several goroutines may call it at once.
	Beneath func(key []byte) bool
	// Persist, if not nil, repeats an upload until the store is back.
	Persist func(ctx context.Context, what string, try func() error) error
}

// A Builder makes one sorted run of tables, from one goroutine.
type Builder struct {
	Options
	ctx     context.Context
	cancel  context.CancelFunc
	uploads *errgroup.Group

	writer  *sst.Writer
	deleted kv.RangeSet      // the range deletes that no table has taken yet
	largest manifest.Largest // in the current table
	values  separated        // of the current table
	census  census
	deletes []kv.RangeSet // of each finished table
	written int64
	tables  []manifest.TableMeta
	open    []*table.Handle
}

// New returns a builder, which the caller must release.
func New(ctx context.Context, o Options) *Builder {
	b := &Builder{Options: o, values: separated{threshold: Threshold(o.Settings)}, census: census{keyBytes: sampledKeyBytes}}
	ctx, b.cancel = context.WithCancel(ctx)
	b.uploads, b.ctx = errgroup.WithContext(ctx)
	b.uploads.SetLimit(o.Uploads)
	o.Namer.mu.Lock()
	defer o.Namer.mu.Unlock()
	o.Namer.active[b] = o.Namer.next.Number
	return b
}

// DeleteRanges sets the range deletes that go with the entries up to the next Cut.
func (b *Builder) DeleteRanges(deleted kv.RangeSet) { b.deleted = deleted }

// Add appends an entry, whose key must follow the last. A large value goes to a value
// object. An entry that is separated already must refer to an object given to Inherit.
func (b *Builder) Add(e *kv.Entry) error {
	if b.writer != nil && b.writer.Size()+b.values.weight() >= b.Settings.TableSize {
		if err := b.finishTable(e.Key); err != nil {
			return err
		}
	}
	if b.writer == nil {
		if err := b.startTable(); err != nil {
			return err
		}
	}
	b.census.add(e)
	if e.Separated || e.Kind == kv.Value && len(e.Value) >= b.values.threshold {
		return b.addSeparated(e)
	}
	if e.Kind == kv.Value {
		b.largest.Value = max(b.largest.Value, len(e.Value))
	} else {
		b.largest.Operands = max(b.largest.Operands, len(e.Value))
	}
	return b.writer.Add(e)
}

// Cut ends the current table, so that none spans the keys before the next entry.
func (b *Builder) Cut() error {
	if b.writer == nil && len(b.deleted) > 0 {
		if err := b.startTable(); err != nil {
			return err
		}
	}
	if b.writer == nil {
		return nil
	}
	return b.finishTable(nil)
}

func (b *Builder) startTable() (err error) {
	if b.ctx.Err() != nil {
		return context.Cause(b.ctx)
	}
	b.writer, err = sst.NewWriter(b.writerOptions())
	return err
}

func (b *Builder) writerOptions() sst.WriterOptions {
	size := int(min(int64(b.Settings.TableSize), cmp.Or(b.Expect, offheap.Min)))
	return sst.WriterOptions{
		BlockSize: b.Settings.BlockSize, Compress: !b.Settings.Uncompressed, Quick: b.Interim, Prefixes: b.Hooks.Prefixes,
		Keyring: b.Output.Keyring, KeyID: b.Settings.KeyID, SizeHint: size + size/16,
	}
}

// finishTable uploads the current table, with the range deletes before end.
func (b *Builder) finishTable(end []byte) error {
	deleted := b.deleted.Within(kv.Range{End: end})
	for i := range deleted {
		deleted[i] = deleted[i].Clone()
		b.writer.DeleteRange(deleted[i])
	}
	if len(end) == 0 {
		b.deleted = nil
	} else if len(b.deleted) > 0 {
		b.deleted = b.deleted.Within(kv.Range{Start: end}.Clone())
	}
	data, info, err := b.writer.Finish()
	b.writer = nil
	if err != nil {
		return err
	}
	b.Expect = max(b.Expect, info.Size)
	uses := b.takeUses()
	t := manifest.TableMeta{ID: b.Namer.name(false), Info: info, Largest: b.largest, Values: uses}
	t.Decay = b.census.take(t.Size + t.Referenced())
	b.deletes = append(b.deletes, deleted)
	b.tables, b.largest = append(b.tables, t), manifest.Largest{}
	b.upload(&t, data)
	return nil
}

// upload starts to store a table or a value object, and takes over its bytes.
func (b *Builder) upload(t *manifest.TableMeta, data []byte) {
	open := b.Output.Tables.Open(t)
	b.open, b.written = append(b.open, open), b.written+t.Size
	room, size := b.Output.Room, len(data)
	reserved, uploaded := room.Take(size), make(chan struct{})
	b.uploads.Go(func() error {
		defer close(uploaded)
		if reserved {
			defer room.Return(size)
		}
		defer offheap.Free(data)
		put := func() error {
			_, err := b.Output.Store.Put(b.ctx, t.ID.Name(), data, objstore.Condition{})
			return err
		}
		var err error
		if b.Persist != nil {
			err = b.Persist(b.ctx, "write a table", put)
		} else {
			err = put()
		}
		if err == nil {
			open.Seed(data)
		}
		return err
	})
	if !reserved {
		<-uploaded // there is no memory to fill another table meanwhile
	}
}

// Finish returns the tables, in order, once all are in the store.
func (b *Builder) Finish() ([]manifest.TableMeta, error) {
	if err := b.Cut(); err != nil {
		return nil, err
	}
	return b.tables, b.uploads.Wait()
}

// Tables returns what Finish did.
func (b *Builder) Tables() []manifest.TableMeta { return b.tables }

// Release says that the tables are published or never will be.
func (b *Builder) Release() {
	b.cancel()
	_ = b.uploads.Wait() // Finish has reported the error, or it no longer matters
	if b.writer != nil {
		b.writer.Abort()
	}
	if b.values.writer != nil {
		b.values.writer.Abort()
	}
	b.Output.Tables.Release(b.open...)
	b.Namer.mu.Lock()
	defer b.Namer.mu.Unlock()
	delete(b.Namer.active, b)
}

// Written returns the bytes in the tables and value objects that the builder has made.
func (b *Builder) Written() int64 { return b.written }
