package tool

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
	"github.com/slatekv/slatekv/internal/tool/rowio"
)

// outputChunk is how much output is gathered for one write.
const outputChunk = 256 << 10

func (t *tool) get() *cobra.Command {
	return with(&cobra.Command{
		Use:     "get URL KEY",
		Short:   "Print the value of a key",
		Long:    "Print the value of a key: its bytes alone, with no newline. The exit code is 1 if there is no such key.",
		Example: "  slatekv get ./data greeting\n  slatekv get ./data --hex 00ff",
		Args:    arguments(cobra.ExactArgs(2)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			key, err := t.key(args[1])
			if err != nil {
				return err
			}
			return t.read(ctx, args[0], o, func(r *db.Reader) error {
				value, err := r.Get(ctx, key)
				if errors.Is(err, db.ErrNotFound) {
					return fmt.Errorf("%w: %.80q", errNoKey, args[1])
				} else if err != nil {
					return err
				}
				if t.hex {
					value = hex.AppendEncode(nil, value)
				}
				_, err = t.stdout.Write(value)
				return err
			})
		}),
	}, t.hexFlag, t.checkpointFlag, t.atFlag, t.noPinFlag)
}

// A listing is a choice of rows, and how to print them.
type listing struct {
	bounds
	reverse  bool
	after    string
	limit    uint64
	export   bool
	keysOnly bool
}

func (t *tool) scan() *cobra.Command {
	var l listing
	cmd := &cobra.Command{
		Use:   "scan URL",
		Short: "List rows in key order",
		Long: `List rows in key order, one to a line: the key, a tab, and the value.

Control characters, backslashes and bytes that are not UTF-8 are shown as \t, \n,
\r, \\ and \xNN. --json prints what export does.`,
		Example: "  slatekv scan ./data --prefix user/ --limit 10\n  slatekv scan ./data --prefix user/ --limit 10 --after user/42\n  slatekv scan ./data --from a --to m --reverse",
		Args:    arguments(cobra.ExactArgs(1)),
	}
	cmd.RunE = t.run(func(ctx context.Context, args []string, o *db.Options) error {
		if !cmd.Flag("limit").Changed {
			l.limit = math.MaxUint64
		}
		return t.list(ctx, args[0], o, l)
	})
	l.flags(cmd)
	cmd.Flags().BoolVar(&l.reverse, "reverse", false, "start with the highest key")
	cmd.Flags().BoolVar(&l.keysOnly, "keys-only", false, "list the keys alone, without fetching large values")
	cmd.Flags().StringVar(&l.after, "after", "", "go on after this `KEY`, the last of the page before")
	cmd.Flags().Uint64Var(&l.limit, "limit", 0, "stop after `N` rows")
	return with(cmd, t.hexFlag, t.jsonFlag, t.checkpointFlag, t.atFlag, t.noPinFlag)
}

func (t *tool) export() *cobra.Command {
	l := listing{limit: math.MaxUint64, export: true}
	return with(&cobra.Command{
		Use:   "export URL",
		Short: "Print every row as JSON Lines, for import",
		Long: `Print every row, as of one moment, as JSON Lines that import reads back exactly.

Each line has "key" and "value", or "key_base64" and "value_base64" for bytes that
are not UTF-8, and "expires" if the row does.`,
		Example: "  slatekv export ./data > rows.jsonl\n  slatekv export ./data --prefix user/ | slatekv import ./users -",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			return t.list(ctx, args[0], o, l)
		}),
	}, l.flags, t.hexFlag, t.checkpointFlag, t.atFlag, t.noPinFlag)
}

// list prints rows. After a failure the output still ends with a whole line.
func (t *tool) list(ctx context.Context, url string, o *db.Options, l listing) error {
	keys, err := t.keys(l.bounds)
	if err != nil {
		return err
	}
	after, err := t.bytes("the key of --after", l.after)
	if err != nil {
		return err
	}
	options := &db.ScanOptions{Reverse: l.reverse, Borrow: true, NoCache: true, KeysOnly: l.keysOnly, After: string(after)}
	if l.limit <= math.MaxInt {
		options.Limit = int(l.limit)
	}
	style := rowio.Style{JSON: l.export || t.json, Hex: t.hex, KeysOnly: l.keysOnly}
	showProgress := l.export && !isTerminal(os.Stdout)
	var text []byte
	var written int64
	flush := func() error {
		n, err := t.stdout.Write(text)
		text, written = text[:0], written+int64(n)
		if showProgress {
			t.stderr.progress("exporting", written, 0)
		}
		return err
	}
	return t.read(ctx, url, o, func(r *db.Reader) error {
		rows := r.Cursor(ctx, keys, options)
		defer rows.Close()
		for l.limit > 0 && rows.Next() {
			row := rows.Row()
			if text = style.AppendRow(text, &row); len(text) >= outputChunk {
				if err := flush(); err != nil {
					return err
				}
			}
		}
		return cmp.Or(rows.Err(), flush())
	})
}
