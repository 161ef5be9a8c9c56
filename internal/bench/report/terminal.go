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

// Print writes one run as tables for a terminal.
func Print(w io.Writer, r *result.Run) error {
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
		header = append(header, f.Name)
	}
	rows := [][]string{append(header, "verdict")}
	for _, r := range runs {
		row := []string{r.Workload}
		for _, f := range headlines(r) {
			row = append(row, number(f.Value))
		}
		rows = append(rows, append(row, string(judge(r))))
	}
	s.table(rows, 1, len(header))
}

func (s *screen) sheet(sheet sheet) {
	header := append([]string{sheet.Heading}, sheet.Columns...)
	published := sheet.Published()
	if published {
		header = append(header, "published")
	}
	rows := [][]string{header}
	for _, r := range sheet.Rows {
		row := []string{r.Label}
		for _, v := range r.Values {
			row = append(row, number(v))
		}
		if published {
			row = append(row, r.Published)
		}
		rows = append(rows, row)
	}
	s.line("\n%s", sheet.Title)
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
