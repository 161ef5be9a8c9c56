package db

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/slatekv/slatekv/internal/admin/backup"
	"github.com/slatekv/slatekv/internal/admin/checkpoint"
	"github.com/slatekv/slatekv/internal/admin/clone"
	"github.com/slatekv/slatekv/internal/base/kv"
	"github.com/slatekv/slatekv/internal/engine"
	"github.com/slatekv/slatekv/internal/store"
	"github.com/slatekv/slatekv/manifest"
)

// A Source is the rows from which a clone or a backup is made.
type Source struct {
	URL        string // of the database
	Checkpoint string // empty for every write that is durable now
	Keys       Range  // the zero Range is every key
	At         Moment // in place of Checkpoint, a moment of its history
}

// Clone creates at dst a writable fork of src. With a key range that splits a
// database, and from a checkpoint it restores one. It disturbs no writer and copies no
// table: the clone reads its parent's until compaction or [Detach] has replaced them,
// and until then the parent keeps them and cannot be destroyed.
//
// The clone has its parent's settings, but for [Options.WALStore]. An unfinished clone
// is never served; Clone starts it again, and refuses any other database at dst.
func Clone(ctx context.Context, dst string, src Source, o *Options) error {
	return fork(ctx, "clone to", dst, []Source{src}, o)
}

// Union is like [Clone] for up to 256 sources. Their key ranges must not overlap, and
// they must not have different merge operators. A [KeyError] says where an overlap starts.
func Union(ctx context.Context, dst string, sources []Source, o *Options) error {
	return fork(ctx, "join into", dst, sources, o)
}

func fork(ctx context.Context, verb, dst string, sources []Source, o *Options) error {
	return visit(ctx, verb, dst, o, func(parts *engine.Parts, o *Options) error {
		if len(sources) == 0 || len(sources) > clone.MaxSources {
			return fmt.Errorf("%w: a union needs 1 to %d sources, not %d", ErrInvalid, clone.MaxSources, len(sources))
		}
		opened := make([]clone.Source, len(sources))
		for i, src := range sources {
			source, release, err := src.open(ctx, o)
			if err != nil {
				return err
			}
			defer release()
			opened[i] = source
		}
		return clone.Make(ctx, parts, opened, clone.Options{WALStore: o.WALStore, MemtableSize: o.MemtableSize})
	})
}

// open connects to the source. It keeps a moment of the past with a checkpoint, until release.
func (src Source) open(ctx context.Context, o *Options) (opened clone.Source, release func(), err error) {
	if src.Checkpoint != "" && src.At != (Moment{}) {
		return opened, nil, fmt.Errorf("%w: a source's Checkpoint and At exclude each other", ErrInvalid)
	}
	parts, err := engine.Open(ctx, src.URL, o.config())
	if err != nil {
		return opened, nil, fmt.Errorf("the source: %w", err)
	}
	drop := func() {}
	if src.At != (Moment{}) {
		if src.Checkpoint, drop, err = checkpoint.Borrow(ctx, parts.Conn, src.At.at); err != nil {
			return opened, nil, errors.Join(parts.Name("read", err), parts.Close())
		}
	}
	return clone.Source{Conn: parts.Conn, Checkpoint: src.Checkpoint, Keys: kv.Range(src.Keys)}, func() {
		drop()
		_ = parts.Close() // its commits have been answered
	}, nil
}

// Detach makes the clone at url independent, by a full compaction, and releases its
// ancestors. Its history starts afresh, since the earlier moments depend on those.
// It disturbs no writer, but needs the writer's hooks and keys. If a
// checkpoint, a clone or a snapshot still needs an ancestor, it fails with an
// ErrConflict that says which; a second call does not repeat the compaction.
func Detach(ctx context.Context, url string, o *Options) error {
	return visit(ctx, "detach", url, o, func(parts *engine.Parts, o *Options) error {
		return clone.Detach(ctx, parts, o.pool(), o.Lease)
	})
}

// ReleaseClone makes the database at url stop keeping tables for the clone at cloneURL,
// whose objects were deleted without [Destroy]. It fails with ErrConflict if the clone
// is still there, and needs no key.
//
// It cannot see a clone that has merely moved, or is on another machine's disk. So the
// tables stay for seven more days, within which that clone's writer claims them again by
// itself. [DeleteCheckpoint] with the name in [Info.Released] frees them at once.
func ReleaseClone(ctx context.Context, url, cloneURL string, o *Options) error {
	return visitLive(ctx, "release a clone of", url, o, func(conn *store.Conn, state *manifest.State) error {
		return clone.Release(ctx, conn, state, cloneURL)
	})
}

// keepHolds undoes any [ReleaseClone] of this database, which is evidently not gone: once
// now, and then in the background until upkeep ends.
func (d *DB) keepHolds(ctx, upkeep context.Context) {
	if len(d.parts.Manifest.Latest().Ancestors) == 0 {
		return
	}
	const what = "check that the ancestors keep this clone's tables"
	reclaim := func(ctx context.Context) error { return clone.Reclaim(ctx, d.parts.Conn) }
	ctx, cancel := context.WithTimeout(ctx, reclaimPatience)
	defer cancel()
	d.catchUp(ctx, what, reclaim)
	d.upkeep.Go(func() {
		for kv.Sleep(upkeep, clone.ReclaimEvery, nil) == nil {
			d.catchUp(upkeep, what, reclaim)
		}
	})
}

// reclaimPatience is how long an ancestor that does not answer may hold up Open.
const reclaimPatience = 3 * time.Second

// A BackupReport says what a backup holds: the writes up to Seq, in so many Tables of so
// many Bytes. Copied and CopiedBytes say how much of that had to be sent. Version
// names the checkpoint that keeps it, which is one of so many Versions. It encodes as JSON.
type BackupReport = backup.Report

// Backup makes dst, in any store, a self-contained copy of src that opens as a database.
// It disturbs no writer, and checks every table that it copies.
//
// The destination must be empty, or hold a backup of the same source that is no newer
// and that no writer has opened. Only the tables that it lacks are sent, also after an
// interruption, and the earlier backup stays whole until the new one is.
//
// The last [AdminOptions.KeepVersions] backups stay as checkpoints of dst, and share their
// tables. [Checkpoints] lists them, and [OpenCheckpoint] reads one. To restore one, make it
// the source of a [Clone] or of another Backup.
func Backup(ctx context.Context, dst string, src Source, o *AdminOptions) (BackupReport, error) {
	var report backup.Report
	err := visit(ctx, "back up to", dst, o.options(), func(parts *engine.Parts, with *Options) error {
		opened, release, err := src.open(ctx, with)
		if err != nil {
			return err
		}
		defer release()
		report, err = backup.Run(ctx, parts, opened, backup.Options{Options: o.bulk(with), MemtableSize: with.MemtableSize, Keep: value(o).KeepVersions})
		return err
	})
	return report, err
}
