// Package repair mends damaged and missing tables: with the same table from a
// backup, or by giving up the rows that cannot be read.
//
// Either way is one atomic step for each table, so a repair may be killed at any
// point, and may run beside a writer, compactors and GC.
package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/admin/verify"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/format/layout"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// Options say which ways out to take. With none, a repair only reports.
type Options struct {
	verify.Options
	From    *store.Conn // a backup, or nil
	GiveUp  bool
	Confirm func(Report) error // if set, may refuse to give up what the report shows
}

// A Report is the damage that was found, and what became of it.
type Report struct {
	Tables []*Damage
	Others []*kv.CorruptError // damage to anything but tables
}

// A Damage is a damaged table.
type Damage struct {
	verify.DamagedTable
	InUse    bool                  // by the current state
	Holders  []manifest.Checkpoint // that may need it
	Loss     Loss                  // of giving it up, if it is in use
	Restored bool
	GivenUp  bool
}

// Run finds the damage in the database, and mends what o allows. Its error
// matches kv.ErrCorrupt if it leaves any alone.
func Run(ctx context.Context, parts *engine.Parts, o Options) (Report, error) {
	report, err := survey(ctx, parts.Conn, o.Options)
	if err != nil || len(report.Tables) == 0 {
		return report, errors.Join(err, report.remaining())
	}
	if o.From != nil {
		if err := restore(ctx, parts.Conn, o.From, report.Tables); err != nil {
			return report, err
		}
	}
	if err := assess(ctx, parts, report.Tables); err != nil {
		return report, err
	}
	damaged := slices.DeleteFunc(slices.Clone(report.Tables), func(t *Damage) bool { return t.Restored || !t.InUse })
	if o.GiveUp && len(damaged) > 0 {
		if o.Confirm != nil {
			if err := o.Confirm(report); err != nil {
				return report, err
			}
		}
		if err := giveUp(ctx, parts, damaged, o.Lease); err != nil {
			return report, err
		}
	}
	return report, report.remaining()
}

// survey reads the whole database, and sorts its damage.
func survey(ctx context.Context, conn *store.Conn, o verify.Options) (report Report, err error) {
	found, err := verify.Database(ctx, conn, o)
	for _, damage := range found.Damage {
		if t, ok := found.DamagedTables[damage.Object]; ok {
			report.Tables = append(report.Tables, &Damage{DamagedTable: t})
		} else {
			report.Others = append(report.Others, damage)
		}
	}
	return report, err
}

// remaining returns an error if any damage was left alone.
func (r Report) remaining() error {
	for _, t := range r.Tables {
		switch {
		case t.Restored || t.GivenUp:
		case t.InUse:
			return fmt.Errorf("%w; take it from a backup that has it, or give it up", t.Damage)
		default:
			return fmt.Errorf("%w; take it from a backup that has it, or delete the checkpoints that hold it", t.Damage)
		}
	}
	if len(r.Others) > 0 {
		return fmt.Errorf("%w; only tables can be repaired, so put it back from a bucket version, or restore a backup", r.Others[0])
	}
	return nil
}

// current returns the stored state, and makes parts ready to read and write its tables.
// Those can be mended even if the WAL's store or the stored operator cannot be read.
func current(ctx context.Context, parts *engine.Parts) (*manifest.State, error) {
	state, err := parts.LoadUnlocked(ctx)
	if err != nil {
		return nil, err
	}
	return state, parts.Prepare(ctx, &manifest.State{
		ID: state.ID, Ancestors: state.Ancestors, Settings: manifest.Settings{Prefixes: state.Settings.Prefixes},
	})
}

// assess finds who needs each table, and what giving it up would lose.
func assess(ctx context.Context, parts *engine.Parts, tables []*Damage) error {
	for _, t := range tables {
		err := retry(ctx, parts, func(state *manifest.State) error {
			places := placesOf(state, t.ID)
			t.InUse, t.Holders, t.Loss = len(places) > 0, holders(parts.Conn, state, &t.TableMeta), Loss{}
			if t.Restored || !t.InUse {
				return nil
			}
			for _, p := range places {
				remains, err := salvage(ctx, parts.Conn, p.table)
				if err != nil {
					return err
				}
				loss, err := p.rewrite(ctx, parts, remains, nil)
				if err != nil {
					return err
				}
				t.Loss.add(loss)
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// holders returns the checkpoints, those of clones too, that were taken while t was listed.
func holders(conn *store.Conn, state *manifest.State, t *manifest.TableMeta) []manifest.Checkpoint {
	removed := state.Version + 1
	if i := slices.IndexFunc(state.Retired, func(r manifest.Retired) bool { return r.ID == t.ID }); i >= 0 {
		removed = state.Retired[i].Removed
	}
	return slices.DeleteFunc(checkpoint.List(conn, state), func(c manifest.Checkpoint) bool { return !c.Covers(t.Added, removed) })
}

// maxTries stops a repair from chasing compaction for ever.
const maxTries = 16

var errMoved = fmt.Errorf("%w: compaction keeps changing the tables around the damaged one; try again", kv.ErrConflict)

// retry calls try with the current state, and again for as long as that gives errMoved.
func retry(ctx context.Context, parts *engine.Parts, try func(*manifest.State) error) error {
	for range maxTries {
		state, err := current(ctx, parts)
		if err == nil {
			err = try(state)
		}
		if !errors.Is(err, errMoved) {
			return err
		}
	}
	return errMoved
}

// A place is one use of a table by a run. A table that was cut in parts has several.
// A value object has those of the tables that use it.
type place struct {
	state *manifest.State
	run   int
	table *manifest.TableMeta
	// damaged is those of the table and its value objects that are being given up.
	damaged []*manifest.TableMeta
}

// placesOf returns the uses of any of these tables, from the oldest run on.
func placesOf(state *manifest.State, ids ...layout.TableID) (places []place) {
	for i, run := range slices.Backward(state.Runs) {
		for j := range run.Tables {
			damaged := slices.DeleteFunc(slices.Collect(run.Tables[j].Objects()), func(t *manifest.TableMeta) bool { return !slices.Contains(ids, t.ID) })
			if len(damaged) > 0 {
				places = append(places, place{state, i, &run.Tables[j], damaged})
			}
		}
	}
	return places
}
