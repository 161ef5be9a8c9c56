package tool

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

func (t *tool) clone() *cobra.Command {
	var b bounds
	return with(&cobra.Command{
		Use:   "clone SRC DST",
		Short: "Make a new database that shares another's tables",
		Long: `Make a new database from SRC, a checkpoint or a moment of it, or a range of its keys. From
then on each has its own writes. The clone shares the tables of SRC until it is detached.`,
		Example: "  slatekv clone ./data ./staging\n  slatekv clone ./data ./restored --checkpoint nightly\n  slatekv clone ./data ./first-half --to m",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			keys, err := t.keys(b)
			if err != nil {
				return err
			}
			src, err := t.source(ctx, args[0], keys, o)
			if err != nil {
				return err
			}
			return db.Clone(ctx, args[1], src, o)
		}),
	}, b.flags, t.hexFlag, t.checkpointFlag, t.atFlag)
}

func (t *tool) union() *cobra.Command {
	return with(&cobra.Command{
		Use:     "union DST SRC...",
		Short:   "Join databases whose keys do not overlap",
		Long:    "Make a new database that is a clone of several, whose ranges of keys must not overlap.",
		Example: "  slatekv union ./whole ./first-half ./second-half",
		Args:    arguments(cobra.MinimumNArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			var sources []db.Source
			for _, url := range args[1:] {
				sources = append(sources, db.Source{URL: url, Checkpoint: t.checkpoint})
			}
			err := db.Union(ctx, args[0], sources, o)
			if overlap, ok := errors.AsType[*db.KeyError](err); ok {
				fmt.Fprintln(t.stderr, "the overlap starts at key", t.keyText(overlap.Key))
			}
			return err
		}),
	}, t.checkpointFlag)
}

func (t *tool) detach() *cobra.Command {
	return &cobra.Command{
		Use:     "detach URL",
		Short:   "Make a clone independent",
		Long:    "Give a clone its own copy of the tables that it shares, so that its sources can free them, or be destroyed.",
		Example: "  slatekv detach ./staging",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			return t.stderr.busy("detaching", func() error { return db.Detach(ctx, args[0], o) })
		}),
	}
}

func (t *tool) releaseClone() *cobra.Command {
	return with(&cobra.Command{
		Use:   "release-clone URL CLONE",
		Short: "Stop keeping tables for a clone that was deleted by hand",
		Long: `Make URL stop keeping tables for a clone whose objects were deleted without destroy.
It refuses if the clone is still at CLONE, and otherwise asks. In case the clone has only
moved, the tables stay for seven more days, within which its writer claims them again.
To free them at once, delete the checkpoint that info shows as released.`,
		Example: "  slatekv release-clone ./data ./staging",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			if !t.yes {
				if err := t.confirm("released", "Is "+printable(withoutSecrets(args[1]))+" gone for good, and not just moved?"); err != nil {
					return err
				}
			}
			return db.ReleaseClone(ctx, args[0], args[1], o)
		}),
	}, t.yesFlag)
}

func (t *tool) backup() *cobra.Command {
	var keep int
	cmd := &cobra.Command{
		Use:   "backup SRC DST",
		Short: "Copy a database to any store",
		Long: `Copy one moment of SRC to DST, which becomes a database that depends on nothing else.
DST must be empty, or an untouched backup of SRC, and then only new tables are sent.

The last 7 backups stay as checkpoints of DST. List them with "checkpoint list DST",
and restore one by backing it up to a new place.`,
		Example: "  slatekv backup ./data s3://vault/data --keep 30\n  slatekv backup s3://vault/data ./restored --checkpoint VERSION",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			options := t.withProgress("copying", o)
			options.KeepVersions = keep
			src, err := t.source(ctx, args[0], db.Range{}, o)
			if err != nil {
				return err
			}
			r, err := db.Backup(ctx, args[1], src, options)
			if err != nil {
				return err
			}
			return t.report(r, "backed up to write %d: %s in %s, of which %s had to be sent\nkept as checkpoint %s; the backup has %s\n",
				r.Seq, size(r.Bytes), count(r.Tables, "table"), size(r.CopiedBytes), r.Version, count(r.Versions, "version"))
		}),
	}
	cmd.Flags().IntVar(&keep, "keep", 0, "keep the last `N` versions from now on (default: as before, or 7)")
	return with(cmd, t.checkpointFlag, t.atFlag, t.jsonFlag)
}
