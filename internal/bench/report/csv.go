package report

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// writeCSV writes one record for each cell of each table, which suits a pivot table.
func writeCSV(w io.Writer, suites []suite) error {
	records := [][]string{{"run", "workload", "table", "row", "column", "value"}}
	for _, s := range suites {
		for _, r := range s.Runs {
			cells(r, func(table, row, column, value string) {
				records = append(records, []string{inert(s.Name), inert(r.Workload), inert(table), inert(row), inert(column), value})
			})
		}
	}
	return csv.NewWriter(w).WriteAll(records)
}

func cells(r *result.Run, emit func(table, row, column, value string)) {
	exact := func(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
	emit("Summary", "verdict", "value", string(judge(r)))
	emit("Summary", "seconds", "value", exact(r.Seconds))
	emit("Summary", "wrong answers", "value", exact(float64(r.Wrong)))
	emit("Summary", "audit checks", "value", exact(float64(r.Audit.Checked)))
	for _, f := range headlines(r) {
		emit("Summary", f.Name, "value", exact(f.Value))
	}
	for _, s := range sheets(r) {
		for _, row := range s.Rows {
			for i, v := range row.Values {
				emit(s.Title, row.Label, s.Columns[i], exact(v))
			}
			if row.Published != "" {
				emit(s.Title, row.Label, "published", inert(row.Published))
			}
		}
	}
	for _, s := range setup(r) {
		emit("Setup", s.Name, "value", inert(s.Value))
	}
}

// inert puts an apostrophe before text that a spreadsheet would run as a formula.
func inert(s string) string {
	s = plain(s)
	if strings.IndexAny(strings.TrimSpace(s), "=+-@＝＋－＠") == 0 {
		return "'" + s
	}
	return s
}
