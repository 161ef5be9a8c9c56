package tool

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

func (t *tool) upgrade() *cobra.Command {
	return with(&cobra.Command{
		Use:   "upgrade URL",
		Short: "Raise a database or a backup to the current format",
		Long: `Raise a database or a backup to the current format, for good. Programs built with an
earlier release can then no longer open it, so upgrade them first. It rewrites no rows,
needs no key, and does nothing if the format is current.`,
		Example: "  slatekv upgrade ./data",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			return db.Upgrade(ctx, args[0], o)
		}),
	}, t.writerFlags)
}
