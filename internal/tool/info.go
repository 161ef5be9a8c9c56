package tool

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/slatekv/slatekv/db"
)

func (t *tool) info() *cobra.Command {
	return with(&cobra.Command{
		Use:     "info URL",
		Short:   "Show a database at a glance",
		Long:    "Show a database's runs, sizes, space overhead and compaction debt, and its writer, compactors, readers and checkpoints.",
		Example: "  slatekv info ./data\n  slatekv info ./data --json | jq .debt",
		Args:    arguments(cobra.ExactArgs(1)),
		RunE: t.run(func(ctx context.Context, args []string, o *db.Options) error {
			info, err := db.Describe(ctx, args[0], o)
			if err != nil {
				return err
			}
			text := overview(&info).String()
			if len(info.Runs) > 0 {
				text += "\n" + runTable(&info).String()
			}
			if len(info.Checkpoints) > 0 {
				text += "\n" + checkpointTable(info.Checkpoints).String()
			}
			return t.report(info, "%s", text)
		}),
	}, t.jsonFlag)
}

func overheadLine(info *db.Info) string {
	const hardlyLive = 20
	if info.SpaceOverhead >= hardlyLive {
		return fmt.Sprintf("about %s of dead rows, and few or no live ones", size(info.DeadBytes))
	}
	return fmt.Sprintf("%.0f%%, or about %s of dead rows", 100*info.SpaceOverhead, size(info.DeadBytes))
}

func overview(info *db.Info) (s table) {
	s.add("Database", printable(info.URL))
	status := info.Status
	if info.Backup {
		status += ", a backup"
	}
	s.add("Status", fmt.Sprintf("%s (id %s, format %d, manifest version %d)", status, info.ID, info.Format, info.Version))
	s.add("Size", fmt.Sprintf("%s in %s and %s, with about %s up to write %d", size(info.Bytes),
		count(len(info.Runs), "run"), count(info.Tables, "table"), count(info.Rows, "row"), info.Flushed))
	if info.Locked {
		s.add("Encrypted", "pass --key-file to see key ranges, space overhead and compaction debt")
	} else {
		s.add("Space overhead", overheadLine(info))
		s.add("Compaction debt", fmt.Sprintf("%s, with %s begun", size(info.Debt), count(info.Merges, "merge")))
	}
	if info.HistorySince.IsZero() {
		s.add("History", "none")
	} else {
		s.add("History", "since "+instant(info.HistorySince))
	}
	s.add("Garbage", size(info.GarbageBytes))
	s.addList("Old bytes held", holdLines(info))
	for _, a := range info.Ancestors {
		s.add("Clone of", fmt.Sprintf("%s, of which it uses %s", printable(a.URL), count(a.Tables, "table")))
	}
	var writer []string
	if w := info.Writer; w != nil {
		writer = append(writer, lease(w.Live, w.LeaseEnds))
	}
	s.addList("Writer", writer)
	if len(info.Nodes) > 0 {
		s.addList("Nodes", nodeLines(info.Nodes))
		s.add("Takeovers", strconv.FormatInt(info.Takeovers, 10))
	}
	var compactors, readers []string
	for _, c := range info.Compactors {
		if c.Embedded {
			compactors = append(compactors, "within the writer")
		} else {
			compactors = append(compactors, lease(c.Live, c.LeaseEnds))
		}
	}
	s.addList("Compactors", compactors)
	for _, r := range info.Readers {
		readers = append(readers, lease(r.Live, r.LeaseEnds))
	}
	s.addList("Readers", readers)
	s.add("Checkpoints", strconv.Itoa(len(info.Checkpoints)))
	for _, c := range info.Released {
		s.add("Released", fmt.Sprintf("%s, whose tables stay until %s", printable(c.Name), timestamp(c.Expires)))
	}
	if info.Settings.KeyID != "" {
		s.addList("Encryption", keyLines(info))
	}
	s.add("Settings", settingsLine(info))
	return s
}

