package write

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/slatekv/slatekv/internal/base/hook"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/read/memtable"
	"github.com/slatekv/slatekv/internal/write/build"
	"github.com/slatekv/slatekv/manifest"
)

// flushUploads is how many tables of one flush may upload at once.
const flushUploads = 4

// A flush is a frozen memtable, or an ingest, on its way into the manifest.
// Flushes are built in parallel and published in order.
type flush struct {
	manifest.Flush
	mem     *memtable.Memtable // nil for an ingest
	builder *build.Builder     // nil until it is built
	staged  []*build.Staged    // those of its batches that have large values
	hurried bool               // its tables are to be of half the size
	built   bool               // guarded by Writer.mu
}

// Flush returns once every batch applied before the call is in tables.
func (w *Writer) Flush(ctx context.Context) error {
	if err := w.lock(ctx); err != nil {
		return err
	}
	w.freeze()
	last := w.last
	w.mu.Unlock()
	return w.await(ctx, &w.progress, func() bool { return w.Tree.State().Flushed >= last })
}

// full reports whether the memtable, at this size, should be flushed. The caller holds mu.
//
// One that is mostly overwrites or bookkeeping may grow further, since each row that
// it absorbs is a row that no flush or compaction has to write.
func (w *Writer) full(size int64) bool {
	large := size >= w.MemtableSize && (w.mem.Payload() >= w.MemtableSize/2 || size >= min(2*w.MemtableSize, w.Budget.Memory()/2))
	slowToReplay := w.log != nil && layout.Slot(w.durableSlots.Load()) >= w.memSlot+w.maxSlots
	early := w.mem.Payload() >= w.MemtableSize/3 && size >= w.MemtableSize/2 && w.hurried()
	return large || early || slowToReplay || w.account.Crowded(size)
}

// hurried reports whether flushes that are under way fill most of the memory. Writes are then
// bound by how long a flush takes, so memtables and tables are halved. The caller holds mu.
func (w *Writer) hurried() bool {
	const flushes, load = 2, 0.625
	return len(w.queue) >= flushes && w.account.Load() >= load
}

// freeze queues the memtable, if it holds anything. The caller holds mu.
func (w *Writer) freeze() {
	if w.mem == nil || w.ctx.Err() != nil {
		return
	}
	w.brake.filled(w.mem.Size(), time.Since(w.memBegan))
	w.enqueue(w.mem, w.cut(), w.log == nil)
	w.mem, w.lastKeys = nil, w.mem.Keys()
	w.history.turn()
}

// cut ends the current slot, and returns the position of the next.
func (w *Writer) cut() layout.Position {
	if w.log == nil {
		return layout.Position{Epoch: w.epoch}
	}
	next := w.log.Cut()
	w.memSlot = next.Slot
	return next
}

// freezeIfWanted serves those who wait with the WAL off. While one flush is under
// way, all who arrive share the next.
func (w *Writer) freezeIfWanted() {
	if w.mem != nil && w.wanted >= w.mem.First() && len(w.queue) == 0 {
		w.freeze()
	}
}

func (w *Writer) newBuilder(ctx context.Context, hooks hook.Set) *build.Builder {
	return build.New(ctx, build.Options{Output: w.Output, Namer: w.names, Hooks: hooks, Settings: w.settings, Uploads: flushUploads, Persist: w.Conn.Monitor.Persist})
}

// enqueue takes over the hold on mem and starts to build its tables.
func (w *Writer) enqueue(mem *memtable.Memtable, next layout.Position, unlogged bool) {
	f := &flush{mem: mem, staged: w.staged, hurried: w.hurried()}
	w.staged = nil
	f.First, f.Last, f.Replay, f.Unlogged = mem.First(), mem.Last(), next, unlogged
	f.Time, f.Bytes = cmp.Or(w.lastTime, w.Conn.Clock.Now()), mem.Size()
	w.push(f)
	w.spawn("flush a memtable", func(ctx context.Context) error {
		for _, each := range f.staged {
			if err := each.Wait(ctx); err != nil {
				return err
			}
			f.Logged = append(f.Logged, each.Objects()...)
		}
		builder, err := hook.Supervise(ctx, &w.Hooks.Supervisor, hook.Work[*build.Builder]{
			Hooks:   w.Hooks.Current().Set,
			Urgent:  func() bool { return true },
			Attempt: func(ctx context.Context, hooks hook.Set) (*build.Builder, error) { return w.write(ctx, f, hooks) },
		})
		if err != nil {
			return err
		}
		f.Tables = builder.Tables()
		w.mu.Lock()
		f.builder, f.built = builder, true
		w.mu.Unlock()
		w.progress.Notify()
		return nil
	})
}

