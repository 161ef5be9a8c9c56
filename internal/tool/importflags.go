package tool

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/internal/tool/rowio"
)

// importFlags say how to read the input of import.
type importFlags struct {
	fields                rowio.Fields
	format, quoting, zone string
}

func (f *importFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringSliceVar(&f.fields.Key, "key", nil, "make the key of these `FIELDS`, joined by /, and store the whole record as JSON")
	flags.StringVar(&f.fields.Value, "value", "", "store only this `FIELD`, not the whole record")
	flags.StringVar(&f.fields.Expires, "expires", "", "let each row expire at the time in this `FIELD`")
	flags.StringVar(&f.zone, "time-zone", "", "the `ZONE` of expiries that name none, such as UTC or Europe/Paris")
	flags.StringVar(&f.format, "format", "", "jsonl, csv or tsv (default: by the file's extension, or else its first line)")
	flags.StringVar(&f.quoting, "quoting", "", "how a table's cells are written: csv, none (sqlite3) or backslash (scan, COPY)")
	for name, values := range map[string][]string{"format": {"jsonl", "csv", "tsv"}, "quoting": {"csv", "none", "backslash"}} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
}

func (f *importFlags) resolve(cmd *cobra.Command, path string, hex bool) (rowio.ReadOptions, error) {
	o := rowio.ReadOptions{Format: rowio.FormatOf(path), Hex: hex, Fields: f.fields}
	if err := cmp.Or(refuseEmpty(cmd, "value", "expires", "time-zone", "quoting"), f.checkFields(cmd, hex)); err != nil {
		return o, err
	}
	var known bool
	if f.format != "" {
		if o.Format, known = rowio.FormatNamed(f.format); !known {
			return o, fmt.Errorf("--format is %q, and must be jsonl, csv or tsv", f.format)
		}
	}
	if o.Quoting, known = rowio.QuotingNamed(f.quoting); !known {
		return o, fmt.Errorf("--quoting is %q, and must be csv, none or backslash", f.quoting)
	}
	if f.zone != "" {
		var err error
		if o.Zone, err = time.LoadLocation(f.zone); err != nil {
			return o, fmt.Errorf("--time-zone must be a name such as UTC or Europe/Paris: %w", err)
		}
	}
	return o, nil
}

func (f *importFlags) checkFields(cmd *cobra.Command, hex bool) error {
	key := f.fields.Key
	for i := range key {
		key[i] = strings.TrimSpace(key[i])
	}
	if cmd.Flag("key").Changed && (len(key) == 0 || slices.Contains(key, "")) {
		return errors.New("--key has an empty name")
	} else if hex && (len(key) > 0 || f.fields.Value != "" || f.fields.Expires != "") {
		return errors.New("--hex reads the fields key and value, and cannot go with --key, --value or --expires")
	}
	return nil
}