// holdLines says what keeps bytes that erasure would otherwise remove.
func holdLines(info *db.Info) (lines []string) {
	for _, hold := range info.Holds {
		line := strings.TrimSpace("by "+hold.Kind+" "+printable(hold.Name)) + ": "
		switch {
		case !hold.WAL:
			line += size(hold.Bytes) + " of tables"
		case hold.Bytes == 0:
			line += "WAL"
		default:
			line += size(hold.Bytes) + " of tables, and WAL"
		}
		if !hold.Until.IsZero() {
			line += ", until " + timestamp(hold.Until)
		}
		lines = append(lines, line)
	}
	return lines
}

// keyLines says what needs each key, and what is in clear.
func keyLines(info *db.Info) (lines []string) {
	for _, key := range info.Encryption {
		line := "key " + printable(string(key.ID))
		if key.ID == "" {
			line = "in clear"
		} else if key.Current {
			line += " (current)"
		}
		line += ": " + size(key.Bytes) + " of tables"
		if key.UnflushedWAL {
			line += ", unflushed WAL"
		}
		if key.RetainedWAL {
			line += ", retained WAL"
		}
		if key.History {
			line += ", history"
		}
		for _, name := range key.Checkpoints {
			line += ", checkpoint " + printable(name)
		}
		lines = append(lines, line)
	}
	if info.EncryptionError != "" {
		lines = append(lines, "and perhaps more: "+printable(info.EncryptionError))
	}
	return lines
}

// addList adds a line for each item, with the label on the first.
func (s *table) addList(label string, items []string) {
	if len(items) == 0 {
		s.add(label, "none")
	}
	for _, item := range items {
		s.add(label, item)
		label = ""
	}
}

func lease(live bool, ends time.Time) string {
	if !live {
		return "dead"
	}
	return "live, with a lease until " + timestamp(ends)
}

func settingsLine(info *db.Info) string {
	s := info.Settings
	parts := []string{"tables of " + size(int64(s.TableSize))}
	add := func(set bool, text string) {
		if set {
			parts = append(parts, printable(text))
		}
	}
	add(s.BlockSize > 0, "blocks of "+size(int64(s.BlockSize)))
	add(!s.Compression, "no compression")
	add(s.KeyID != "", "new objects under key "+string(s.KeyID))
	add(s.MergeOperator != "", "merge operator "+s.MergeOperator)
	add(s.CompactionFilter != "", "compaction filter "+s.CompactionFilter)
	add(s.PrefixExtractor != "", "prefix extractor "+s.PrefixExtractor)
	add(s.Retention > 0, "retention "+s.Retention.String())
	add(s.EraseWithin > 0, "erasure within "+s.EraseWithin.String())
	add(s.WALStore != "", "WAL in "+s.WALStore)
	add(s.Generation > 0, fmt.Sprint("generation ", s.Generation))
	return strings.Join(parts, ", ")
}

func runTable(info *db.Info) table {
	s := table{{"RUN", "TABLES", "ROWS", "SIZE", "KEYS"}}
	for _, r := range info.Runs {
		last := r.Keys.End
		if n := len(last); n > 1 && last[n-1] == 0 { // a range ends just past its last key
			last = last[:n-1]
		}
		keys := fmt.Sprintf("%.32s .. %.32s", printable(string(r.Keys.Start)), cmp.Or(printable(string(last)), "the end"))
		if info.Locked {
			keys = "encrypted"
		}
		if r.Merging {
			keys += " (merging)"
		}
		s.add(fmt.Sprint(r.ID), strconv.Itoa(r.Tables), fmt.Sprint(r.Rows), size(r.Bytes), keys)
	}
	return s
}

func nodeLines(nodes []db.NodeInfo) (lines []string) {
	for _, n := range nodes {
		line := fmt.Sprintf("%s, %s", printable(cmp.Or(n.Address, "a guest")), n.Role)
		if n.Lag > 0 {
			line += fmt.Sprintf(", %v behind", n.Lag.Round(time.Second))
		}
		lines = append(lines, line)
	}
	return lines
}
