package tool

import (
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/slatekv/slatekv/internal/tool/rowio"
)

// report prints a command's result: as JSON if that was asked for, or else as the text.
func (t *tool) report(result any, format string, args ...any) error {
	t.stderr.endProgress()
	if t.json {
		out := json.NewEncoder(t.stdout)
		out.SetEscapeHTML(false)
		out.SetIndent("", "  ")
		return out.Encode(result)
	}
	_, err := fmt.Fprintf(t.stdout, format, args...)
	return err
}

// A table is lines of cells, which print in aligned columns.
type table [][]string

func (s *table) add(cells ...string) { *s = append(*s, cells) }

func (s table) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range s {
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush() // a Builder cannot fail
	return text.String()
}

// printable makes stored text safe for a terminal.
func printable(text string) string { return string(rowio.AppendEscaped(nil, []byte(text))) }

func count[N int | int64](n N, noun string) string {
	return fmt.Sprintf("%d %s", n, english.PluralWord(int(n), noun, ""))
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// timestamp prints a time, of which the zero one never comes.
func timestamp(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	return t.UTC().Format(time.RFC3339)
}
