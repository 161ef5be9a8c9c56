package tool

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

func (t *tool) put() *cobra.Command {
	var ttl time.Duration
	var valueFile string
	cmd := &cobra.Command{
		Use:   "put URL KEY VALUE",
		Short: "Set the value of a key",
		Long:  "Set the value of a key, durably. It creates the database if there is none.",
		Example: `  slatekv put ./data greeting hello
  slatekv put ./data session/42 open --ttl 1h
  slatekv put ./data logo --value-file logo.png
  slatekv put ./data -- balance -5`,
		Args: arguments(func(cmd *cobra.Command, args []string) error {
			if cmd.Flag("value-file").Changed {
				return cobra.ExactArgs(2)(cmd, args)
			} else if len(args) == 3 && args[2] == "-" && cmd.ArgsLenAtDash() < 0 {
				return errors.New("a VALUE of - is ambiguous: use --value-file - to read standard input, or put -- before it to store a dash")
			}
			return cobra.ExactArgs(3)(cmd, args)
		}),
	}
	cmd.RunE = t.run(func(ctx context.Context, args []string, o *db.Options) error {
		var expiry db.Expiry
		if ttl > 0 {
			expiry = db.TTL(ttl)
		} else if cmd.Flag("ttl").Changed {
			return errors.New("--ttl must be positive")
		}
		key, err := t.key(args[1])
		if err != nil {
			return err
		}
		var value []byte
		if valueFile != "" {
			value, err = readValue(ctx, valueFile)
		} else {
			value, err = t.bytes("VALUE", args[2])
		}
		if err != nil {
			return err
		}
		return t.write(ctx, args[0], o, func(d *db.DB) error { return d.PutExpiring(ctx, key, value, expiry) })
	})
	cmd.Flags().DurationVar(&ttl, "ttl", 0, "let the row expire after this long, such as 90s or 24h")
	cmd.Flags().StringVar(&valueFile, "value-file", "", "take the value's bytes, as they are, from this `FILE` (- for standard input)")
	return with(cmd, t.hexFlag, t.rowWriterFlags)
}

// openInput opens a file, or standard input for "-". A named pipe may take for ever.
func openInput(ctx context.Context, path string) (*os.File, error) {
	if path == "-" {
		return os.Stdin, nil
	}
	return await(ctx, nil, func() (*os.File, error) { return os.Open(path) })
}

func readValue(ctx context.Context, path string) ([]byte, error) {
	f, err := openInput(ctx, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	value, err := io.ReadAll(io.LimitReader(interruptible{ctx, f}, db.MaxValueSize+1))
	if len(value) > db.MaxValueSize {
		return nil, fmt.Errorf("%s is larger than a value may be, which is %d MiB", f.Name(), db.MaxValueSize>>20)
	}
	return value, err
}

func (t *tool) delete() *cobra.Command {
	return with(&cobra.Command{
		Use:     "delete URL KEY",
		Short:   "Remove a key",
		Long:    "Remove a key, durably. It is no error if there is no such key.",
		Example: "  slatekv delete ./data greeting",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			key, err := t.key(args[1])
			if err != nil {
				return err
			}
			o.MustExist = true
			return t.write(ctx, args[0], o, func(d *db.DB) error { return d.Delete(ctx, key) })
		}),
	}, t.hexFlag, t.rowWriterFlags)
}

func (t *tool) deleteRange() *cobra.Command {
	var open openEnds
	cmd := &cobra.Command{
		Use:   "delete-range URL FROM TO",
		Short: "Remove every key in a range",
		Long: `Remove every key from FROM up to, but not including, TO. The cost does not depend on
how many there are. Neither may be empty: a flag takes the place of an open end.`,
		Example: `  slatekv delete-range ./data log/2030 log/2031
  slatekv delete-range ./data user/ --to-end
  slatekv delete-range ./data --from-start --to-end`,
		Args: arguments(func(_ *cobra.Command, args []string) error {
			_, err := open.bounds(args)
			return err
		}),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			b, err := open.bounds(args)
			if err != nil {
				return err
			}
			keys, err := t.keys(b)
			if err != nil {
				return err
			} else if !open.end && bytes.Compare(keys.Start, keys.End) > 0 {
				return fmt.Errorf("FROM (%.80q) sorts after TO (%.80q)", b.from, b.to)
			}
			if open.start && open.end {
				keys = db.Everything()
			}
			o.MustExist = true
			return t.write(ctx, args[0], o, func(d *db.DB) error { return d.DeleteRange(ctx, keys) })
		}),
	}
	cmd.Flags().BoolVar(&open.start, "from-start", false, "in place of FROM, begin at the first key")
	cmd.Flags().BoolVar(&open.end, "to-end", false, "in place of TO, go on to the last key")
	return with(cmd, t.hexFlag, t.rowWriterFlags)
}

// openEnds says which bounds of delete-range a flag stands for.
type openEnds struct{ start, end bool }

// bounds returns the bounds among the arguments. It refuses an empty one, which is what a
// shell makes of a variable that was never set.
func (open openEnds) bounds(args []string) (b bounds, err error) {
	want := 3
	if open.start {
		want--
	}
	if open.end {
		want--
	}
	if len(args) != want {
		return b, fmt.Errorf("accepts %d arg(s), received %d", want, len(args))
	}
	if !open.start {
		b.from = args[1]
	}
	if !open.end {
		b.to = args[want-1]
	}
	if !open.end && b.to == "" {
		return b, errors.New("TO is empty; to remove every key from FROM on, pass --to-end in its place")
	} else if !open.start && b.from == "" {
		return b, errors.New("FROM is empty; to begin at the first key, pass --from-start in its place")
	}
	return b, nil
}
