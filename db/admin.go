package db

import (
	"context"
	"errors"
	"fmt"

	"github.com/slatekv/slatekv/internal/admin/bulk"
	"github.com/slatekv/slatekv/internal/admin/destroy"
	"github.com/slatekv/slatekv/internal/admin/verify"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/internal/write"
)

// AdminOptions configure work that reads a whole database. Memory bounds the tables
// that it has in hand.
type AdminOptions struct {
	Options
	// Progress, if set, is called as the work goes on, by one goroutine at a time.
	Progress func(Progress)
	// KeepVersions is how many versions [Backup] leaves at its destination, with the new
	// one. The backup remembers it. Zero means what it was last given, or else 7.
	KeepVersions int
}

// Progress is how far long work has come, in bytes of tables.
type Progress struct {
	Done, Total int64
}

func (o *AdminOptions) options() *Options { return new(value(o).Options) }

// bulk returns the bounds on work that runs with these resolved options.
func (o *AdminOptions) bulk(with *Options) bulk.Options {
	b := bulk.Options{Memory: max(with.pool().Memory(), 1)}
	if progress := value(o).Progress; progress != nil {
		b.Progress = func(done, total int64) { progress(Progress{done, total}) }
	}
	return b
}

func (o *AdminOptions) verification(parts *engine.Parts, with *Options) verify.Options {
	return verify.Options{Options: o.bulk(with), Lease: with.Lease, NoPin: with.NoPin, Prefixes: parts.Hooks.Current().Prefixes}
}

// visit runs one task on the database at url, with resolved options, and names the
// task in its error.
func visit(ctx context.Context, verb, url string, o *Options, task func(*engine.Parts, *Options) error) (err error) {
	if o, err = o.resolved(); err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	parts, err := engine.Open(ctx, url, o.config())
	if err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	defer parts.Finish(verb, &err)
	return task(parts, o)
}

// A VerifyReport says what was read, and what is damaged. Its counts encode as JSON.
type VerifyReport struct {
	Objects int   `json:"objects"` // that were read, of every kind
	Tables  int   `json:"tables"`  // that are sound, value objects included
	Slots   int   `json:"slots"`   // of the WAL, that are sound
	Rows    int64 `json:"rows"`    // the entries in those tables
	Bytes   int64 `json:"bytes"`   // in those tables and slots
	// Damage has one error for each damaged object, in the order of their names.
	Damage []*CorruptError `json:"-"`
	// Unmergeable has the first 1,000 rows, in order, whose operands cannot be merged. A put
	// or a delete mends each.
	Unmergeable []*KeyError `json:"-"`
}

// Verify reads every object that the database or one of its checkpoints needs, and
// checks checksums, order, filters and references. It goes on past damage, and its
// error matches ErrCorrupt if the report lists any. If it has the merge operator, it also
// finds the rows whose operands cannot be merged, and its error then holds a [KeyError].
//
// It is safe beside a writer and GC, and works where it cannot write.
func Verify(ctx context.Context, url string, o *AdminOptions) (VerifyReport, error) {
	check := func(conn *store.Conn, terms verify.Options) (verify.Report, error) {
		return verify.Database(ctx, conn, terms)
	}
	return verifyWith(ctx, url, o, check, func(o *Options) (*Reader, error) { return OpenReader(ctx, url, o) })
}

// VerifyCheckpoint is like [Verify] for what one checkpoint needs. It writes nothing.
func VerifyCheckpoint(ctx context.Context, url, name string, o *AdminOptions) (VerifyReport, error) {
	check := func(conn *store.Conn, terms verify.Options) (verify.Report, error) {
		return verify.Checkpoint(ctx, conn, name, terms)
	}
	return verifyWith(ctx, url, o, check, func(o *Options) (*Reader, error) { return OpenCheckpoint(ctx, url, name, o) })
}

// verifyWith checks the objects with check, and then the merge operands through open.
func verifyWith(ctx context.Context, url string, o *AdminOptions,
	check func(*store.Conn, verify.Options) (verify.Report, error), open func(*Options) (*Reader, error),
) (report VerifyReport, err error) {
	err = visit(ctx, "verify", url, o.options(), func(parts *engine.Parts, with *Options) error {
		found, err := check(parts.Conn, o.verification(parts, with))
		report = VerifyReport{Objects: found.Objects, Tables: found.Tables, Slots: found.Slots, Rows: found.Rows, Bytes: found.Bytes, Damage: found.Damage}
		if err != nil {
			return errors.Join(err, found.Err())
		}
		return report.checkMerges(ctx, parts, with, &found, open)
	})
	return report, err
}

// Upgrade raises the database or backup at url to the format that this release writes,
// as [Open] does by itself. Programs built with an earlier release then refuse it.
//
// It rewrites no rows and needs no key, and a backup stays a backup. It fences the writer,
// on the terms of [Options.RefuseLiveWriter] and [Options.Generation], unless the format
// is current already. If it is interrupted it can be repeated.
func Upgrade(ctx context.Context, url string, o *Options) error {
	return visit(ctx, "upgrade", url, o, func(parts *engine.Parts, o *Options) error {
		return write.Upgrade(ctx, parts.Conn, o.Generation, o.RefuseLiveWriter)
	})
}

// Destroy erases the database at url and its checkpoints, or an unfinished clone or
// backup. It fences any writer, on the terms of [Options.RefuseLiveWriter] and
// [Options.Generation], and fails with ErrConflict while a clone uses its tables.
//
// It needs no key, and if it is interrupted it can be repeated. It leaves a few tiny
// objects that keep old writers fenced. Open can create a database over them. It first
// finishes an interrupted Destroy, and fails if it cannot.
func Destroy(ctx context.Context, url string, o *Options) error {
	return visit(ctx, "destroy", url, o, func(parts *engine.Parts, o *Options) error {
		return destroy.Run(ctx, parts.Conn, destroy.Terms{RefuseLive: o.RefuseLiveWriter, Generation: o.Generation})
	})
}