// write stores the tables of a memtable, and returns their builder for the caller to release.
func (w *Writer) write(ctx context.Context, f *flush, hooks hook.Set) (done *build.Builder, err error) {
	mem := f.mem
	mem.Ref() // a hook may go on reading it after the flush has moved on
	defer mem.Unref()
	builder := w.newBuilder(ctx, hooks)
	defer func() {
		if done == nil {
			builder.Release()
		}
	}()
	if f.hurried {
		builder.Settings.TableSize = (builder.Settings.TableSize + 1) / 2
	}
	builder.Reuse(f.staged)
	if w.settings.Filter == "" || w.settings.Retention <= 0 { // else history may have a row that the filter has dropped
		builder.Beneath = w.Tree.Beneath(mem)
	}
	frontier := w.Tree.Frontier(mem)
	builder.Interim = frontier == nil && w.debt.Load() > 1
	if err := builder.AddMemtable(mem, frontier); err != nil {
		return nil, err
	}
	if _, err := builder.Finish(); err != nil {
		return nil, err
	}
	return builder, nil
}

func (w *Writer) push(f *flush) {
	w.queue = append(w.queue, f)
	w.queued.Store(int32(len(w.queue)))
}

// built returns the flushes at the head of the queue whose tables are stored.
//
// An ingest or a restore shares no commit with unlogged writes, or history would lack the
// moment just before it.
func (w *Writer) built() []*flush {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := 0
	for n < len(w.queue) && w.queue[n].built {
		if n > 0 && w.queue[n].Ingested && w.queue[n-1].Unlogged {
			break
		}
		n++
	}
	return slices.Clone(w.queue[:n])
}

// publish commits built flushes, as many at a time as are ready.
func (w *Writer) publish(ctx context.Context) error {
	for {
		var ready []*flush
		err := w.await(ctx, &w.progress, func() bool {
			ready = w.built()
			return len(ready) > 0
		})
		w.measure(ctx, ready)
		// A flush may hold only what the WAL has made durable: were it to run ahead,
		// a takeover would find a hole below the replay point.
		for _, f := range ready {
			if err == nil && !f.Unlogged {
				err = w.await(ctx, &w.Tree.Durable.Signal, func() bool { return w.Tree.Durable.Load() >= f.Last })
			}
		}
		if err == nil {
			err = w.Conn.Monitor.Persist(ctx, "publish a flush", func() error { return w.amend(ctx, ready) })
		}
		if err != nil {
			return err
		}
		for _, f := range ready {
			w.Conn.Monitor.Flushes.Add(1)
			w.Conn.Monitor.FlushedBytes.Add(f.builder.Written())
			w.release(f)
		}
		w.mu.Lock()
		w.queue = slices.Delete(w.queue, 0, len(ready))
		w.queued.Store(int32(len(w.queue)))
		if ready[len(ready)-1].Ingested {
			w.lastTime = max(w.lastTime, w.Tree.State().Time) // which is no earlier than its base
			close(w.gate)
			w.gate = nil
			w.barred.Store(w.closed)
		}
		w.history.published = ready[len(ready)-1].Last
		w.history.trim()
		w.freezeIfWanted()
		w.mu.Unlock()
		w.progress.Notify()
	}
}

// measure works out what the tables of each flush hide in all that came before them.
func (w *Writer) measure(ctx context.Context, flushes []*flush) {
	older, now := w.Tree.State().Runs, w.Conn.Clock.Now()
	for _, f := range flushes {
		f.builder.Measure(ctx, older)
		for i := range f.Tables {
			f.Tables[i].Date(now) // here, so that a commit that is tried again lists the same
		}
		older = append([]manifest.Run{{Tables: f.Tables}}, older...)
	}
}

// amend commits flushes, along with the writer's time, mark and pin. Repeating it
// changes nothing more.
func (w *Writer) amend(ctx context.Context, flushes []*flush) error {
	var edits []*manifest.Flush
	for _, f := range flushes {
		edits = append(edits, &f.Flush)
	}
	_, err := w.Conn.Manifest.Commit(ctx, w.epoch, func(state *manifest.State) error {
		if err := state.PublishAll(edits, w.Conn.Clock.Now()); err != nil {
			return err
		}
		w.dropStaleClaim(state)
		state.Writer.Mark, state.Writer.Pin = w.names.Mark(), w.Pins.ID()
		state.Writer.Answered, state.Group.ReadLease = state.Writer.Asked, w.ReadLease
		return nil
	})
	return err
}

func (w *Writer) release(f *flush) {
	if f.builder != nil {
		f.builder.Release()
	}
	for _, each := range f.staged {
		each.Release()
	}
	if f.Restore != nil {
		w.restoring.Release(1)
	}
	if f.mem != nil {
		w.account.Refund(f.mem.Size())
		f.mem.Unref()
	}
}
