package sim

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/slatekv/slatekv/objstore"
	"github.com/slatekv/slatekv/objstore/storetest"
)

// A folder makes the objects of a store grow as files do. What is appended can be read at
// once, but survives a power cut only after a sync.
type folder struct {
	objstore.Store

	mu     sync.Mutex
	synced map[string]int // the durable size of each object that has more
}

func newFolder(s objstore.Store) *folder { return &folder{Store: s, synced: map[string]int{}} }

func (f *folder) Put(ctx context.Context, name string, data []byte, cond objstore.Condition) (objstore.Version, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.Store.Put(ctx, name, data, cond)
}

func (f *folder) Delete(ctx context.Context, names []string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, name := range names {
		delete(f.synced, name)
	}
	return f.Store.Delete(ctx, names)
}

func (f *folder) Room() (free int64, known bool) { return objstore.Room(f.Store) }

func (f *folder) Traits() objstore.Traits {
	t := f.Store.Traits()
	t.Appends = true
	return t
}

// Append is that of a process to which nothing happens meanwhile.
func (f *folder) Append(ctx context.Context, name string, data []byte, off int64) error {
	return f.append(ctx, name, data, off, func(data []byte) ([]byte, error) { return data, nil })
}

// append takes the steps that a real folder does, and calls step before the write and before
// the sync. The first call may fail and still let a part of the data be written.
func (f *folder) append(ctx context.Context, name string, data []byte, off int64, step func([]byte) ([]byte, error)) error {
	end := off + int64(len(data))
	if off != objstore.Anywhere {
		written, err := objstore.Tail(ctx, f.Store, name, off)
		if isAny(err, objstore.ErrShort) || err == nil && !bytes.HasPrefix(data, written) {
			return objstore.ErrCondition
		} else if err != nil {
			return err
		}
		data = data[len(written):]
	}
	data, failure := step(data)
	if failure != nil && len(data) == 0 {
		return failure
	}
	size, err := f.write(ctx, name, data)
	if err := cmp.Or(failure, err); err != nil {
		return err
	} else if off != objstore.Anywhere && size != end {
		return objstore.ErrCondition
	}
	if _, err := step(nil); err != nil {
		return err
	}
	f.sync(name)
	return nil
}

func (f *folder) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	data, err := objstore.Tail(ctx, f.Store, name, off)
	if len(data) > 0 {
		f.sync(name)
	}
	return data, err
}

// write appends data, and returns the object's new size.
func (f *folder) write(ctx context.Context, name string, data []byte) (int64, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	o, err := f.Get(ctx, name, "")
	if err != nil {
		return 0, err
	}
	if _, dirty := f.synced[name]; !dirty {
		f.synced[name] = len(o.Data)
	}
	_, err = f.Store.Put(ctx, name, append(o.Data, data...), objstore.Condition{})
	return int64(len(o.Data) + len(data)), err
}

func (f *folder) sync(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.synced, name)
}

// cutPower crashes every process. Of the bytes that were not synced any part may be left, and
// any of those may be zeros.
func (w *world) cutPower() {
	w.note("store", "LOSES POWER")
	f := w.folder
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range w.everyone() {
		if !p.exited.Load() && !p.dead() {
			p.crash()
		}
	}
	d := newDice(w.seed + uint64(time.Now().UnixNano()))
	for _, name := range slices.Sorted(maps.Keys(f.synced)) {
		o, err := f.Get(w.Ctx, name, "")
		if err != nil {
			w.failf("cut the power: %v", err)
			continue
		}
		synced := f.synced[name]
		kept := o.Data[:synced+d.IntN(len(o.Data)-synced+1)]
		if d.oneIn(2) {
			clear(kept[synced : synced+d.IntN(len(kept)-synced+1)])
		}
		if _, err := w.memory.Put(w.Ctx, name, kept, objstore.Condition{}); err != nil {
			w.failf("cut the power: %v", err)
		}
	}
	clear(f.synced)
}

// Append lets the process stop between any two steps, or die in the middle of its write.
func (s watched) Append(ctx context.Context, name string, data []byte, off int64) error {
	p := s.by
	return p.folder.append(ctx, name, data, off, func(data []byte) ([]byte, error) {
		if !p.step(name) {
			return nil, storetest.ErrKilled
		} else if p.draw() >= p.tears {
			return data, nil
		}
		if p.draw() < 0.2 {
			p.crash()
		}
		return data[:int(p.draw()*float64(len(data)))], objstore.ErrUnavailable
	})
}

func (s watched) Tail(ctx context.Context, name string, off int64) ([]byte, error) {
	return objstore.Tail(ctx, s.Store, name, off)
}

// step lets time pass within an append, and reports whether the process has survived that.
func (p *process) step(name string) bool {
	time.Sleep(time.Duration(p.draw() * float64(p.faults.Delay)))
	if p.meet(p.alive, storetest.Event{Op: storetest.Put, Name: name}) != nil {
		return false
	}
	if p.draw() < p.powerCuts {
		p.cutPower()
	}
	return p.pause(p.alive, 0) && !p.dead()
}

// draw returns a number below 1, and once the faults have stopped one that brings no trouble.
func (p *process) draw() float64 {
	if p.storming.Err() != nil {
		return 0.999
	}
	p.fate.Lock()
	defer p.fate.Unlock()
	return p.fate.Float64()
}

// An undated context hides its deadline. A caller who has none appends to the WAL itself.
type undated struct{ context.Context }

func (undated) Deadline() (time.Time, bool) { return time.Time{}, false }
