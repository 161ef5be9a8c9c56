// Package verify reads every live object of a database, and lists the damaged.
//
// An object that is wrong is damage. One that is missing is only a suspect, until
// a manifest that was read afterwards shows that GC had no right to it.
package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/slatekv/slatekv/internal/admin/bulk"
	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/store/pin"
	"github.com/slatekv/slatekv/internal/store/wal"
	"github.com/slatekv/slatekv/manifest"
	"github.com/slatekv/slatekv/objstore"
)

const (
	// maxRounds stops a check that has no pin from chasing compaction for ever.
	maxRounds = 8
	// parallel is how many small objects of one kind are read at once.
	parallel = 32
	// maxNamed is how many damaged objects the error spells out.
	maxNamed = 5
)

// Options bound the work, and give the program's prefix extractor, which may be nil.
type Options struct {
	bulk.Options
	Prefixes kv.PrefixExtractor
	Lease    time.Duration // of the pin that a check of the whole database takes
	NoPin    bool
}

// A Report says what was read, and what is damaged.
type Report struct {
	Objects int // of every kind
	Tables  int
	Slots   int   // of the WAL
	Rows    int64 // the entries in those tables
	Bytes   int64 // in tables and slots
	// Damage has one error for each damaged object, in the order of their names.
	Damage []*kv.CorruptError
	// DamagedTables describes those of them that are tables, by name.
	DamagedTables map[string]DamagedTable
	// Operands is a range that covers every merge operand that was read, if there was one.
	Operands *kv.Range
}

// A DamagedTable is a table as a manifest describes it, and what is wrong with it.
type DamagedTable struct {
	manifest.TableMeta
	Damage *kv.CorruptError
}

// Err returns an error that names the first few damaged objects, or nil.
func (r *Report) Err() error {
	var errs []error
	for _, damage := range r.Damage[:min(len(r.Damage), maxNamed)] {
		errs = append(errs, damage)
	}
	if more := len(r.Damage) - maxNamed; more > 0 {
		errs = append(errs, fmt.Errorf("and %d more", more))
	}
	return errors.Join(errs...)
}

func (r *Report) addOperands(keys kv.Range) {
	if r.Operands == nil {
		r.Operands = new(keys.Clone())
	} else if !r.Operands.Covers(keys) {
		r.Operands = new(r.Operands.Hull(keys).Clone())
	}
}

// A need reports whether a fresh manifest still needs an object as it should be.
type need func(fresh *manifest.State) bool

type suspect struct {
	err    *kv.CorruptError
	needed need
}

// A check is one verification.
type check struct {
	Options
	conn *store.Conn

	mu       sync.Mutex
	report   Report
	damage   map[string]*kv.CorruptError
	suspects []suspect
	sound    map[layout.TableID]bool
	unsound  map[string]*manifest.TableMeta // by name; damaged, or only suspected
	headers  map[layout.Position]*wal.Slot  // of the sound slots, without their batches, but for those that are only retained
}

// Database checks all that the database needs, under a pin if
// one can be written. Damage is in the report, and is no error.
func Database(ctx context.Context, conn *store.Conn, o Options) (Report, error) {
	return run(ctx, conn, o, func(c *check, state *manifest.State) error {
		var pins *pin.Keeper
		var err error
		if !o.NoPin {
			pins, err = pin.Keep(ctx, conn.Store, state, pin.Reader, o.Lease, conn.Monitor.Logger)
		}
		if err != nil && !errors.Is(err, objstore.ErrDenied) && !errors.Is(err, objstore.ErrFull) {
			return err
		}
		defer pins.Drop(ctx)
		if state, err = conn.LoadUnlocked(ctx); err != nil {
			return err
		}
		for range maxRounds {
			if err := c.database(ctx, state); err != nil {
				return err
			}
			was := state
			if state, err = conn.LoadUnlocked(ctx); err != nil {
				return err
			}
			// What GC took of the current state has successors, which are still to be read.
			listed := was.Listed()
			if !slices.ContainsFunc(c.resolve(state), func(o layout.Object) bool {
				return listed[o.Table] || o.Kind == layout.SlotObject && !o.Position.Before(was.Replay)
			}) {
				return nil
			}
		}
		return fmt.Errorf("%w: the database changes faster than it can be read without a pin; verify a checkpoint, or use credentials that can write", kv.ErrExpired)
	})
}

// Checkpoint checks all that one checkpoint needs.
func Checkpoint(ctx context.Context, conn *store.Conn, name string, o Options) (Report, error) {
	return run(ctx, conn, o, func(c *check, state *manifest.State) error {
		entry, err := checkpoint.Find(conn, state, name)
		if err != nil {
			return err
		}
		views, err := c.copies(ctx, []manifest.Checkpoint{*entry})
		if err != nil {
			return err
		}
		if err := c.views(ctx, state, views); err != nil {
			return err
		}
		if state, err = conn.LoadUnlocked(ctx); err != nil {
			return err
		} else if state.Checkpoint(entry.ID) == nil {
			return fmt.Errorf("%w: checkpoint %q has gone meanwhile", kv.ErrExpired, name)
		}
		c.resolve(state)
		return nil
	})
}

