package tool

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

func (t *tool) checkpoints() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "checkpoint create|list|extend|delete URL [NAME]",
		Short: "Keep moments of a database",
		Long: `Keep moments of a database. A checkpoint copies no rows and disturbs no writer.
Read one with --checkpoint, or restore it with clone.`,
		Example: "  slatekv checkpoint create ./data nightly --ttl 168h\n  slatekv scan ./data --checkpoint nightly",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return usageError(cmd, errors.New("checkpoint needs create, list, extend or delete"))
		},
	}
	cmd.AddCommand(t.createCheckpoint(), t.listCheckpoints(), t.extendCheckpoint(), t.deleteCheckpoint())
	return cmd
}

func (t *tool) createCheckpoint() *cobra.Command {
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:     "create URL [NAME]",
		Short:   "Keep every write that is durable now",
		Long:    "Keep every write that is durable now, and print the checkpoint's name. The default NAME is the time.",
		Example: "  slatekv checkpoint create ./data before-upgrade\n  slatekv checkpoint create ./data --ttl 168h",
		Args:    arguments(cobra.RangeArgs(1, 2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			name := time.Now().UTC().Format("20060102T150405.000Z")
			if len(args) == 2 {
				name = args[1]
			}
			var c db.Checkpoint
			at, err := moment(ctx, t.at, args[0], o)
			if err == nil && t.at != "" {
				c, err = db.CreateCheckpointAt(ctx, args[0], name, at, ttl, o)
			} else if err == nil {
				c, err = db.CreateCheckpoint(ctx, args[0], name, ttl, o)
			}
			if err != nil {
				return err
			}
			return t.report(c, "%s\n", printable(c.Name))
		}),
	}
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "let it expire after this long (default: never)")
	return with(cmd, t.atFlag, t.jsonFlag)
}

func (t *tool) listCheckpoints() *cobra.Command {
	return with(&cobra.Command{
		Use:     "list URL",
		Short:   "List the checkpoints",
		Example: "  slatekv checkpoint list ./data",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			list, err := db.Checkpoints(ctx, args[0], o)
			if err != nil {
				return err
			}
			return t.report(append([]db.Checkpoint{}, list...), "%s", checkpointTable(list))
		}),
	}, t.jsonFlag)
}

func checkpointTable(list []db.Checkpoint) table {
	s := table{{"CHECKPOINT", "SEQ", "CREATED", "EXPIRES"}}
	for _, c := range list {
		expires := timestamp(c.Expires)
		if c.Clone {
			expires = "when its clone lets go"
		}
		s.add(printable(c.Name), fmt.Sprint(c.Seq), timestamp(c.Created), expires)
	}
	return s
}

func (t *tool) extendCheckpoint() *cobra.Command {
	var ttl time.Duration
	cmd := &cobra.Command{
		Use:     "extend URL NAME --ttl DURATION",
		Short:   "Give a checkpoint a new lifetime, from now",
		Example: "  slatekv checkpoint extend ./data nightly --ttl 720h",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			c, err := db.ExtendCheckpoint(ctx, args[0], args[1], ttl, o)
			if err != nil {
				return err
			}
			return t.report(c, "%s", checkpointTable([]db.Checkpoint{c}))
		}),
	}
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "let it expire this long from now, or never if 0")
	_ = cmd.MarkFlagRequired("ttl") // it fails only for an unknown flag
	return with(cmd, t.jsonFlag)
}

func (t *tool) deleteCheckpoint() *cobra.Command {
	return &cobra.Command{
		Use:     "delete URL NAME",
		Short:   "Let go of a checkpoint",
		Example: "  slatekv checkpoint delete ./data nightly",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			return db.DeleteCheckpoint(ctx, args[0], args[1], o)
		}),
	}
}
