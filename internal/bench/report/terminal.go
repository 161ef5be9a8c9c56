package report

import (
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/slatekv/slatekv/internal/bench/result"
)

// steadySeconds is the shortest run whose seconds are worth comparing.
const steadySeconds = 20

// Print writes the answer of one run, which fits a screen: the verdict, the rate, the
// latency and the bill.
func Print(w io.Writer, r *result.Run) error {
	var s screen
	s.line("== %s: %s ==", r.Workload, string(judge(r)))
	s.line("Rate     %s operations a second", number(r.PerSecond))
	if len(r.Series.Measured) >= steadySeconds {
		s.line("         the worst second in a hundred makes %s%% of the median", number(100*r.Series.Steadiness()))
	}
	heading := "Latency"
	for _, row := range latencies(r).Rows {
		l := r.Ops[row.Label].Latency
		if row.Label == untilDurable {
			l = *r.DurableLag
		}
		s.line("%-8s %-14s p50 %-9s p99 %-9s max %s", heading, row.Label, duration(l.P50Ms), duration(l.P99Ms), duration(l.MaxMs))
		heading = ""
	}
	s.line("Bill     %s", bill(r))
	s.line("Memory   %s MiB at the peak", number(float64(r.PeakRSSBytes)/mib))
	for _, finding := range findings(r) {
		s.WriteString(text.WrapSoft(plain(finding), 80) + "\n")
	}
	s.line("")
	return s.flush(w)
}

func bill(r *result.Run) string {
	if r.Free {
		return "none: the store is local"
	}
	monthly := "$" + number(r.DollarsPerMonth) + " a month at S3's request prices"
	if r.PerSecond == 0 {
		return monthly
	}
	return monthly + "; $" + number(r.DollarsPerMillion) + " a million operations"
}

// PrintTables writes all that one run measured, as tables for a terminal.
func PrintTables(w io.Writer, r *result.Run) error {
	var s screen
	s.line("== %s: %s ==", r.Workload, string(judge(r)))
	if r.Description != "" {
		s.line("%s", r.Description)
	}
	var pairs []string
	for _, setting := range setup(r) {
		pairs = append(pairs, plain(setting.Name+": "+setting.Value))
	}
	s.WriteString(text.WrapSoft(strings.Join(pairs, "; "), 100) + "\n")
	for _, sheet := range sheets(r) {
		s.sheet(sheet)
	}
	s.line("")
	s.summary([]*result.Run{r})
	for _, finding := range findings(r) {
		s.line("%s", finding)
	}
	s.line("")
	return s.flush(w)
}

// PrintSummary writes one line for each run.
func PrintSummary(w io.Writer, runs []*result.Run) error {
	var s screen
	s.summary(runs)
	return s.flush(w)
}

// A screen collects text. Its methods let no control character of a result through.
type screen struct{ strings.Builder }

func (s *screen) flush(w io.Writer) error {
	if _, err := io.WriteString(w, s.String()); err != nil {
		return fmt.Errorf("print the report: %w", err)
	}
	return nil
}

func (s *screen) line(format string, words ...string) {
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = plain(word)
	}
	fmt.Fprintf(s, format+"\n", args...)
}

func (s *screen) summary(runs []*result.Run) {
	header := []string{"workload"}
	for _, f := range headlines(&result.Run{}) {
		header = append(header, label(f.Name))
	}
	rows := [][]string{append(header, "verdict")}
	for _, r := range runs {
		row := []string{r.Workload}
		for _, f := range headlines(r) {
			row = append(row, f.Text())
		}
		rows = append(rows, append(row, string(judge(r))))
	}
	s.table(rows, 1, len(header))
}

func (s *screen) sheet(sheet sheet) {
	header := []string{sheet.Heading}
	for _, column := range sheet.Columns {
		header = append(header, label(column))
	}
	published := sheet.Published()
	if published {
		header = append(header, "published")
	}
	rows := [][]string{header}
	for _, r := range sheet.Rows {
		row := []string{r.Label}
		for i, v := range r.Values {
			row = append(row, sheet.Show(i, v))
		}
		if published {
			row = append(row, r.Published)
		}
		rows = append(rows, row)
	}
	s.line("\n%s", sheet.Caption())
	s.table(rows, 1, 1+len(sheet.Columns))
	if sheet.Note != "" {
		s.line("%s", sheet.Note)
	}
}

// table draws a header and its rows. The columns in [from, to) hold numbers.
func (s *screen) table(rows [][]string, from, to int) {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.Style().Options.SeparateColumns = false
	var numbers []table.ColumnConfig
	for i := from; i < to; i++ {
		numbers = append(numbers, table.ColumnConfig{Number: i + 1, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.SetColumnConfigs(numbers)
	for i, cells := range rows {
		var row table.Row
		for _, cell := range cells {
			row = append(row, plain(cell))
		}
		if i == 0 {
			t.AppendHeader(row)
		} else {
			t.AppendRow(row)
		}
	}
	s.WriteString(t.Render() + "\n")
}

// plain replaces the characters that a terminal would obey.
func plain(s string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s)
}
