package tool

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

// maxRanges is how many unreadable ranges of one table are printed as text.
const maxRanges = 20

func (t *tool) repair() *cobra.Command {
	var options db.RepairOptions
	cmd := &cobra.Command{
		Use:   "repair URL",
		Short: "Mend damaged tables from a backup, or give them up",
		Long: `Say what each damaged or missing table held, and mend it if a flag says how.

--from puts the same table back from a backup, and loses nothing. --give-up keeps the rows
that can still be read, after asking. Keys that the rest may have held then read as absent,
so that no older value comes back. It disturbs no writer. The exit code is 2 if damage is left.`,
		Example: "  slatekv repair ./data\n  slatekv repair ./data --from s3://vault/data\n  slatekv repair ./data --give-up",
		Args:    arguments(cobra.ExactArgs(1)),
		PreRunE: func(cmd *cobra.Command, _ []string) error { return refuseEmpty(cmd, "from") },
		RunE: t.runInBulk(func(ctx context.Context, args []string, o *db.Options) error {
			options.AdminOptions = *t.withProgress("verifying", o)
			var refusal error
			if !t.yes {
				options.Confirm = func(r db.RepairReport) error {
					t.stderr.endProgress()
					fmt.Fprint(t.stderr, t.repairResult(r))
					refusal = t.confirm("given up", "Lose these rows for good?")
					return refusal
				}
			}
			report, err := db.Repair(ctx, args[0], &options)
			if refusal != nil || err != nil && len(report.Tables)+len(report.Others) == 0 {
				return cmp.Or(refusal, err)
			}
			result := t.repairResult(report)
			return errors.Join(err, t.report(result, "%s", result))
		}),
	}
	cmd.Flags().StringVar(&options.From, "from", "", "take damaged tables from the `BACKUP` at this URL")
	cmd.Flags().BoolVar(&options.GiveUp, "give-up", false, "lose the rows that cannot be read, and hide the older values of their keys")
	return with(cmd, t.yesFlag, t.hexFlag, t.jsonFlag)
}

// A repairResult is a report with its keys as text.
type repairResult struct {
	Tables []damagedTable `json:"tables"`
	Others []damage       `json:"other_damage"`
}

type damagedTable struct {
	damage
	Keys       keyRange        `json:"keys"`
	Rows       int64           `json:"rows"`
	InUse      bool            `json:"in_use"`
	Holders    []db.Checkpoint `json:"holders,omitzero"`
	SavedRows  int64           `json:"saved_rows"`
	Unreadable []keyRange      `json:"unreadable,omitzero"`
	HiddenRows int64           `json:"hidden_rows"`
	Restored   bool            `json:"restored"`
	GivenUp    bool            `json:"given_up"`
}

type keyRange struct {
	From string `json:"from"`
	To   string `json:"to"` // exclusive; empty for the end
}

func (r keyRange) String() string {
	return fmt.Sprintf("from %s to %s", cmp.Or(r.From, "the start"), cmp.Or(r.To, "the end"))
}

// keyText prints a key as scan does.
func (t *tool) keyText(key []byte) string {
	if t.hex {
		return hex.EncodeToString(key)
	}
	return printable(string(key))
}

func (t *tool) repairResult(r db.RepairReport) repairResult {
	keys := func(r db.Range) keyRange { return keyRange{t.keyText(r.Start), t.keyText(r.End)} }
	result := repairResult{Tables: []damagedTable{}, Others: []damage{}}
	for _, each := range r.Tables {
		damaged := damagedTable{
			damage: damageOf(each.Damage), Keys: keys(each.Keys), Rows: each.Rows, InUse: each.InUse, Holders: each.Holders,
			SavedRows: each.SavedRows, HiddenRows: each.HiddenRows, Restored: each.Restored, GivenUp: each.GivenUp,
		}
		for _, lost := range each.Unreadable {
			damaged.Unreadable = append(damaged.Unreadable, keys(lost))
		}
		result.Tables = append(result.Tables, damaged)
	}
	for _, other := range r.Others {
		result.Others = append(result.Others, damageOf(other))
	}
	return result
}

func (r repairResult) String() string {
	var text strings.Builder
	for _, d := range r.Tables {
		fmt.Fprintf(&text, "%s: %s\n%s", d.Object, d.Problem, d.table())
	}
	for _, other := range r.Others {
		fmt.Fprintf(&text, "%s: %s\n  It is no table, so repair cannot mend it.\n", other.Object, other.Problem)
	}
	return cmp.Or(text.String(), "no damage\n")
}

func (d damagedTable) table() (s table) {
	s.add("  Held", fmt.Sprintf("%s, %s", count(d.Rows, "row"), d.Keys))
	if d.Restored {
		s.add("  Restored", "from the backup; nothing is lost")
		return s
	}
	for _, keys := range d.Unreadable[:min(len(d.Unreadable), maxRanges)] {
		s.add("  Unreadable", keys.String())
	}
	if more := len(d.Unreadable) - maxRanges; more > 0 {
		s.add("  Unreadable", count(more, "more range")+", which --json lists")
	}
	saved, hidden := count(d.SavedRows, "row"), count(d.HiddenRows, "older row")
	if d.GivenUp {
		s.add("  Given up", fmt.Sprintf("kept %s, and hid %s in the unreadable ranges", saved, hidden))
	} else {
		s.add("  --from BACKUP", "would put it back whole, if that backup has it")
	}
	if !d.GivenUp && d.InUse {
		s.add("  --give-up", fmt.Sprintf("would keep %s, lose the rest, and hide %s in the unreadable ranges", saved, hidden))
	}
	for _, c := range d.Holders {
		if c.Clone {
			s.add("  Also held by", printable(c.Name)+", which needs a repair of its own if it is given up")
		} else {
			s.add("  Also held by", "checkpoint "+printable(c.Name)+", which stays damaged until it is deleted or the table is put back")
		}
	}
	return s
}
