package db

import (
	"context"
	"fmt"

	"github.com/slatekv/slatekv/internal/admin/repair"
	"github.com/slatekv/slatekv/internal/engine"
)

// RepairOptions say how [Repair] may mend a table. With neither From nor GiveUp, it
// only reports.
type RepairOptions struct {
	AdminOptions
	// From is the URL of a backup. Each damaged table of which it has a sound copy is
	// put back, and nothing is lost.
	From string
	// GiveUp replaces each table that is still damaged with the rows that can be read.
	// The others are lost, and so are the older rows that they may have overwritten or
	// deleted: those keys read as absent, unless they were written since.
	GiveUp bool
	// Confirm, if set, is shown what GiveUp is about to lose. An error stops it.
	Confirm func(RepairReport) error
}

// A RepairReport is the damage that [Repair] found, and what became of it.
type RepairReport struct {
	Tables []DamagedTable  // in the order of their names
	Others []*CorruptError // damage to anything but tables, which Repair leaves alone
}

// A DamagedTable is a table or a value object that is, or was, damaged or missing. A value
// object has no Keys or Rows, and each row whose value is lost is one Unreadable range.
type DamagedTable struct {
	Damage *CorruptError // its name, and what is wrong
	Keys   Range         // from its first key to just past its last
	Rows   int64         // the entries that it held

	// InUse says that the database reads it. Otherwise only checkpoints do.
	InUse bool
	// Holders are the checkpoints and clones that may need it. Giving it up mends none of
	// them: delete the checkpoints, and repair the clones.
	Holders []Checkpoint

	// The next three say what giving it up would do, or did.
	SavedRows  int64   // its entries that can still be read
	Unreadable []Range // where it may have held others, or range deletes
	HiddenRows int64   // older rows there, which would otherwise come back

	Restored bool // from the backup
	GivenUp  bool
}

// Repair reads the whole database at url as [Verify] does, reports what each damaged
// table held, and mends those that its options allow. Its error matches ErrCorrupt if
// it leaves any damage alone.
//
// It is safe beside a writer, compactors and GC, and may be killed at any point.
// Running handles recover by themselves.
func Repair(ctx context.Context, url string, o *RepairOptions) (RepairReport, error) {
	var report repair.Report
	given := value(o)
	err := visit(ctx, "repair", url, given.options(), func(parts *engine.Parts, with *Options) (err error) {
		terms := repair.Options{Options: given.verification(parts, with), GiveUp: given.GiveUp}
		if given.Confirm != nil {
			terms.Confirm = func(r repair.Report) error { return given.Confirm(repairReportOf(r)) }
		}
		if given.From != "" {
			from, err := engine.Open(ctx, given.From, with.config())
			if err != nil {
				return fmt.Errorf("the backup: %w", err)
			}
			defer from.Close()
			terms.From = from.Conn
		}
		report, err = repair.Run(ctx, parts, terms)
		return err
	})
	return repairReportOf(report), err
}

func repairReportOf(r repair.Report) (report RepairReport) {
	for _, t := range r.Tables {
		table := DamagedTable{
			Damage: t.Damage, Keys: Range(t.Bounds), Rows: t.Rows, InUse: t.InUse,
			SavedRows: t.Loss.Saved, HiddenRows: t.Loss.Hidden, Restored: t.Restored, GivenUp: t.GivenUp,
		}
		for _, c := range t.Holders {
			table.Holders = append(table.Holders, checkpointOf(c))
		}
		for _, keys := range t.Loss.Unreadable {
			table.Unreadable = append(table.Unreadable, Range(keys))
		}
		report.Tables = append(report.Tables, table)
	}
	report.Others = r.Others
	return report
}