func run(ctx context.Context, conn *store.Conn, o Options, work func(*check, *manifest.State) error) (Report, error) {
	c := &check{
		Options: o, conn: conn, report: Report{Objects: 1, DamagedTables: map[string]DamagedTable{}}, unsound: map[string]*manifest.TableMeta{},
		damage: map[string]*kv.CorruptError{}, sound: map[layout.TableID]bool{}, headers: map[layout.Position]*wal.Slot{},
	}
	state, err := conn.LoadUnlocked(ctx)
	if err == nil {
		c.report.Objects += len(state.Pages())
		err = work(c, state)
	}
	err = c.note(err, nil)
	for _, name := range slices.Sorted(maps.Keys(c.damage)) {
		c.report.Damage = append(c.report.Damage, c.damage[name])
		if t := c.unsound[name]; t != nil {
			c.report.DamagedTables[name] = DamagedTable{*t, c.damage[name]}
		}
	}
	return c.report, err
}

// note records an error that names a damaged object, and returns any other. A
// missing object is damage for sure only if needed is nil.
func (c *check) note(err error, needed need) error {
	damage, ok := errors.AsType[*kv.CorruptError](err)
	if !ok {
		return err
	}
	if !errors.Is(err, objstore.ErrNotExist) {
		needed = nil
	}
	c.record(damage, needed)
	return nil
}

// record records damage, or a suspicion of it if needed is not nil.
func (c *check) record(damage *kv.CorruptError, needed need) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if needed != nil {
		c.suspects = append(c.suspects, suspect{damage, needed})
	} else if c.damage[damage.Object] == nil {
		c.damage[damage.Object] = damage
	}
}

// resolve turns suspects into damage, but for those that GC took, which it returns.
func (c *check) resolve(fresh *manifest.State) (collected []layout.Object) {
	for _, each := range c.suspects {
		if each.needed(fresh) {
			c.record(each.err, nil)
		} else if object, ours := layout.Parse(each.err.Object); ours && errors.Is(each.err, objstore.ErrNotExist) {
			collected = append(collected, object)
		}
	}
	c.suspects = nil
	return collected
}

func (c *check) count(add func(*Report)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Objects++
	if add != nil {
		add(&c.report)
	}
}

// A view is the current state, or the one that a checkpoint keeps.
type view struct {
	*manifest.State
	checkpoint *manifest.Checkpoint
}

// kept reports whether v is a checkpoint that is still listed.
func (v view) kept(fresh *manifest.State) bool {
	return v.checkpoint != nil && fresh.Checkpoint(v.checkpoint.ID) != nil
}

func (c *check) database(ctx context.Context, state *manifest.State) error {
	entries := slices.DeleteFunc(checkpoint.List(c.conn, state), func(c manifest.Checkpoint) bool { return checkpoint.Held(&c) })
	views, err := c.copies(ctx, entries)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.pins(ctx, state.ID) })
	group.Go(func() error { return c.history(ctx, state) })
	group.Go(func() error { return c.views(ctx, state, append(views, view{State: state})) })
	return group.Wait()
}

// copies reads the states of checkpoints, and leaves out those that it cannot.
func (c *check) copies(ctx context.Context, entries []manifest.Checkpoint) ([]view, error) {
	views := make([]view, len(entries))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel)
	for i := range entries {
		group.Go(func() error {
			state, err := checkpoint.Read(ctx, c.conn, &entries[i])
			if errors.Is(err, kv.ErrExpired) {
				return nil
			}
			views[i] = view{state, &entries[i]}
			c.count(nil)
			return c.note(err, nil)
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(views, func(v view) bool { return v.State == nil }), err
}

// views checks all that the views refer to.
func (c *check) views(ctx context.Context, state *manifest.State, views []view) error {
	// Tables can be checked even if the WAL's store is not the right one.
	if err := c.conn.Attach(ctx, &manifest.State{ID: state.ID, Ancestors: state.Ancestors}); err != nil {
		return err
	}
	logErr := c.conn.Attach(ctx, state)
	if err := c.note(logErr, nil); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.tables(ctx, views) })
	group.Go(func() error { return c.modules(ctx, views) })
	for _, a := range state.Ancestors {
		group.Go(func() error { return c.ancestor(ctx, state.ID, a) })
	}
	if logErr == nil {
		group.Go(func() error { return c.logs(ctx, views) })
	}
	return group.Wait()
}
