package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/internal/bench/report"
	"github.com/slatekv/slatekv/internal/bench/result"
	"github.com/slatekv/slatekv/internal/bench/suite"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run NAME...",
		Short: "Run workloads, or all of them",
		Long: `Run workloads, by the names that "slatebench list" gives, or "all".

Every answer is checked, and a wrong one fails the run. The work is done below a
new, random prefix of the store, which is erased afterwards, also after Ctrl-C.`,
		Example: `  slatebench run balanced
  slatebench run all --store s3://bucket/scratch --records 10000000 --out results`,
	}
	flags := addRunFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if len(names) == 0 {
			return errors.New("name a workload, or all; `slatebench list` names them")
		}
		workloads, err := suite.Select(names, flags.wasm)
		if err != nil {
			return err
		}
		config, err := flags.resolve()
		if err != nil {
			return err
		} else if err := config.Check(workloads); err != nil {
			return err
		} else if err := checkOutputs(flags.out, config.CPUProfile); err != nil {
			return err
		}
		self, err := os.Executable()
		if err != nil {
			return err
		}
		config.NodeCommand = []string{self, "node"}
		return run(cmd.Context(), config, workloads, flags, cmd.OutOrStdout(), cmd.ErrOrStderr())
	}
	return cmd
}

// checkOutputs finds out before a long run, not after it, that its files cannot be written.
func checkOutputs(out, profile string) error {
	if out != "" {
		if err := os.MkdirAll(out, 0o750); err != nil {
			return fmt.Errorf("--out: %w", err)
		}
		trial, err := os.CreateTemp(out, ".slatebench-")
		if err == nil {
			err = errors.Join(trial.Close(), os.Remove(trial.Name()))
		}
		if err != nil {
			return fmt.Errorf("--out: %w", err)
		}
	}
	if profile != "" {
		file, err := os.OpenFile(profile, os.O_WRONLY|os.O_CREATE, 0o666)
		if err != nil {
			return fmt.Errorf("--cpuprofile: %w", err)
		}
		return file.Close()
	}
	return nil
}

// run stops at the first workload that fails, and reports all that it measured.
func run(ctx context.Context, c suite.Config, workloads []suite.Workload, flags *runFlags, stdout, stderr io.Writer) error {
	out, show := flags.out, report.Print
	if flags.tables {
		show = report.PrintTables
	}
	s, err := suite.Open(ctx, c, stderr)
	if err != nil {
		return err
	}
	var runs []*result.Run
	for _, w := range workloads {
		var r *result.Run
		r, err = s.Run(ctx, w)
		if r != nil {
			runs = append(runs, r)
			if out != "" {
				err = errors.Join(err, r.Save(out))
			}
			err = errors.Join(err, show(stdout, r))
		}
		if err != nil {
			break
		}
	}
	err = errors.Join(err, s.Close(ctx))

	if len(runs) > 1 {
		err = errors.Join(err, report.PrintSummary(stdout, runs))
	}
	if len(runs) > 0 && out != "" {
		page, pageErr := report.Rebuild(out, out)
		err = errors.Join(err, pageErr)
		if pageErr == nil {
			fmt.Fprintln(stderr, "the report is in", page)
		}
	}
	return err
}
