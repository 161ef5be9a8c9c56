package db

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/bulk"
	"github.com/slatekv/slatekv/internal/destroy"
	"github.com/slatekv/slatekv/internal/inspect"
	"github.com/slatekv/slatekv/internal/site"
	"github.com/slatekv/slatekv/internal/verify"
)

// AdminOptions configure work that reads a whole database. Memory bounds the tables
// that it has in hand.
type AdminOptions struct {
	Options
	// Progress, if set, is called as the work goes on, by one goroutine at a time.
	Progress func(Progress)
}

// Progress is how far long work has come, in bytes of tables.
type Progress struct{ Done, Total int64 }

func (o *AdminOptions) options() *Options { return new(value(o).Options) }

// bulk returns the bounds on work that may have memory bytes of tables in hand.
func (o *AdminOptions) bulk(memory int64) bulk.Options {
	b := bulk.Options{Memory: max(memory, 1)}
	if progress := value(o).Progress; progress != nil {
		b.Progress = func(done, total int64) { progress(Progress{done, total}) }
	}
	return b
}

// visit runs one task on the database at url, with resolved options, and names the
// task in its error.
func visit(ctx context.Context, verb, url string, o *Options, task func(*site.Site, *Options) error) (err error) {
	if o, err = o.resolved(); err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	s, err := site.Open(ctx, url, o.site())
	if err != nil {
		return fmt.Errorf("%s: %w", verb, err)
	}
	defer s.Finish(verb, &err)
	return task(s, o)
}

// A VerifyReport counts the Objects that were read: among them the sound Tables and
// Slots of the WAL, with their Rows and Bytes. Its Damage field has one
// [CorruptError] for each damaged object, in the order of their names.
type VerifyReport = verify.Report

// Verify reads every object that the database or one of its checkpoints needs, and
// checks checksums, order, filters and references. It goes on past damage, and its
// error matches ErrCorrupt if the report lists any.
//
// It is safe beside a writer and GC, and works with credentials that cannot write.
func Verify(ctx context.Context, url string, o *AdminOptions) (report VerifyReport, err error) {
	err = visit(ctx, "verify", url, o.options(), func(s *site.Site, with *Options) (err error) {
		report, err = verify.Database(ctx, s, with.Lease, o.bulk(with.pool().Memory()))
		return err
	})
	return report, err
}

// VerifyCheckpoint is like [Verify] for what one checkpoint needs. It writes nothing.
func VerifyCheckpoint(ctx context.Context, url, name string, o *AdminOptions) (report VerifyReport, err error) {
	err = visit(ctx, "verify", url, o.options(), func(s *site.Site, with *Options) (err error) {
		report, err = verify.Checkpoint(ctx, s, name, o.bulk(with.pool().Memory()))
		return err
	})
	return report, err
}

// Destroy erases the database at url and its checkpoints, or an unfinished clone or
// backup. It fences any writer, on the terms of [Options.RefuseLiveWriter] and
// [Options.Generation], and fails with ErrConflict while a clone uses its tables.
//
// It needs no key, and if it is interrupted it can be repeated. It leaves a few tiny
// objects that keep old writers fenced; Open can create a database over them.
func Destroy(ctx context.Context, url string, o *Options) error {
	return visit(ctx, "destroy", url, o, func(s *site.Site, o *Options) error {
		return destroy.Run(ctx, s, destroy.Terms{RefuseLive: o.RefuseLiveWriter, Generation: o.Generation})
	})
}

type (
	// Info is a database at a glance: its Runs and their Bytes, its SpaceOverhead and
	// compaction Debt, its Writer, Compactors and Readers, its Checkpoints, Ancestors
	// and Settings. It encodes as JSON.
	Info = inspect.Database
	// ObjectInfo is one stored object, decoded: its Name, Kind and Size, and a State,
	// Table, Slot or Pin. It holds keys but no values, and encodes as JSON.
	ObjectInfo = inspect.Object
)

// Describe reports on the database at url. It writes nothing, and without the key of
// an encrypted database leaves out only what depends on key ranges.
func Describe(ctx context.Context, url string, o *Options) (info Info, err error) {
	err = visit(ctx, "describe", url, o, func(s *site.Site, _ *Options) (err error) {
		info, err = inspect.Describe(ctx, s)
		return err
	})
	return info, err
}

// Inspect checks and decodes one object of the database at url: "MANIFEST", or any
// that the manifest or a [CorruptError] names. The leading ID may be left out.
func Inspect(ctx context.Context, url, object string, o *Options) (info ObjectInfo, err error) {
	err = visit(ctx, "inspect", url, o, func(s *site.Site, _ *Options) (err error) {
		info, err = inspect.Decode(ctx, s, object)
		return err
	})
	return info, err
}
