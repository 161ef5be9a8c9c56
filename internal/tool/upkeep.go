package tool

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/compactor"
	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/gc"
)

func (t *tool) compact() *cobra.Command {
	var full bool
	var within bounds
	cmd := &cobra.Command{
		Use:   "compact URL",
		Short: "Merge tables until the database is in shape",
		Long: `Merge tables until the database is in shape. It disturbs no writer, and shares the
work with any other compactor. The tables that it replaces are left for gc.

With --prefix, --from or --to, it erases at once what has been deleted, overwritten or
has expired among those keys, and runs gc too. info says what still holds old bytes.`,
		Example: "  slatekv compact ./data\n  slatekv compact ./data --full && slatekv gc ./data\n  slatekv compact ./data --prefix tenant/42/",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			o, err := t.compactorOptions()
			if err != nil {
				return err
			}
			o.Full = full
			if slices.ContainsFunc([]string{"prefix", "from", "to"}, cmd.Flags().Changed) {
				keys, err := t.keys(within)
				if err != nil {
					return err
				}
				o.Keys = &keys
			}
			o.Progress = func(s compactor.Stats) { t.stderr.progress("compacting", s.WrittenBytes, 0) }
			s, err := compactor.RunOnce(cmd.Context(), args[0], o)
			if err != nil {
				return err
			}
			return t.report(struct {
				Jobs    int64 `json:"jobs"`
				Written int64 `json:"written_bytes"`
				Runs    int   `json:"runs"`
				Debt    int64 `json:"debt"`
			}{s.Jobs, s.WrittenBytes, s.Runs, s.Debt},
				"wrote %s in %s, which leaves %s\n", size(s.WrittenBytes), count(s.Jobs, "job"), count(s.Runs, "run"))
		},
	}
	cmd.Flags().BoolVar(&full, "full", false, "rewrite everything into one run, which frees all deleted rows and retires old encryption keys")
	return with(cmd, within.flags, t.hexFlag, t.jsonFlag)
}

func (t *tool) gc() *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:     "gc URL",
		Short:   "Delete the objects that nothing needs",
		Long:    "Delete the objects that no process, checkpoint or clone needs. It is safe at any time, and needs no key.",
		Example: "  slatekv gc ./data --dry-run\n  slatekv gc ./data",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			var r gc.Report
			err := t.stderr.busy("collecting", func() (err error) {
				r, err = gc.RunOnce(ctx, args[0], &gc.Options{DryRun: dryRun, Logger: o.Logger})
				return err
			})
			if err != nil {
				return err
			}
			opening := "deleted"
			if dryRun {
				opening = strings.Join(append(r.Objects, "would delete"), "\n")
			}
			return t.report(struct {
				DryRun      bool     `json:"dry_run"`
				Tables      int      `json:"tables"`
				Bytes       int64    `json:"bytes"`
				Slots       int      `json:"slots"`
				Pins        int      `json:"pins"`
				Checkpoints int      `json:"checkpoints"`
				Objects     []string `json:"objects"`
			}{dryRun, r.Tables, r.Bytes, r.Slots, r.Pins, r.Checkpoints, append([]string{}, r.Objects...)},
				"%s %s (%s), %s, %s and %s\n", opening, count(r.Tables, "table"), size(r.Bytes),
				count(r.Slots, "WAL slot"), count(r.Pins, "dead pin"), count(r.Checkpoints, "expired checkpoint"))
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "list what would go, and change nothing")
	return with(cmd, t.jsonFlag)
}
