package tool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/slatekv/slatekv/internal/tool/command"
	"github.com/slatekv/slatekv/internal/tool/settings"
	"github.com/slatekv/slatekv/objstore"
)

const (
	exitDone     = 0
	exitNotFound = 1
	exitFailed   = 2
)

// errNoKey is the only cause of exitNotFound. A missing checkpoint or object is not.
var errNoKey = errors.New("key not found")

// A tool is one run of the command: its streams, and the flags that commands share.
type tool struct {
	stdin  io.Reader
	stdout io.Writer
	stderr *console

	config, keyFile      string
	hex, json            bool
	checkpoint, at       string
	takeover, yes, noPin bool
	encrypt              bool
	generation           uint64
}

// Main runs the command line of this process, and returns its exit code.
func Main() int {
	ctx, stop := command.WatchSignals()
	defer stop()
	objstore.Register("mem", func(context.Context, string) (objstore.Store, error) {
		return nil, errors.New("mem:// would be lost when this command ends; give a folder or a bucket")
	})
	t := &tool{stdin: interruptible{ctx, os.Stdin}, stdout: interruptible{ctx, os.Stdout}, stderr: newConsole(os.Stderr)}
	err := t.root().ExecuteContext(ctx)
	t.stderr.endProgress()
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errClosedPipe): // the reader has had all that it wants
		return exitFailed
	}
	fmt.Fprintln(t.stderr, "slatekv:", strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
	if errors.Is(err, errNoKey) {
		return exitNotFound
	}
	return exitFailed
}

func (t *tool) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "slatekv",
		Short: "Load, inspect, repair and watch a slatekv database",
		Long: `Load, inspect, repair and watch a slatekv database.

A URL is a folder (./data), s3://bucket/prefix, gs://bucket/prefix or
azblob://container/prefix. Put -- before a key or value that starts with a dash.

The exit code is 0 when done, 1 when get finds no such key, and otherwise 2.`,
		Example:       "  slatekv put ./data greeting hello\n  slatekv get ./data greeting",
		Version:       command.Version(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			return refuseEmpty(cmd, "at", "since", "checkpoint", "config", "key-file", "listen", "value-file")
		},
	}
	root.SetOut(t.stdout)
	root.SetErr(t.stderr)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if _, known := errors.AsType[*pflag.InvalidValueError](err); !known {
			err = fmt.Errorf("%w (put -- before a key or value that starts with a dash)", err)
		}
		return usageError(cmd, err)
	})
	flags := root.PersistentFlags()
	flags.StringVar(&t.config, "config", "", "read settings from this TOML `FILE` (default $SLATEKV_CONFIG)")
	flags.Var((*settings.Path)(&t.keyFile), "key-file", "read the keys of an encrypted database from this `FILE`")

	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Reading", t.get(), t.scan(), t.export(), t.tail())
	group("Writing", t.put(), t.delete(), t.deleteRange(), t.importRows())
	group("History", t.history(), t.diff(), t.restore())
	group("Serving", t.serve())
	group("Inspecting", t.info(), t.verify(), t.inspect())
	group("Upkeep", t.compact(), t.gc(), t.repair(), t.upgrade(), t.compactor())
	group("Whole databases", t.checkpoints(), t.clone(), t.union(), t.detach(), t.releaseClone(), t.backup(), t.destroy())
	return root
}

func usageError(cmd *cobra.Command, err error) error {
	return fmt.Errorf("%w\nUsage: %s\nSee \"%s --help\"", err, cmd.UseLine(), cmd.CommandPath())
}

// arguments adds the command's usage to the complaint of a cobra check.
func arguments(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if err := check(cmd, args); err != nil {
			return usageError(cmd, err)
		}
		return nil
	}
}

// refuseEmpty keeps a shell variable that was never set from passing for a default.
func refuseEmpty(cmd *cobra.Command, names ...string) error {
	for _, name := range names {
		if flag := cmd.Flag(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return fmt.Errorf("--%s is empty", name)
		}
	}
	return nil
}
