// Slatebench measures what slatekv does on a store, and what that costs.
//
//	slatebench run balanced --store s3://bucket/scratch --out results
//
// See docs/slatebench.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/internal/bench/failover"
	"github.com/slatekv/slatekv/internal/bench/report"
	"github.com/slatekv/slatekv/internal/bench/suite"
	"github.com/slatekv/slatekv/internal/tool/command"
	_ "github.com/slatekv/slatekv/objstore/all"
)

// Exit statuses.
const (
	exitFailed      = 1
	exitInterrupted = 130
)

func main() { os.Exit(execute()) }

func execute() (status int) {
	ctx, stop := command.WatchSignals()
	defer stop()
	root := &cobra.Command{
		Use:           "slatebench",
		Short:         "Measure what slatekv does on a store, and what that costs",
		Version:       command.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(runCommand(), listCommand(), reportCommand(), compareCommand(), nodeCommand())
	err := root.ExecuteContext(ctx)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "slatebench:", err)
	if errors.Is(err, suite.ErrInterrupted) {
		return exitInterrupted
	}
	return exitFailed
}

// nodeCommand is what the failover workload starts.
func nodeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "node URL NAME", Hidden: true, Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return failover.Node(cmd.Context(), args[0], args[1], cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

func listCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "Name the workloads",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, w := range suite.Catalog() {
				fmt.Fprintf(table, "%s\t%s\n", w.Name, w.Summary)
			}
			return table.Flush()
		},
	}
}

func reportCommand() *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:     "report DIR...",
		Short:   "Rebuild the HTML page and the CSV file from saved results",
		Example: "  slatebench report results older-results --out both",
		Args:    cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, dirs []string) error {
			if out == "" {
				out = dirs[0]
			}
			page, err := report.Rebuild(out, dirs...)
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), page)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "write to this `folder` (default: the first DIR)")
	return cmd
}

func compareCommand() *cobra.Command {
	var threshold float64
	cmd := &cobra.Command{
		Use:     "compare A B",
		Short:   "Show the ratios of two results, or of two folders of them",
		Example: "  slatebench compare older-results results --threshold 0.1",
		Args:    cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, paths []string) error {
			return report.Compare(cmd.OutOrStdout(), paths[0], paths[1], threshold)
		},
	}
	cmd.Flags().Float64Var(&threshold, "threshold", 0, "fail if B is worse than A by more than this `share`, such as 0.1 (default: never fail)")
	return cmd
}
